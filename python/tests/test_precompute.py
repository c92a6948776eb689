import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
import torch
import transformers
from conftest import flat, on_ranks, torchrun, write
from PIL import Image
from torchvision import transforms as T

import shardctl
from shardctl._fingerprint import fingerprint

ROWS = 3000  # which make two pieces


def samples_of(source, **settings):
    return list(shardctl.Dataset(source, shuffle=False, decode=True, **settings))


def stored(dest):
    return {path.name: path.read_bytes() for path in Path(dest).glob("*.tar")}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("sources"), [{"n": n} for n in range(ROWS)]
    (root / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for part in range(3):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows[part::3]), root / f"rows-{part}.parquet")
    (root / "folder").mkdir()
    for row in rows:
        (root / f"folder/{row['n']:04d}.json").write_text(json.dumps(row))
    for name in "shards", "tars":
        write(root / name, ({"json": row} for row in rows))
    subprocess.run(["rm", "-r", root / "tars/.shardctl"], check=True)
    return {name: root / name for name in ("rows.jsonl", "rows-*.parquet", "folder", "shards", "tars")}


each_source = pytest.mark.parametrize("kind", ["rows.jsonl", "rows-*.parquet", "folder", "shards", "tars"])


@each_source
def test_results_join_to_their_source_whatever_the_workers(sources, tmp_path, kind):
    def score(sample):
        return {"twice.npy": np.int32(2 * sample["json"]["n"]), "noise.json": random.random()}

    for workers in 1, 3:
        shardctl.precompute(sources[kind], tmp_path / str(workers), score, workers=workers)
    assert stored(tmp_path / "1") == stored(tmp_path / "3")
    assert len({sample["noise.json"] for sample in samples_of(tmp_path / "1")}) == ROWS
    subprocess.run([sys.executable, "-m", "shardctl", "pack", sources[kind], tmp_path / "packed"], check=True)
    joined = samples_of(tmp_path / "packed", join=tmp_path / "1", where="twice.npy < 200 and noise.json < 1")
    assert sorted((sample["json"]["n"], sample["twice.npy"]) for sample in joined) == [(n, 2 * n) for n in range(100)]


def check_squares(dest):
    samples = samples_of(dest)
    assert sorted(sample["json"]["n"] for sample in samples) == flat([n] * (n % 3) for n in range(ROWS))
    assert len({sample["__key__"] for sample in samples}) == len(samples)
    return samples


@pytest.mark.parametrize("kind", ["rows.jsonl", "folder", "shards"])
def test_a_killed_job_goes_on_from_its_shards(sources, tmp_path, kind):
    command = [sys.executable, Path(__file__).parent / "jobs/precompute_job.py", tmp_path, sources[kind]]
    assert subprocess.run(command, env={**os.environ, "DIE_AT": "2900"}).returncode == -signal.SIGKILL
    with pytest.raises(shardctl.Error, match="unfinished"):
        shardctl.Loader(tmp_path / "out")
    with pytest.raises(shardctl.Error, match="unfinished work of another source, function or settings"):
        shardctl.precompute(sources[kind], tmp_path / "out", dict)
    calls = []
    for _ in range(2):
        (tmp_path / "calls").write_text("")
        subprocess.run(command, check=True)
        calls.append(len((tmp_path / "calls").read_text().split()))
    assert 0 < calls[0] < ROWS and calls[1] == 0
    check_squares(tmp_path / "out")


@pytest.mark.parametrize("kind", ["rows.jsonl", "rows-*.parquet", "shards"])
def test_ranks_take_a_share_each_and_return_once_it_is_published(sources, tmp_path, kind):
    assert on_ranks(2, "precompute_job.py", tmp_path, sources[kind], launcher=torchrun(2))["published"] == [ROWS] * 2
    assert {sample["json"]["rank"] for sample in check_squares(tmp_path / "out")} == {"0", "1"}
    assert len((tmp_path / "calls").read_text().split()) == ROWS


def test_the_last_of_separate_calls_publishes(counting, bucket):
    for rank in 2, 0, 1:
        with pytest.raises(shardctl.Error):
            shardctl.Loader(f"{bucket}/shares")
        shardctl.precompute(counting, f"{bucket}/shares", lambda _: {}, keep="*", rank=rank, world_size=3)
    assert sorted(sample["cls"] for sample in samples_of(f"{bucket}/shares")) == list(range(63))


