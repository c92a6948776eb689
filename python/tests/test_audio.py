import io
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import transformers
from conftest import write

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


def wav_of(values, rate=16000):
    soundfile.write(file := io.BytesIO(), values, rate, "FLOAT", format="WAV")
    return file.getvalue()


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    """Speech at 440 Hz, and noises of 1,000 Hz: one short and one long, at another rate."""
    folder = tmp_path_factory.mktemp("tones")

    def tone(hertz, seconds, rate):
        return {"wav": wav_of(0.2 * np.sin(2 * np.pi * hertz / rate * np.arange(int(seconds * rate))), rate)}

    noises = [tone(1000, 0.25, 16000), tone(1000, 31, 8000)]
    return write(folder / "speech", [tone(440, 1, 16000)] * 24), write(folder / "noise", noises)


def test_noise_lies_so_far_below_the_signal(tones):
    speech, noise = tones
    (clean,) = shardctl.Loader(speech, 24, audio="pad=2s")
    for cached in False, True:
        loader = shardctl.Loader(speech, 24, audio="add-noise=10..20:p=0.7,pad=2s", noise=noise, cache_decoded=cached)
        first, second = (batch["audio"][..., 0] - clean["audio"][..., 0] for batch in [*loader, *loader])
        added = first[first.any(1)]
        decibels = 10 * (clean["audio"][0].square().sum() / added.square().sum(1)).log10()
        assert 8 < len(added) < 23 and 9.99 < decibels.min() < 14 < 16 < decibels.max() < 20.01
        assert not added[:, 16000:].any() and not np.array_equal(first, second)
        assert set(np.abs(np.fft.rfft(added[:, :16000])).argmax(1)) == {1000}
    with pytest.raises(ValueError, match="add-noise and noise"):
        shardctl.Loader(speech, audio="add-noise=5")
    with pytest.raises(shardctl.Error, match=r"noise: sample .* no sound"):
        list(
            shardctl.Loader(speech, audio="add-noise=5", noise=write(noise.parent / "x", [{"cls": 1}]), on_error="skip")
        )


def test_spec_augment_zeroes_bands(tones):
    (plain,) = shardctl.Loader(tones[0], 24, audio="log-mel=80")
    loader = shardctl.Loader(tones[0], 24, audio="log-mel=80,spec-augment:time=30:masks=1", cache_decoded=True)
    first, second = (batch["audio"] for batch in [*loader, *loader])
    frames, bins = (first == 0).all(2), (first == 0).all(1)
    assert 20 < frames.sum(1).max() < 30 and 18 < bins.sum(1).max() < 27 and not np.array_equal(first, second)
    assert np.array_equal(first, plain["audio"] * ~(frames[:, :, None] | bins[:, None]))


def test_a_stage_on_the_waveform_comes_before_whispers_features(tones):
    extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
    (waves,) = shardctl.Loader(tones[0], 24, audio="decode")
    louder = shardctl.Map("waveform", "waveform", lambda samples, _: samples[:, 0].astype(float) * 3)
    after = shardctl.Map("audio", "shape", lambda features, _: features.shape)
    for gain, stages in (1, []), (3, [louder, after]):
        (batch,) = shardctl.Loader(tones[0], 24, audio=extractor, stages=stages, cache_decoded=True)
        theirs = extractor(gain * waves["audio"][..., 0].numpy(), sampling_rate=16000, return_tensors="pt")
        assert (batch["input_features"] - theirs["input_features"]).abs().max() < 1e-3 and "waveform" not in batch
    assert batch["shape"][0].tolist() == [200, 80]
    with pytest.raises(ValueError, match="must come after"):
        shardctl.Loader(tones[0], audio=extractor, stages=[after, louder])
