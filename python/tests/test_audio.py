import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import shardctl

EXAMPLE = Path(__file__).parents[2] / "examples" / "speech"
SHARDCTL = [sys.executable, "-m", "shardctl"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    subprocess.check_call([sys.executable, EXAMPLE / "prepare.py", folder])
    for split in "train", "test":
        labels = ["--labels", f"{split}.json", "--caption-column", "text"]
        subprocess.check_call([*SHARDCTL, "pack", split, f"shards/{split}", *labels], cwd=folder)
    return folder


def rows_of(corpus):
    rows = map(json.loads, (corpus / "test.json").read_text().splitlines())
    return {Path(row["audio_filepath"]).stem: row for row in rows}


def test_the_example_learns_to_transcribe(corpus):
    output = subprocess.check_output([sys.executable, EXAMPLE / "train.py", corpus / "shards"], text=True)
    right, total = map(int, re.findall(r"\d+", output))
    assert total == 32 and right >= 28


def test_a_filter_and_a_budget_go_by_the_files_own_lengths(corpus):
    rows, seen = rows_of(corpus), []
    settings = {"audio": "decode", "where": "seconds > 0.5", "batch_budget": {"seconds": 4}}
    with shardctl.Loader(corpus / "shards/test", **settings) as loader:
        for batch in loader:
            assert batch["audio"].numel() <= 4 * 22050 and set(batch["audio.rate"].tolist()) == {22050}
            for key, sound, length in zip(batch["__key__"], batch["audio"], batch["audio.lengths"], strict=True):
                want = soundfile.read(rows[key]["audio_filepath"], dtype="float32", always_2d=True)[0]
                assert np.array_equal(sound[:length], want) and not sound[length:].any()
                seen.append(key)
    assert sorted(seen) == sorted(key for key, row in rows.items() if row["duration"] > 0.5) != sorted(rows)


def test_nemos_tars_get_the_texts_of_their_manifest(corpus, tmp_path):
    rows = list(rows_of(corpus).values())
    with open(tmp_path / "manifest.json", "w") as manifest:
        for shard in range(2):
            with tarfile.open(tmp_path / f"audio_{shard}.tar", "w") as tar:
                for number in range(shard, len(rows), 2):
                    tar.add(rows[number]["audio_filepath"], name := f"_data_{number}.flac")
                    print(json.dumps({**rows[number], "audio_filepath": name, "shard_id": shard}), file=manifest)
    labels = ["--labels", "manifest.json", "--caption-column", "text"]
    subprocess.check_call([*SHARDCTL, "pack", "audio_{0..1}.tar", "out", *labels], cwd=tmp_path)
    with shardctl.Loader(tmp_path / "out", 32, audio="decode") as loader:
        (batch,) = loader
        got = dict(zip(batch["__key__"], zip(batch["txt"], batch["audio.lengths"].tolist(), strict=True), strict=True))
    assert got == {f"_data_{n}": (row["text"], round(row["duration"] * 22050)) for n, row in enumerate(rows)}
