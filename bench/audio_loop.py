"""Turns FLAC files of one rate into padded batches of Whisper's features at 16 kHz, with one loader.

Usage: audio_loop.py shardctl|torchaudio SRC WORKERS SECONDS
"""

import functools
import io
import sys
from typing import Any

import timed_loop
import torch

BATCH, RATE, BINS = 32, 16000, 80


@functools.cache
def transform_for(rate: int) -> Any:
    """Builds the filters once in each worker."""
    from torchaudio import transforms

    mel = transforms.MelSpectrogram(RATE, n_fft=400, hop_length=160, n_mels=BINS, norm="slaney", mel_scale="slaney")
    return torch.nn.Sequential(transforms.Resample(rate, RATE), mel)


def with_torchaudio(sample: timed_loop.Sample) -> timed_loop.Sample:
    import soundfile

    sound, rate = soundfile.read(io.BytesIO(sample["flac"]), dtype="float32")
    logs = transform_for(rate)(torch.from_numpy(sound))[:, :-1].clamp(min=1e-10).log10()
    return {"audio": ((logs.maximum(logs.max() - 8) + 4) / 4).T}


def pad(samples: list[timed_loop.Sample]) -> timed_loop.Sample:
    features = [sample["audio"] for sample in samples]
    lengths = torch.tensor([len(each) for each in features])
    return {"audio": torch.nn.utils.rnn.pad_sequence(features, batch_first=True), "audio.lengths": lengths}


def main(name: str, source: str, workers: str, limit: str) -> None:
    if name == "shardctl":
        batches = timed_loop.with_shardctl(source, BATCH, audio=f"mono,resample={RATE},log-mel={BINS}")
    else:
        batches = timed_loop.with_webdataset(source, BATCH, int(workers), with_torchaudio, pad)
    timed_loop.report(batches, "audio", int(workers), float(limit))


if __name__ == "__main__":
    main(*sys.argv[1:])
