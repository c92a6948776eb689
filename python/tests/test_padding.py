import io
import logging

import numpy as np
import pytest
import soundfile
import torch
from conftest import flat, write

import shardctl
from shardctl import Filter


def kinds(batch):
    return {
        name: (type(value), getattr(value, "dtype", None), getattr(value, "ndim", None))
        for name, value in batch.items()
    }


def real(batches, name="cls"):
    return flat(batch[name][~batch["__padding__"]].tolist() for batch in batches)


def with_length(sample):
    return {"cls": sample["cls"], "length": len(sample["txt"]), "upper": sample["txt"].upper()}


def with_lists(samples):
    return {"cls": [s["cls"] for s in samples], "upper": [s["txt"].upper() for s in samples]}


@pytest.mark.parametrize("padding", ["fill", "drop"])
@pytest.mark.parametrize("function", [{}, {"transform": with_length}, {"collate": with_lists}])
def test_every_batch_has_the_same_keys_and_types(pictures, function, padding):
    stages = [Filter("cls", lambda number, _: 23 <= number < 45)]
    settings = {"image": "center-crop=8", "shuffle": False, "stages": stages, "padding": padding}
    batches = list(shardctl.Loader(pictures, 10, **settings, **function))
    assert real(batches) == list(range(23, 45)) and len(batches) == 11
    for batch in batches:
        assert kinds(batch) == kinds(batches[3])
        assert {len(value) for value in batch.values()} == {len(batch["__key__"])}
    sizes = [len(batch["__key__"]) for batch in batches]
    assert sizes == ([0, 0, 7, 10, 5] + 6 * [0] if padding == "drop" else 10 * [10] + [1])


@pytest.mark.parametrize("name", ["transform", "collate"])
def test_no_function_is_called_on_a_blank(counting, name):
    batches = list(shardctl.Loader(counting, 10, stages=[Filter("cls", lambda *_: False)], **{name: lambda _: 1 / 0}))
    assert len(batches) == 7 and all(batch["__padding__"].all() for batch in batches)


def test_much_padding_is_warned_of_once(counting, caplog):
    loader = shardctl.Loader(counting, 10, stages=[Filter("cls", lambda number, _: number % 2)])
    assert sorted(real([*loader, *loader])) == sorted(2 * list(range(1, 63, 2)))
    assert [record.levelno for record in caplog.records if "rows are padding" in record.message] == [logging.WARNING]


def test_pad_value_and_samples_without_boxes(tmp_path):
    boxes = [np.ones((2, 4), "float32"), np.array([]), np.ones((1, 4), "float32")]
    write(tmp_path, ({"ids.npy": np.arange(n + 1), "boxes.npy": each} for n, each in enumerate(boxes)))
    for function in ({}, {"transform": lambda sample: sample}):
        (batch,) = shardctl.Loader(tmp_path, shuffle=False, pad_value={"ids.npy": -100}, **function)
        assert batch["ids.npy"].tolist() == [[0, -100, -100], [0, 1, -100], [0, 1, 2]]
        assert batch["boxes.npy"].sum(2).tolist() == [[4, 4], [0, 0], [4, 0]]
        assert batch["boxes.npy.lengths"].tolist() == [2, 0, 1] and batch["boxes.npy"].dtype == torch.float32
        (batch,) = shardctl.Loader(tmp_path, shuffle=False, pad_value=7, **function)
        assert batch["ids.npy"][0].tolist() == [0, 7, 7]
        (batch,) = shardctl.Loader(tmp_path, shuffle=False, pad_value={"ids": -100}, **function)
        assert batch["ids.npy"][0].tolist() == [0, -100, -100]
        with pytest.raises(shardctl.Error, match=r'pad_value names "labels".*ids.npy'):
            list(shardctl.Loader(tmp_path, pad_value={"labels": -100}, **function))


@pytest.mark.parametrize("function", [{}, {"transform": lambda sample: sample}])
def test_one_pad_value_leaves_sound_silent(tmp_path, function):
    def sample(frames):
        file = io.BytesIO()
        soundfile.write(file, np.full(frames, 0.5), 16000, format="WAV")
        return {"wav": file.getvalue(), "labels.npy": np.ones(frames, "int64")}

    write(tmp_path, map(sample, (1, 2)))
    for name, settings in {"wav": {}, "audio": {"audio": "decode"}}.items():
        (batch,) = shardctl.Loader(tmp_path, shuffle=False, pad_value=-100, **settings, **function)
        assert (batch[name][0, :, 0].tolist(), batch["labels.npy"][0].tolist()) == ([0.5, 0], [1, -100])
    with pytest.raises(shardctl.Error, match="does not apply to sound"):
        list(shardctl.Loader(tmp_path, fields="wav", pad_value=-100, **function))


@pytest.mark.parametrize("make", [np.ones, torch.ones])
def test_a_transforms_boxes_are_always_a_tensor(counting, make):
    counts = [2, 2, 1, 3, 0, 0]

    def transform(sample):
        count = counts[sample["cls"] % 6]
        return {"boxes": make((count, 4) if count else 0), "listed": [make((count, 4))]}

    batches = list(shardctl.Loader(counting, 2, shuffle=False, transform=transform))
    assert all(kinds(batch) == kinds(batches[0]) and isinstance(batch["listed"], list) for batch in batches)
    assert [tuple(batch["boxes"].shape) for batch in batches[:3]] == [(2, 2, 4), (2, 3, 4), (2, 0, 4)]
    assert real(batches[:3], "boxes.lengths") == counts
    loader = shardctl.Loader(counting, 2, shuffle=False, transform=lambda s: {"x": make((1, max(1, s["cls"])))})
    _, second, *_ = loader
    assert (second["x"].tolist(), second["x.shapes"].tolist()) == ([[[1, 1, 0]], [[1, 1, 1]]], [[1, 2], [1, 3]])


def test_a_filter_sees_a_missing_field(tmp_path):
    write(tmp_path, ({"cls": n, **({"txt": "a"} if n < 2 or n == 5 else {})} for n in range(6)))
    assert real(shardctl.Loader(tmp_path, shuffle=False, stages=[Filter("txt", lambda text, _: text is None)])) == [
        2,
        3,
        4,
    ]
    assert [batch["txt"] for batch in shardctl.Loader(tmp_path, 2, shuffle=False)] == [
        ["a", "a"],
        [None, None],
        [None, "a"],
    ]


def test_advice_is_in_pythons_words(tmp_path):
    from PIL import Image

    write(tmp_path, ({"png": Image.new("RGB", (side, side))} for side in (8, 8, 9)))
    with pytest.raises(shardctl.Error, match=r"crop|resize") as caught:
        list(shardctl.Loader(tmp_path, image="decode"))
    assert "skip" not in str(caught.value) and "--" not in str(caught.value)