def test_a_failure_keeps_what_was_finished(sources, tmp_path):
    def copy(batch):
        if (tmp_path / "broken").exists() and {"n": 2500} in batch["json"]:
            raise KeyboardInterrupt
        (tmp_path / f"seen-{batch['json'][0]['n']}").touch(exist_ok=batch["json"][0]["n"] > 2300)
        return {"json": batch["json"]}

    (tmp_path / "broken").touch()
    with pytest.raises(KeyboardInterrupt):
        shardctl.precompute(sources["rows.jsonl"], tmp_path / "out", copy, batch_size=32, shard_samples=100)
    (tmp_path / "broken").unlink()
    shardctl.precompute(sources["rows.jsonl"], tmp_path / "out", copy, batch_size=32, shard_samples=100)
    assert [sample["json"]["n"] for sample in samples_of(tmp_path / "out")] == list(range(ROWS))
    assert len(stored(tmp_path / "out")) == 30


def test_another_source_or_function_is_refused(tmp_path):
    def scaling(factor, model):
        return lambda sample: {"x.npy": model(torch.tensor([float(factor * sample["json"]["n"])]))}

    source, dest, model = tmp_path / "rows.jsonl", tmp_path / "out", torch.nn.Linear(1, 1)
    source.write_text('{"n": 1}\n')
    for _ in range(2):
        shardctl.precompute(source, dest, scaling(2, model))
    refusal = pytest.raises(shardctl.Error, match=r"another source, function or settings.*pass overwrite")
    for other in scaling(3, model), scaling(2, torch.nn.Linear(1, 1)):
        with refusal as caught:
            shardctl.precompute(source, dest, other)
    shardctl.precompute(source, dest, dict, version=str(caught.value).split('"')[1])
    source.write_text('{"n": 2}\n{"n": 3}\n')
    with refusal:
        shardctl.precompute(source, dest, scaling(2, model))
    shardctl.precompute(source, dest, scaling(2, model), overwrite=True)
    assert len(samples_of(dest)) == 2


def test_batches_in_buckets_keep_fields_and_classes(tmp_path):
    for number in range(20):
        folder = tmp_path / "photos" / ("tall" if number % 2 else "wide")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 128) if number % 2 else (128, 32), (number,) * 3).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(str(number))

    def encode(batch):
        return {"latent.npy": batch["image"][:, :1, ::8, ::8].to(torch.bfloat16)}

    settings = {"image": "bucket=64:step=32", "keep": ["txt", "cls"], "classes": True}
    shardctl.precompute(tmp_path / "photos", tmp_path / "latents", encode, batch_size=5, **settings)
    assert shardctl.Loader(tmp_path / "latents").classes == ["tall", "wide"]
    samples = samples_of(tmp_path / "latents")
    assert sorted(int(sample["txt"]) for sample in samples) == list(range(20))
    for sample in samples:
        wanted = torch.full((1, 4, 16) if sample["cls"] else (1, 16, 4), int(sample["txt"]), dtype=torch.bfloat16)
        assert sample["latent.npy"].dtype == torch.bfloat16 and torch.equal(sample["latent.npy"], wanted)


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (lambda sample: 1 / 0, {}, '(?s)sample "0".*ZeroDivisionError'),
        (lambda sample: 3, {}, "must return a dict, None or a list"),
        (lambda sample: {"score": 0.5}, {}, "field score: a float does not go"),
        (lambda sample: None, {}, "no samples were written"),
        (lambda batch: {"txt": batch["txt"][1:]}, {"batch_size": 4}, "a row of 'txt' for each"),
        (dict, {"keep": ["text"]}, "'text', which no sample has"),
        (dict, {"tail": "drop"}, "takes no tail"),
        (dict, {"wokers": 2}, "wokers"),
    ],
)
def test_mistakes_are_named_and_publish_nothing(counting, tmp_path, function, settings, message):
    with pytest.raises((shardctl.Error, ValueError, TypeError), match=message):
        shardctl.precompute(counting, tmp_path, function, **settings)
    with pytest.raises(shardctl.Error):
        shardctl.Loader(tmp_path)


