"""Pictures of any size and number: image processors, detection's steps, and pairs."""

import io

import numpy as np
import pytest
import timm.data
import torch
import transformers
from conftest import write
from PIL import Image, ImageOps
from test_translate import encoded, scene
from timm.data.naflex_dataset import NaFlexCollator
from torchvision import tv_tensors
from torchvision.transforms import v2

import shardctl

SIZES = [(500, 375), (98, 70), (112, 80), (200, 10), (61, 88), (448, 448), (67, 301)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    exif, clear = Image.Exif(), scene(8, (50, 40))
    exif[0x0112] = 6
    clear.putalpha(scene(9, (50, 40)).convert("L"))
    files = [encoded(scene(n, size), "JPEG") for n, size in enumerate(SIZES)]
    files += [encoded(scene(7, (90, 60)), "JPEG", exif=exif), encoded(clear)]
    source = write(tmp_path_factory.mktemp("photos"), ({"img": file, "cls": n} for n, file in enumerate(files)))
    return source, [ImageOps.exif_transpose(Image.open(io.BytesIO(file))) for file in files]


def assert_alike(ours, theirs):
    for name, wanted in theirs.items():
        assert (name, ours[name].shape, ours[name].dtype) == (name, wanted.shape, wanted.dtype)
        if wanted.is_floating_point():
            assert (ours[name] - wanted).abs().mean() < 2 / 255  # a level, where the deviation is 0.5
        else:
            assert torch.equal(ours[name], wanted), name


QWEN3 = {
    "patch_size": 16,
    "size": {"shortest_edge": 65536, "longest_edge": 150_000},
    "image_mean": 0.5,
    "image_std": 0.5,
}
PROCESSORS = [
    ("ViTImageProcessor", {"size": {"height": 48, "width": 64}}, True),
    ("CLIPImageProcessor", {}, True),
    ("CLIPImageProcessorPil", {"size": {"shortest_edge": 64}, "crop_size": 61}, True),
    ("SiglipImageProcessor", {"do_normalize": False}, True),
    ("BitImageProcessor", {"size": {"shortest_edge": 256}}, True),
    ("Siglip2ImageProcessor", {}, True),
    ("Qwen2VLImageProcessor", {}, True),
    ("Qwen2VLImageProcessorPil", QWEN3, True),
    ("LlavaNextImageProcessor", {}, False),
    ("DetrImageProcessor", {"size": {"shortest_edge": 64, "longest_edge": 90}}, False),
    ("ConvNextImageProcessor", {}, False),
]


@pytest.mark.parametrize(("name", "settings", "is_native"), PROCESSORS, ids=[each[0] for each in PROCESSORS])
def test_an_image_processor_gives_its_own_batch(photos, caplog, name, settings, is_native):
    (source, pictures), processor = photos, getattr(transformers, name)(**settings, do_convert_rgb=True)
    theirs = processor(images=pictures, return_tensors="pt")
    for more in {}, {"transform": lambda sample: sample}:
        (batch,) = shardctl.Loader(source, 9, image=processor, shuffle=False, **more)
        assert batch.keys() == {*theirs, "cls", "__key__", "__padding__"}
        assert_alike(batch, theirs)
    assert ("has no image steps" not in caplog.text) == is_native
    sample = next(iter(shardctl.Dataset(source, image=processor, shuffle=False)))
    assert sample["pixel_values"].numel() == processor(images=pictures[:1], return_tensors="pt")["pixel_values"].numel()


def test_timms_naflex(photos):
    source, _ = photos
    transform = timm.data.create_transform(naflex=True, patchify=True, max_seq_len=36, interpolation="bicubic")
    files = [Image.open(io.BytesIO(s["img"])).convert("RGB") for s in shardctl.Dataset(source, shuffle=False)]
    theirs, _ = NaFlexCollator(36)([(transform(file), 0) for file in files])
    (batch,) = shardctl.Loader(source, 9, image=transform, shuffle=False)
    assert batch["image"]["seq_len"] == theirs.pop("seq_len")
    assert_alike(batch["image"], theirs)


def test_all_pictures_come_in_the_order_of_their_numbers(tmp_path):
    def picture(level):
        return encoded(Image.new("L", (4 + level % 3, 3), level))

    counts = [12, 0, 1, 2, 3]
    samples = [{"cls": n, **{f"{k}.png": picture(20 * n + k) for k in range(count)}} for n, count in enumerate(counts)]
    samples[3]["1.png"] = b"broken"
    source, good = write(tmp_path, samples), [0, 1, 2, 4]
    with pytest.raises(shardctl.Error, match=r"3.*field 1\.png"):
        list(shardctl.Loader(source, 5, image="from=*"))
    steps = "from=*,resize=3,pad=largest:multiple=4"
    for more in {}, {"transform": lambda sample: sample}, {"cache_decoded": True, "decoded_memory": "1MB"}:
        loader = shardctl.Loader(source, 2, image=steps, on_error="skip", max_bad_share=0.5, tail="pad", **more)
        for batch in [*loader, *loader]:
            levels = [20 * n + k for n in batch["cls"].tolist() for k in range(counts[n])]
            assert batch["image"][:, 0, 0, 0].tolist() == levels and set(batch["cls"].tolist()) <= set(good)
            assert batch["image.counts"].tolist() == [counts[n] for n in batch["cls"]]
            assert batch["image.sizes"].tolist() == [[3, 4 + level % 3] for level in levels]
            assert not any(name.endswith(".png") for name in batch)


def detection_presets():
    fill = {tv_tensors.Image: (123, 117, 104), "others": 0}
    return {
        "jitter": [v2.ScaleJitter((96, 64), (0.5, 2)), v2.RandomCrop(80, pad_if_needed=True, fill=30)],
        "multiscale": [v2.RandomShortestSize([48, 80, 64], 100)],
        "resize": [v2.RandomResize(40, 70), v2.Pad((1, 2, 3, 4), fill=40)],
        "ssd": [v2.ToImage(), v2.RandomZoomOut(fill, (1, 2)), v2.Resize(70, max_size=90)],
    }


@pytest.mark.parametrize("preset", detection_presets())
@pytest.mark.parametrize("channels_first", [False, True])
def test_boxes_and_masks_are_found_again(tmp_path, preset, channels_first):
    samples = []
    for n in range(24):
        picture, box = Image.new("L", (60 + 5 * n, 90 - n)), [10 + n, 12, 40 + 2 * n, 50]
        picture.paste(255, box)
        samples.append({"jpg": encoded(picture.convert("RGB")), "seg.png": encoded(picture), "json": [box]})
    steps = shardctl.steps(v2.Compose([*detection_presets()[preset], v2.RandomHorizontalFlip()]))
    steps += ",normalize:mean=0.5:std=0.5,pad=largest:multiple=32"
    settings = {"geometry": True, "mask": "seg.png", "channels_first": channels_first}
    seen = 0
    for batch in shardctl.Loader(write(tmp_path, samples), 8, image=steps, **settings):
        sizes = batch["image.sizes"]
        assert sizes.dtype == torch.int32 and list(batch["image"].shape[2:]) == (-(-sizes.amax(0) // 32) * 32).tolist()
        for row, (height, width) in enumerate(sizes.tolist()):
            image, (box,) = (
                batch["image"][row],
                shardctl.move_boxes(batch["json"][row], batch["image.matrix"][row], (height, width)),
            )
            assert image[:, :height, :width].all() and not image[:, height:].any() and not image[:, :, width:].any()
            for found in (image[0] > 0.1).nonzero(), batch["mask"][row].nonzero():
                if (box[2:] - box[:2]).min() > 2:
                    corners = torch.cat([found.amin(0).flip(0), found.amax(0).flip(0) + 1])
                    seen += 1
                    assert (corners - box).abs().max() <= 1.5
    assert seen > 30


@pytest.mark.parametrize(
    "transform",
    [*(chain[0] for chain in detection_presets().values()), v2.RandomZoomOut(), v2.RandomPhotometricDistort()],
    ids=repr,
)
def test_detections_draws_are_distributed_as_torchvisions(tmp_path, transform):
    picture, draws = Image.new("RGB", (50, 30), (150, 90, 40)), 1500
    picture.paste((60, 120, 200), (0, 0, 25, 30))
    source = write(tmp_path, [{"png": encoded(picture)}] * draws)

    def measured(image):
        return [*image.shape[1:], *image[:, 0, 0].tolist(), int(image[0].any(0).int().argmax())]

    torch.manual_seed(0)
    theirs = np.array([measured(v2.functional.to_image(transform(picture))) for _ in range(draws)])
    ours = np.array([measured(sample["image"]) for sample in shardctl.Dataset(source, image=shardctl.steps(transform))])
    for column in range(theirs.shape[1]):
        below = [np.searchsorted(np.sort(each[:, column]), np.arange(256)) / draws for each in (ours, theirs)]
        assert np.abs(below[0] - below[1]).max() < 0.08, column


@pytest.mark.parametrize(
    "steps",
    [
        "random-resized-crop=24,flip,rotate=-20..20",
        "resize=40,random-crop=24,flip",
        "bucket=32:step=8",
        "scale-jitter=32:scale=0.5..1,pad=largest",
    ],
)
@pytest.mark.parametrize("factor", [1, 3])
def test_a_pair_lines_up(tmp_path, steps, factor):
    def pair(n):
        large = scene(n, (9, 7)).resize((96 + 12 * (n % 3), 72), Image.Resampling.BICUBIC)
        return {"src.png": encoded(large.reduce(factor)), "dst.png": encoded(large)}

    source, firsts = write(tmp_path, map(pair, range(16))), []
    for cached in False, steps.startswith("resize"):
        loader = shardctl.Loader(source, 4, image=f"from=src.png+dst.png,{steps}", cache_decoded=cached)
        batches = [batch["image"].float() for batch in [*loader, *loader]]
        assert all((src - dst).abs().mean((1, 2, 3)).max() < 2 for src, dst in batches)
        firsts.append(batches[-1])
    assert torch.equal(*firsts)


def test_a_pair_of_other_proportions_is_a_bad_sample(tmp_path):
    source = write(tmp_path, [{"a.png": encoded(scene(0, (40, 30))), "b.png": encoded(scene(0, (30, 40)))}])
    with pytest.raises(shardctl.Error, match=r"field b\.png: it is 30x40 and a\.png is 40x30"):
        list(shardctl.Loader(source, image="from=a.png+b.png,resize=8x8"))


def test_a_stage_changes_pictures_before_they_are_padded(photos):
    invert = shardctl.Map("image", "image", lambda pixels, _: 255 - pixels)
    (plain,), (inverted,) = (
        shardctl.Loader(photos[0], 9, image="resize=8,pad=largest", stages=s) for s in ([], [invert])
    )
    for row, (height, width) in enumerate(plain["image.sizes"].tolist()):
        total = plain["image"][row].int() + inverted["image"][row]
        assert (total[:, :height, :width] == 255).all() and total.sum() == 255 * 3 * height * width
