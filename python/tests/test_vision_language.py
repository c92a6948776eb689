import io
import json
import subprocess

import datasets
import pytest
import torch
import transformers
from conftest import flat, on_ranks, torchrun, write
from jobs.tiny_qwen import FAMILIES, TEMPLATE, model_of, processor_of
from PIL import Image, ImageOps
from test_translate import encoded, scene

import shardctl
from shardctl.hf import Loader, Tokenize

ROWS = 14


def files_of(n):
    return [encoded(scene(n + k, (56 + 30 * k, 130 - 6 * n))) for k in range([0, 1, 0, 3, 0, 2, 0][n % 7])]


def messages_of(n):
    question = [*[{"type": "image"}] * len(files_of(n)), {"type": "text", "text": f"Which is {n}?"}]
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": [{"type": "text", "text": "This " * (1 + n % 4)}]},
    ]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """As FineVision and The Cauldron have them."""
    rows = {
        "images": [[{"bytes": file, "path": None} for file in files_of(n)] for n in range(ROWS)],
        "texts": [[{"user": f"Which is {n}?", "assistant": "This " * (1 + n % 4)}] for n in range(ROWS)],
    }
    path = tmp_path_factory.mktemp("table") / "t.parquet"
    datasets.Dataset.from_dict(rows).cast_column("images", datasets.List(datasets.Image())).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def tokenized(table, tokenizer_folder):
    processors = {family: processor_of(family, tokenizer_folder) for family in FAMILIES}
    for family, processor in processors.items():
        shardctl.precompute(table, table.parent / family, Tokenize(processor))
    return {family: (table.parent / family, processor) for family, processor in processors.items()}


def summed_loss(model, batch):
    return model(**batch).loss.item() * (batch["labels"][:, 1:] != -100).sum().item()


def loss_alone(model, processor, source):
    total, ours = 0, {batch.sample_keys[0]: batch["pixel_values"] for batch in Loader(source, 1, processor=processor)}
    for sample in shardctl.Dataset(source, decode=True):
        n = int(sample["__key__"][-9:])
        text = processor.apply_chat_template(messages_of(n), tokenize=False)
        pictures = [Image.open(io.BytesIO(file)) for file in files_of(n)]
        inputs = processor(text=[text], images=pictures or None, return_tensors="pt")
        assert inputs["input_ids"][0].tolist() == sample["input_ids.npy"].tolist()
        if pictures:  # with our own pixels, nothing but rounding is left to differ
            assert (inputs["pixel_values"] - ours[sample["__key__"]]).abs().mean() < 0.005
            inputs["pixel_values"] = ours[sample["__key__"]]
        labels = torch.tensor(sample["labels.npy"]).long()[None]
        assert processor.tokenizer.decode(labels[labels >= 0]) == "This " * (1 + n % 4) + "<|im_end|>"
        total += summed_loss(model, {**inputs, "labels": labels})
    return total


def assert_same_loss(model, processor, source, variants):
    alone = loss_alone(model, processor, source)
    for rows, settings in variants:
        loaders = [Loader(source, rows, processor=processor, rank=rank, world_size=3, **settings) for rank in range(3)]
        batches = flat(loaders)
        assert all(len(batch["pixel_values"]) for batch in batches)
        assert sum(summed_loss(model, batch) for batch in batches) == pytest.approx(alone, rel=1e-5), settings
        assert len(set(flat(batch.sample_keys for batch in batches))) == ROWS


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_batchs_loss_is_the_sum_of_its_samples(tokenized, family):
    source, processor = tokenized[family]
    variants = [(2, {"pack": 160}), (1, {"pack": 80, "tail": "pad"}), (1, {}), (3, {"tail": "pad"})]
    variants += [(2, {"pack": 160, "transform": lambda sample: sample})]
    assert_same_loss(model_of(family, processor).eval(), processor, source, variants)


def test_positions_are_the_models_own(tokenized):
    source, processor = tokenized["qwen3_vl"]
    model = model_of("qwen3_vl", processor).model
    for batch in Loader(source, 1, processor=processor, where="width > 0"):
        theirs, _ = model.get_rope_index(batch["input_ids"], batch["mm_token_type_ids"], batch["image_grid_thw"])
        assert torch.equal(batch["position_ids"][1:], theirs)


