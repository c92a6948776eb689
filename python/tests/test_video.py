import io
import re
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from conftest import write
from torchvision.transforms import v2

import shardctl

EXAMPLE = Path(__file__).parents[2] / "examples" / "video"


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    subprocess.check_call([sys.executable, EXAMPLE / "pack.py", folder])
    return folder


def test_the_example_learns_the_direction(squares):
    output = subprocess.check_output([sys.executable, EXAMPLE / "train.py", squares], text=True)
    right, total = map(int, re.findall(r"\d+", output))
    assert total == 32 and right >= 28


def test_clips_are_pyavs_frames_with_channels_first(squares):
    with shardctl.Loader(squares / "test", 32, decode=False) as loader:
        batch = next(iter(loader))
        files = dict(zip(batch["__key__"], map(bytes, batch["mp4"]), strict=True))
    with shardctl.Loader(squares / "test", 8, video="clip=3:stride=5") as loader:
        batch = next(iter(loader))
        assert batch["video"].shape == (8, 3, 3, 64, 64) and "mp4" not in batch
        for key, clip, numbers in zip(batch["__key__"], batch["video"], batch["video.frames"], strict=True):
            with av.open(io.BytesIO(files[key])) as file:
                frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
            want = frames[np.asarray(numbers)].transpose(0, 3, 1, 2)
            assert np.abs(np.asarray(clip).astype(int) - want).mean() < 0.5


def test_a_missing_ffmpeg_is_named_and_pictures_need_none(squares, pictures, monkeypatch):
    monkeypatch.setenv("SHARDCTL_LIBAVFORMAT", str(squares / "libavformat.so"))
    read = [sys.executable, "-m", "shardctl", "read"]
    refused = subprocess.run([*read, squares / "test", "--video", "clip=2"], capture_output=True, text=True)
    assert refused.returncode != 0 and "install the package ffmpeg" in refused.stderr
    subprocess.check_call([*read, pictures, "--image", "center-crop=4"])


def test_a_transform_is_taken_and_a_phone_video_stays_upright(tmp_path):
    ffmpeg = ["ffmpeg", "-v", "error"]
    subprocess.check_call([*ffmpeg, "-f", "lavfi", "-i", "testsrc2=96x64:d=0.2", tmp_path / "flat.mp4"])
    (tmp_path / "in").mkdir()
    turn = ["-c", "copy", "-bsf:v", "h264_metadata=display_orientation=insert:rotate=90"]
    subprocess.check_call([*ffmpeg, "-i", tmp_path / "flat.mp4", *turn, tmp_path / "in" / "a.mp4"])
    subprocess.check_call([sys.executable, "-m", "shardctl", "pack", tmp_path / "in", tmp_path / "out"])
    transform = v2.Compose([v2.Resize(32), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def clip(video):
        with shardctl.Loader(tmp_path / "out", 1, video=video) as loader:
            return next(iter(loader))["video"][0]

    want = transform(clip("spread=2"))
    assert want.shape == (2, 3, 48, 32)
    for_tensors = v2.Compose([v2.Resize(32), v2.ToDtype(torch.float32, scale=True)])
    for video in ("spread=2", transform), ("spread=2", for_tensors), "spread=2," + shardctl.steps(transform):
        assert (clip(video) - want).abs().mean() < 1 / 255
    (sample,) = shardctl.Dataset(tmp_path / "out", video=("spread=2", transform))
    assert torch.equal(sample["video"], clip(video))
    with pytest.raises(ValueError, match=r'\("clip=16", transform\)'):
        clip(transform)
    with pytest.raises(ValueError, match="all image steps"):
        clip(("spread=2", lambda frames: frames))


def test_several_clips_come_from_one_decode(tmp_path):
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=64x48:r=10:d=3", tmp_path / "a.mp4"]
    subprocess.check_call(command)
    source = write(tmp_path / "shards", [{"mp4": (tmp_path / "a.mp4").read_bytes()}] * 3)
    (whole,) = shardctl.Loader(source, 3, video="clip=30,grey,resize=24,normalize")
    steps = "clip=4:stride=3:count=3:start=spread,grey,resize=24,normalize"
    for more in {}, {"cache_decoded": True}, {"transform": lambda sample: sample}:
        loader = shardctl.Loader(source, 3, video=steps, **more)
        for batch in [*loader, *loader]:
            assert batch["video.frames"][:, 1].tolist() == [[first + 3 * i for i in range(4)] for first in (0, 10, 20)]
            assert np.array_equal(batch["video"], whole["video"][0][batch["video.frames"]])
    (batch,) = shardctl.Loader(source, 3, video="clip=2:count=8,random-crop=8", geometry=True)
    assert len(batch["video.frames"][:, 0].unique(dim=0)) > 3 < len(batch["video.geometry"][:, 0].unique(dim=0))