def test_samples_may_be_chosen_or_skipped(sources, tmp_path):
    def invert(sample):
        return None if sample["json"]["n"] == 7 else {"json": 1 / sample["json"]["n"]}

    for kind in "rows.jsonl", "shards":
        shardctl.precompute(sources[kind], tmp_path / kind, invert, where="json.n < 10", on_error="skip")
        assert [round(1 / sample["json"]) for sample in samples_of(tmp_path / kind)] == [1, 2, 3, 4, 5, 6, 8, 9]


def test_a_change_in_what_the_function_reaches_is_another_version(tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package/helpers.py").write_text("def clean(text): return text")
    monkeypatch.syspath_prepend(tmp_path)
    import my_package.helpers

    def version(max_rank=1, local_rank=0, middle=0):
        table = pandas.DataFrame({"n": [0] * 50 + [middle] + [0] * 50})
        where = f"cuda:{local_rank}"
        return fingerprint(lambda text: (my_package.helpers.clean(text), max_rank, local_rank, where, table))

    first = version()
    assert version(local_rank=3) == first
    assert first not in (version(max_rank=2), version(middle=1))
    monkeypatch.setattr(my_package.helpers, "clean", lambda text: text.upper())
    assert version() != first


def test_parquet_gives_members_of_json_and_columns_that_are_measured(tmp_path):
    source = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a", "bb"], "n": [1, 2]}), source)
    shardctl.precompute(source, tmp_path / "members", dict, fields=["json.text"], where="json.n > 1")
    assert [sample["json"] for sample in samples_of(tmp_path / "members")] == [{"text": "bb"}]
    shardctl.precompute(source, tmp_path / "measured", dict, where="json.bytes > 18")
    assert [sample["json"] for sample in samples_of(tmp_path / "measured")] == [{"text": "bb", "n": 2}]


def test_the_cure_for_shared_stems_is_a_setting_here_too(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "1.jpg", "1.png", "2.jpg":
        Image.new("RGB", (8, 8)).save(tmp_path / "in" / name)
    with pytest.raises(shardctl.Error, match="separate_pictures"):
        shardctl.precompute(tmp_path / "in", tmp_path / "out", dict)
    shardctl.precompute(tmp_path / "in", tmp_path / "out", dict, separate_pictures=True)
    assert len(samples_of(tmp_path / "out")) == 3


@pytest.mark.parametrize("image", ["resize=8x8,normalize", "resize=8,pad=largest", "from=*,resize=8x8"])
def test_a_kept_picture_is_its_file_although_it_was_decoded(tmp_path, pictures, image):
    shardctl.precompute(pictures, tmp_path / "out", lambda _: {}, image=image, keep="*")
    assert samples_of(tmp_path / "out") == samples_of(pictures)


def test_a_changed_join_is_refused_and_so_is_a_field_that_cannot_be_kept(tmp_path, counting):
    def run(caption, **settings):
        with shardctl.Writer(tmp_path / "captions", overwrite=True) as writer:
            for sample in samples_of(counting):
                writer.write({"__key__": sample["__key__"], "txt": caption})
        shardctl.precompute(counting, tmp_path / "out", dict, join=tmp_path / "captions", **settings)

    with pytest.raises(ValueError, match="'cls', which fields leaves out"):
        run("old", fields=["txt"], keep=["cls"])
    with pytest.raises(ValueError, match="'text', which no sample has"):
        shardctl.precompute(counting, tmp_path / "typo", dict, keep=["text"], rank=0, world_size=2)
    run("old")
    run("old")
    with pytest.raises(shardctl.Error, match="another source"):
        run("new")


def test_settings_that_a_repr_leaves_out_make_another_version():
    class Scaling(torch.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

    class Settings(dict):
        pass

    class Slotted:
        __slots__ = ("factor",)

        def __init__(self, factor):
            self.factor = factor

    def tokenizer(number):
        words = tokenizers.models.WordLevel({"?": 0, "cat": number, "dog": 3 - number}, unk_token="?")
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))

    makers = [Scaling, Slotted, tokenizer, lambda n: Settings(factor=n), lambda n: {"a": n}.get]
    for make in *makers, lambda n: T.Compose([T.Lambda(lambda x: n * x)]), lambda n: T.RandomCrop(8, fill=n):
        assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))