@pytest.mark.parametrize("kind", ["Llava", "LlavaNext"])
@torch.no_grad()
def test_other_families(table, tokenizer_folder, tmp_path, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        tokenizer_folder, extra_special_tokens={"image_token": "<image>"}
    )
    sizes, grids = {"size": {"shortest_edge": 28}, "crop_size": 28}, {"image_grid_pinpoints": [[28, 56], [56, 56]]}
    pictures = (
        transformers.CLIPImageProcessor(**sizes)
        if kind == "Llava"
        else transformers.LlavaNextImageProcessor(**sizes, **grids)
    )
    template = TEMPLATE.replace("<|vision_start|><|image_pad|><|vision_end|>", "<image>")
    processor = getattr(transformers, f"{kind}Processor")(
        pictures, tokenizer, 14, "default", chat_template=template, num_additional_image_tokens=1
    )
    torch.manual_seed(0)
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(
        vision_config=transformers.CLIPVisionConfig(image_size=28, patch_size=14, **layers),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **layers),
        image_token_index=tokenizer.image_token_id,
        **(grids if kind == "LlavaNext" else {}),
    )
    shardctl.precompute(table, tmp_path / "out", Tokenize(processor))
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    assert_same_loss(model, processor, tmp_path / "out", [(1, {"pack": 128}), (1, {}), (3, {})])


@torch.no_grad()
def test_truncation_never_cuts_a_picture(tokenized):
    source, processor = tokenized["qwen2_vl"]
    model, pictures = model_of("qwen2_vl", processor), set()
    for length in range(5, 34, 4):
        for batch in Loader(source, 2, processor=processor, pack=length, too_long="truncate"):
            assert model(**batch).loss.isfinite()  # it refuses tokens that are not its pictures'
            pictures.add(len(batch["image_grid_thw"]))
    assert len(pictures) > 2
    with pytest.raises(ValueError, match="would part pictures"):
        Loader(source, processor=processor, pack=9, too_long="split")


def test_what_does_not_fit_is_named(tokenized, tokenizer_folder, tmp_path):
    source, processor = tokenized["qwen2_vl"]
    with pytest.raises(shardctl.Error, match=r"sample 't-0\d+' has .* and this processor gives"):
        list(Loader(source, 4, processor=processor_of("qwen2_vl", tokenizer_folder, most_pixels=5000)))
    with pytest.raises(ValueError, match="pass their processor"):
        Loader(source, processor=processor.tokenizer)
    with pytest.raises(ValueError, match="placeholders number 3, and its pictures 1"):
        Tokenize(processor)({"json": {"messages": messages_of(3)}, "0.png": files_of(3)[0]})

    with pytest.raises(ValueError, match="store a plain text or prompt as messages"):
        Tokenize(processor)({"json": {"prompt": "<image>What?", "completion": "So"}, "png": files_of(1)[0]})

    samples = [{"__key__": n, "json": {"messages": messages_of(1)}, "png": files_of(1)[0]} for n in range(20)]
    samples[7]["png"] = samples[7]["png"][:200]
    shardctl.precompute(write(tmp_path / "rows", samples), tmp_path / "out", Tokenize(processor))
    with pytest.raises(shardctl.Error, match='sample "7": field png'):
        list(Loader(tmp_path / "out", 2, processor=processor, pack=99))
    loader = Loader(tmp_path / "out", 2, processor=processor, pack=99, on_error="skip")
    assert sum(len(batch["image_grid_thw"]) for batch in loader) == 19 and loader.stats()["skipped"] == 1


def test_a_tag_in_a_question_is_text_unless_its_file_may_be_missing(tokenizer_folder):
    processor, picture = processor_of("qwen2_vl", tokenizer_folder), {"png": files_of(1)[0]}

    def text_of(question, files):
        row = {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "So"}]}
        return processor.tokenizer.decode(Tokenize(processor)({"json": row, **files})["input_ids.npy"])

    part = {"type": "text", "text": "Use <image> or <video> here"}
    assert "<|vision_end|>Use <image> or <video> here" in text_of([{"type": "image"}, part], picture)
    assert "user\nUse <image> or <video> here" in text_of([part], {})
    assert "<|vision_end|>Use <video> here" in text_of("<image>\nUse <video> here", picture)
    for question in "<image>\nWhat?", "Is <image> red?", "<video>What?", [{"type": "text", "text": "What?\n<image>"}]:
        with pytest.raises(ValueError, match="and the sample has no"):
            text_of(question, {})


