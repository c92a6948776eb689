"""Pictures for models that take any size, beside a DataLoader that runs the library's own code."""

import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from job import Job, Sample, data_loader, sizes
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import shardctl


def opened(sample: Sample) -> Any:
    return Image.open(io.BytesIO(sample["jpg"])).convert("RGB")


class ViT(Job):
    kind, batch = "ViTImageProcessor", 64

    def shardctl(self, _: int) -> Iterator[int]:
        loader = shardctl.Loader(self.photos, self.batch, image=getattr(transformers, self.kind)())
        return sizes(loader, lambda batch: len(batch["cls"]))

    def dataloader(self, workers: int) -> Iterator[int]:
        processor = getattr(transformers, self.kind)()
        loader = data_loader(
            self.photos, self.batch, workers, opened, lambda pictures: dict(processor(pictures, return_tensors="pt"))
        )
        return sizes(loader, lambda _: self.batch)


class NaFlex(ViT):
    kind = "Siglip2ImageProcessor"


class Jitter(Job):
    @functools.cached_property
    def transform(self) -> Any:
        crop = v2.RandomCrop(1024, pad_if_needed=True, fill={tv_tensors.Image: (123, 117, 104), "others": 0})
        moves = [v2.ScaleJitter((1024, 1024)), crop, v2.RandomHorizontalFlip()]
        return v2.Compose([v2.ToImage(), *moves, v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()])

    def shardctl(self, _: int) -> Iterator[int]:
        return sizes(
            shardctl.Loader(self.photos, 8, image=self.transform, geometry=True), lambda batch: len(batch["cls"])
        )

    def dataloader(self, workers: int) -> Iterator[int]:
        return sizes(data_loader(self.photos, 8, workers, lambda sample: self.transform(opened(sample))), len)


class Qwen(Job):
    """The peer pads batches of 16, since TRL packs no pictures."""

    template = (
        "{% for m in messages %}{{ m.role }}: {% for part in m.content %}{% if part.type == 'image' %}"
        "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}"
        "<|endoftext|>{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
    )

    @functools.cached_property
    def processor(self) -> Any:
        library: Any = transformers
        tokenizer = library.AutoTokenizer.from_pretrained("openai-community/gpt2", pad_token="<|endoftext|>")
        marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
        tokenizer.add_special_tokens({"additional_special_tokens": marks})
        parts = library.Qwen2VLImageProcessor(), tokenizer, library.Qwen2VLVideoProcessor()
        return library.Qwen2VLProcessor(*parts, chat_template=self.template)

    @staticmethod
    def messages(sample: Sample) -> list[Any]:
        question = [{"type": "image"}, {"type": "text", "text": "What is this?"}]
        answer = [{"type": "text", "text": "It is a photo of something. " * (1 + int(sample["cls"]) % 20)}]
        return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

    def prepare(self) -> None:
        tokenize = shardctl.hf.Tokenize(self.processor)

        def with_chat(sample: Sample) -> Any:
            return tokenize({"jpg": sample["jpg"], "json": {"messages": self.messages(sample)}})

        shardctl.precompute(self.photos, self.folder / "chats", with_chat, version="1", progress=False)
        loader = self.loader()
        filled = [1 - batch.is_padding.mean() for batch in itertools.islice(loader, 100)]
        if sum(filled) < 0.97 * len(filled):
            raise RuntimeError(f"only {sum(filled) / len(filled):.1%} of the token slots are filled")

    def loader(self) -> Any:
        return shardctl.hf.Loader(self.folder / "chats", 1, processor=self.processor, pack=4096, too_long="truncate")

    def shardctl(self, _: int) -> Iterator[int]:
        return sizes(self.loader(), lambda batch: len(batch.sample_keys))

    def dataloader(self, workers: int) -> Iterator[int]:
        processor = self.processor

        def collate(samples: list[Sample]) -> Any:
            texts = [processor.apply_chat_template(self.messages(sample), tokenize=False) for sample in samples]
            return dict(processor(text=texts, images=list(map(opened, samples)), padding=True, return_tensors="pt"))

        return sizes(data_loader(self.photos, 16, workers, dict, collate), lambda batch: len(batch["input_ids"]))
