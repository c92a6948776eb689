"""The scripts of examples/recipes and the code of docs/recipes.md, at a tiny size and in this process."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import write
from PIL import Image

import shardctl

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Red and blue boxes, each with a class, a caption and the place of its box."""
    folder = tmp_path_factory.mktemp("shapes")
    for number in range(20):
        color, box = ("red", "blue")[number % 2], [number, 10, number + 30, 40]
        path = folder / "files" / color / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.new("RGB", (60 + number, 50), "white")
        picture.paste(color, box)
        picture.save(path)
        path.with_suffix(".txt").write_text(f"a {color} box")
        annotation = {"boxes": [box], "labels": [1 + number % 2]} if number else {"boxes": [], "labels": []}
        path.with_suffix(".json").write_text(json.dumps(annotation))
    subprocess.run(
        [sys.executable, "-m", "shardctl", "pack", folder / "files", folder / "set", "--classes"], check=True
    )
    return folder / "set"


@pytest.fixture
def run(shapes, monkeypatch, capsys, caplog):
    def run(script, arguments, source=shapes):
        monkeypatch.setattr(sys, "argv", [script, str(source), "--device=cpu", *arguments.split()])
        torch.manual_seed(0)
        names = runpy.run_path(str(ROOT / "examples/recipes" / script))
        losses = re.findall(r"loss (\S+?),?\s", capsys.readouterr().out)
        assert len(losses) == names["args"].epochs and all(0 < float(loss) < 100 for loss in losses)
        assert "has no image step" not in caplog.text
        return names, [float(loss) for loss in losses]

    return run


def test_dino(run):
    names, _ = run("dino_views.py", "--model=shufflenet_v2_x0_5 --sizes 32 16 --batch=10 --epochs=1")
    assert (names["batch"]["global"].shape, names["batch"]["local"].shape) == ((2, 10, 3, 32, 32), (8, 10, 3, 16, 16))


def test_detection(run):
    names, _ = run("detection.py", "--classes=3 --size=32 --batch=20 --epochs=1")
    found = 0
    for picture, target in zip(names["batch"]["image"], names["targets"], strict=True):
        for (left, top, right, bottom), label in zip(target["boxes"], target["labels"], strict=True):
            if min(right - left, bottom - top) > 4:
                red, _, blue = picture[:, int((top + bottom) / 2), int((left + right) / 2)]
                assert (red - blue if label == 1 else blue - red) > 0.3
                found += 1
    assert found > 10


def test_diffusion(run, tmp_path):
    sizes = [(40, 90), (64, 64), (100, 50)] * 8
    source = write(
        tmp_path, ({"jpg": Image.new("RGB", size), "json": {"score": n // 3}} for n, size in enumerate(sizes))
    )
    names, losses = run("diffusion_buckets.py", "--side=32 --least-score=4 --batch=4 --epochs=5", source)
    assert (names["loader"].num_samples, len(names["shapes"])) == (12, 3) and losses[-1] < losses[0]

    # diffusers resizes, flips and then crops, and passes that crop's top and left.
    wide = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 12, 3), dtype=np.uint8)).resize((640, 64))
    for picture in (wide, wide.transpose(Image.Transpose.ROTATE_90)):
        source = write(tmp_path / str(picture.width), 8 * [{"png": picture}])
        (batch,) = shardctl.Loader(source, image="bucket=16:step=8,flip", geometry=True)
        scale = min(batch["image"].shape[2:]) / 64
        resized = np.asarray(picture.resize([int(side * scale) for side in picture.size], Image.Resampling.BILINEAR))
        assert set(batch["image.geometry"][:, 6].tolist()) == {0, 1}
        for image, ids, geometry in zip(batch["image"], names["time_ids"](batch), batch["image.geometry"], strict=True):
            height, width, top, left, *target = ids.int().tolist()
            assert ((width, height), target) == (picture.size, list(image.shape[1:]))
            crop = (resized[:, ::-1] if geometry[6] else resized)[top:, left:][: target[0], : target[1]]
            assert np.abs(image.permute(1, 2, 0).numpy() - crop.astype(int)).max() <= 1


def test_diffusion_on_latents(run, tmp_path):
    sizes = [(40, 90), (64, 64), (100, 50)] * 8
    source = write(tmp_path / "pairs", ({"jpg": Image.new("RGB", size), "txt": "black"} for size in sizes))
    for _ in range(2):  # the second run finds the latents
        names, losses = run("diffusion_latents.py", f"{tmp_path}/latents --side=32 --batch=4 --epochs=5", source)
        assert (len(names["loader"]), len(names["shapes"]), names["batch"]["txt"]) == (6, 3, 4 * ["black"])
        assert names["batch"]["latent.npy"].dtype == torch.bfloat16 and losses[-1] < losses[0]


def test_language_model(run, tmp_path):
    source = write(tmp_path, ({"npy": np.arange(n % 7, 12 + n % 20, dtype=np.uint16)} for n in range(60)))
    _, losses = run("packed_language_model.py", "--vocabulary=32 --tokens=48 --batch=4 --epochs=3", source)
    assert losses[-1] < 0.5  # each token is the one before plus one, which holds only within a document


def test_the_code_of_the_page(shapes):
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE | re.DOTALL):
        exec(code.replace("s3://bucket/train", str(shapes)), names)
        for promised, value in re.findall(r"(?m)^(\S.*?)  # is (.*)", code):
            assert eval(promised, names) == eval(value)
        assert len(next(iter(names["loader"]))["__key__"]) == 20
