"""Functions of the user's own, in shardctl's workers and in a DataLoader's."""

import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from job import Job, Sample, data_loader, sizes, texts

import shardctl


class Albumentations(Job):
    """shardctl crops and flips by itself, and Albumentations does the rest."""

    @functools.cached_property
    def augment(self) -> Any:
        import albumentations as A
        import cv2

        cv2.setNumThreads(0)
        own = [A.Affine(rotate=(-15, 15)), A.ColorJitter(), A.GaussianBlur(p=0.2), A.CoarseDropout()]
        return A.Compose([A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), *own]), A.Compose(own)

    def shardctl(self, _: int) -> Iterator[int]:
        after_crop = self.augment[1]
        stages = [shardctl.Map("image", "image", lambda pixels, _: after_crop(image=pixels)["image"])]
        loader = shardctl.Loader(self.photos, 64, image="random-resized-crop=224,flip", stages=stages)
        return sizes(loader, lambda batch: len(batch["image"]))

    def dataloader(self, workers: int) -> Iterator[int]:
        import cv2

        augment = self.augment[0]

        def decode(sample: Sample) -> Sample:
            pixels = cv2.imdecode(np.frombuffer(sample["jpg"], np.uint8), cv2.IMREAD_COLOR_RGB)
            return {"image": augment(image=pixels)["image"], "cls": int(sample["cls"])}

        return sizes(data_loader(self.photos, 64, workers, decode), lambda batch: len(batch["image"]))


class Trivial(Job):
    def prepare(self) -> None:
        with shardctl.Writer(self.folder / "shards", shard_samples=12_500) as writer:
            for number, text in enumerate(itertools.islice(texts(120), 100_000)):
                writer.write({"json": {"text": text, "score": number % 7}})

    def function(self) -> Any:
        return lambda row: {"value": 2 * row["score"]}

    def shardctl(self, _: int) -> Iterator[int]:
        function = self.function()
        loader = shardctl.Loader(self.folder / "shards", 256, transform=lambda sample: function(sample["json"]))
        return sizes(loader, lambda batch: len(batch["value"]))

    def dataloader(self, workers: int) -> Iterator[int]:
        function = self.function()
        loader = data_loader(self.folder / "shards", 256, workers, lambda sample: function(json.loads(sample["json"])))
        return sizes(loader, lambda batch: len(batch["value"]))


class Captions(Trivial):
    def function(self) -> Any:
        import open_clip

        tokenizer = open_clip.get_tokenizer("ViT-B-32")
        return lambda row: {"value": tokenizer([row["text"]])[0]}