def test_llavas_json_with_turned_pictures(tokenizer_folder, tmp_path):
    processor, exif = processor_of("qwen2_vl", tokenizer_folder), Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "photos").mkdir()
    names = [f"{ending}.{ending}" for ending in ("jpg", "png", "webp", "tiff")]
    for name in names:
        scene(0, (120, 56)).save(tmp_path / "photos" / name, exif=exif)
    turns = [{"from": "human", "value": "<image>\n" * 4 + "What?"}, {"from": "gpt", "value": "Four"}]
    (tmp_path / "llava.json").write_text(json.dumps([{"id": 1, "image": names, "conversations": turns}]))
    shardctl.precompute(tmp_path / "photos", tmp_path / "out", Tokenize(processor), labels=tmp_path / "llava.json")
    (batch,) = Loader(tmp_path / "out", processor=processor)
    theirs = processor.image_processor([ImageOps.exif_transpose(Image.open(tmp_path / "photos" / n)) for n in names])
    assert batch["image_grid_thw"].tolist() == theirs["image_grid_thw"].tolist()
    assert "<|vision_end|>What?<|im_end|>" in processor.tokenizer.decode(batch["input_ids"][0])


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_videos_beside_pictures(tokenizer_folder, tmp_path, family):
    processor, samples, alone = processor_of(family, tokenizer_folder), [], []
    model = model_of(family, processor).eval()
    for n, seconds in enumerate([3, 0, 4.5, 0]):
        path, sample = tmp_path / f"{n}.mp4", {"__key__": n, "json": {"messages": messages_of(0)}}
        if seconds:
            subprocess.check_call(
                ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", f"testsrc2=96x64:r=8:d={seconds}", path]
            )
            sample["mp4"] = path.read_bytes()
        samples.append(sample | ({"png": encoded(scene(n, (224, 32)))} if n < 2 else {}))
    shardctl.precompute(write(tmp_path / "rows", samples), tmp_path / "out", Tokenize(processor))
    settings = {
        "processor": processor,
        "tokens_per_second": getattr(model.config.vision_config, "tokens_per_second", None),
    }
    for batch in Loader(tmp_path / "out", 1, shuffle=False, **settings):
        alone.append(summed_loss(model, batch))
        if batch.sample_keys == ["0"]:
            choose = processor.video_processor.sample_frames
            frames, metadata = transformers.video_utils.load_video(str(tmp_path / "0.mp4"), sample_indices_fn=choose)
            messages = messages_of(0)
            messages[0]["content"][:0] = [{"type": "video"}, {"type": "image"}]
            theirs = processor(
                text=[processor.apply_chat_template(messages, tokenize=False)],
                images=[scene(0, (224, 32))],
                videos=[frames],
                video_metadata=[metadata],
                do_sample_frames=False,
                return_tensors="pt",
            )
            assert all(
                torch.equal(theirs[key], batch[key])
                for key in ("input_ids", "pixel_values_videos", "mm_token_type_ids")
            )
            assert torch.equal(model.model.get_rope_index(**theirs)[0], batch["position_ids"][1:])
    packed = [summed_loss(model, batch) for batch in Loader(tmp_path / "out", 1, pack=200, **settings)]
    assert len(packed) < 4 and sum(packed) == pytest.approx(sum(alone), rel=1e-5)


def video_of(path, *flags):
    subprocess.check_call(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=96x64:r=8:d=2", *flags, path])
    return path.read_bytes()


def test_mpeg_ts_is_a_video_and_typescript_is_not(tokenizer_folder, tmp_path):
    processor = processor_of("qwen2_vl", tokenizer_folder)
    files = [{ending: video_of(tmp_path / f"v.{ending}")} for ending in ("mp4", "ts", "mts")] + [{"ts": b"Go();" * 200}]
    samples = [{"json": {"messages": messages_of(0)}, **file} for file in files]
    shardctl.precompute(write(tmp_path / "rows", samples), tmp_path / "out", Tokenize(processor))
    (batch,) = Loader(tmp_path / "out", 4, processor=processor)
    assert batch["video_grid_thw"].tolist() == [[2, 4, 6]] * 3


def test_a_video_of_one_frame_is_named(tokenizer_folder, tmp_path):
    sample = {"json": {"messages": messages_of(0)}, "mp4": video_of(tmp_path / "v.mp4", "-frames:v", "1")}
    with pytest.raises(ValueError, match="field mp4: the processor needs more frames than the video's 1"):
        Tokenize(processor_of("qwen2_vl", tokenizer_folder))(sample)


def test_training_resumes_on_two_ranks(tokenized, tokenizer_folder, tmp_path):
    sources = [f"{family}={source}" for family, (source, _) in tokenized.items()]
    results = on_ranks(2, "with_pictures.py", tmp_path, tokenizer_folder, *sources, launcher=torchrun(2))
    for family in FAMILIES:
        assert len(set(flat(flat(whole["steps"] for whole, _ in results[family])))) == ROWS
        for whole, resumed in results[family]:
            assert resumed["steps"] == whole["steps"][2:] != [] and resumed["losses"] == whole["losses"]
