"""Python's side of the settings for columns, planned batches, joins, sound and video."""

import io
import wave

import numpy as np
import pytest
import torch
from conftest import flat, write
from torchvision import transforms as T

import shardctl

LENGTHS = np.random.default_rng(0).integers(1, 60, 150).tolist()


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    dest = tmp_path_factory.mktemp("documents")
    with shardctl.Writer(dest, shard_samples=10) as writer:
        for key, length in enumerate(LENGTHS):
            writer.write({"__key__": key, "npy": np.full(length, key + 1, np.int32)})
    return dest


def test_where_narrows_a_loader_and_a_dataset(counting):
    loader = shardctl.Loader(counting, where="cls < 5")
    assert sorted(flat(batch["cls"].tolist() for batch in loader)) == list(range(5))
    dataset = shardctl.Dataset(counting, where="cls >= 60")
    assert (len(dataset), sorted(sample["txt"] for sample in dataset)) == (3, [b"60", b"61", b"62"])


def test_join_takes_one_source_or_several(counting, tmp_path):
    captions = write(tmp_path, ({"__key__": number, "txt": f"new {number}"} for number in range(63)))
    for join in (captions, iter([counting, str(captions)])):
        batch = next(iter(shardctl.Loader(counting, join=join)))
        assert batch["txt"] == [f"new {number}" for number in batch["cls"].tolist()]


def test_a_budget_sizes_the_batches_and_all_epochs_have_one_length(documents):
    loader, counts = shardctl.Loader(documents, batch_budget={"length": 120}, rank=0, world_size=3, redeal=True), []
    for _ in range(8):
        batches = [(batch["npy"].numel(), len(loader)) for batch in loader]
        assert all(size <= 120 and told == len(batches) for size, told in batches)
        counts.append(len(batches))
    loader.set_epoch(20)
    assert set(counts) == {len(loader)} == {len(list(loader))}
    with pytest.raises(ValueError, match="takes the place of batch_size"):
        shardctl.Loader(documents, 64, batch_budget={"length": 120})


def test_packed_rows_hold_every_token_once(documents):
    loader = shardctl.Loader(documents, 1, pack={"npy": 16})
    steps, batches = len(loader), list(loader)
    assert steps == len(batches) and any(not batch["__key__"] for batch in batches)
    tokens, segments = (torch.cat([batch[name] for batch in batches]) for name in ("npy", "npy.segments"))
    assert tokens.shape == (steps, 16) and tokens[segments > 0].bincount().tolist() == [0, *LENGTHS]


def test_a_dataset_refuses_buckets(pictures):
    with pytest.raises(ValueError, match="plans batches"):
        shardctl.Dataset(pictures, image="bucket=64")
    with pytest.raises(ValueError, match="plans batches"):
        shardctl.Dataset(pictures, video="clip=2,bucket=64")


def test_buckets_take_the_steps_of_a_transform(pictures):
    steps = "bucket=16:step=8," + shardctl.steps(T.Compose([T.RandomHorizontalFlip(), T.ToTensor()]))
    batch = next(iter(shardctl.Loader(pictures, 4, image=steps)))
    assert batch["image"].shape[:2] == (4, 3) and batch["image"].dtype == torch.float32


def test_packed_epochs_of_a_fixed_length_resume(documents):
    loader, resumed = (shardctl.Loader(documents, 8, pack={"npy": 64}, epoch_steps=4, repeats=2) for _ in range(2))
    assert [(len(loader), len(list(loader))) for _ in range(5)] == [(4, 4)] * 5  # which is more than a pass
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = [batch["npy"].tolist() for batch in batches]
    assert len(rest) == 3 and [batch["npy"].tolist() for batch in resumed] == rest


def test_audio_may_be_changed_by_a_stage(tmp_path):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.full(100, 2**13, np.int16).tobytes())
    source = write(tmp_path, [{"wav": file.getvalue()}])
    louder = [shardctl.Map("audio", "audio", lambda audio, _: audio * 2)]
    batch = next(iter(shardctl.Loader(source, audio="decode", stages=louder)))
    assert torch.equal(batch["audio"], torch.full((1, 100, 1), 0.5))
    assert (batch["audio.lengths"].tolist(), batch["audio.rate"].tolist()) == ([100], [8000])
    sample = next(iter(shardctl.Dataset(source, audio="decode")))
    assert np.array_equal(sample["audio"] * 2, batch["audio"][0]) and sample["audio.rate"] == 8000


def test_video_has_its_channels_after_time(tmp_path):
    import av

    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 10, width=32, height=16)
        for frame in [av.VideoFrame.from_ndarray(np.full((16, 32, 3), (200, 100, 0), np.uint8))] * 5 + [None]:
            container.mux(stream.encode(frame))
    source = write(tmp_path, [{"mp4": file.getvalue()}])
    invert = [shardctl.Map("video", "video", lambda clip, _: 255 - clip)]
    for channels_first in (False, True):
        loader = shardctl.Loader(source, video="clip=4", channels_first=channels_first, stages=invert)
        clips = next(iter(loader))["video"]
        assert clips.shape == (1, 4, 3, 16, 32) and clips.is_contiguous() == channels_first
        assert np.allclose(clips.float().mean((0, 1, 3, 4)), [55, 155, 255], atol=5)
    steps = "clip=4," + shardctl.steps(T.Compose([T.CenterCrop(8), T.ToTensor()]))
    assert next(iter(shardctl.Loader(source, video=steps)))["video"].shape == (1, 4, 3, 8, 8)


@pytest.mark.parametrize("setting", [{"batch_budget": 300}, {"pack": "npy=8"}, {"where": len}, {"video": len}])
def test_a_setting_of_the_wrong_kind_is_shown_an_example(documents, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be .*such as"):
        shardctl.Loader(documents, **setting)


def test_decoding_on_the_gpu_needs_one_but_waits_until_torch_has_chosen_it(pictures, monkeypatch):
    settings = {"image": "center-crop=8", "decode_on": "gpu", "gpu_decode_memory": "64MiB"}
    with pytest.raises(ValueError, match="add device"):
        shardctl.Loader(pictures, **settings)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert len(shardctl.Loader(pictures, device="cuda", **settings)) == 2


def documents_of(folder, prefix, count, **fields):
    lengths = np.random.default_rng(count).integers(20, 1000, count)
    with shardctl.Writer(folder / prefix) as writer:
        for number, length in enumerate(lengths):
            writer.write({"__key__": f"{prefix}{number}", "ids.npy": np.ones(length, np.int32), **fields})
    return folder / prefix


@pytest.mark.parametrize("plan", [{"batch_budget": {"length": 8000}}, {"batch_size": 1, "pack": {"ids.npy": 8192}}])
def test_copies_in_a_mix_seldom_share_a_batch(tmp_path, plan):
    sources = [documents_of(tmp_path, "a", 3000), documents_of(tmp_path, "b", 150)]
    batches = [batch["__key__"] for batch in shardctl.Loader(sources, weights=[1, 1], **plan)]
    assert sum(len(keys) - len(set(keys)) for keys in batches) < 0.05 * sum(map(len, batches))


def test_batches_by_source_may_have_different_fields(tmp_path):
    sources = [documents_of(tmp_path, "a", 10, cls=1), documents_of(tmp_path, "b", 12)]
    batches = list(shardctl.Loader(sources, 2, batch_by="source"))
    assert (
        sorted((batch["__key__"][0][0], "cls" in batch) for batch in batches) == [("a", True)] * 5 + [("b", False)] * 6
    )


def test_packed_tokens_are_a_tensor_without_decoding(tmp_path):
    loader = shardctl.Loader(documents_of(tmp_path, "a", 10), 2, pack={"ids.npy": 1000}, decode=False)
    assert next(iter(loader))["ids.npy"].shape == (2, 1000)
