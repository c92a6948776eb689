"""FLAC files of 5 to 15 seconds become padded batches of Whisper's features at 16 kHz."""

import functools
import io
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile
import torch
from job import Job, Sample, data_loader, sizes

import shardctl

BATCH, RATE, BINS = 32, 16000, 80


def voices(rate: int) -> Iterator[bytes]:
    """They shrink about as much as speech does."""
    rng = np.random.default_rng(0)
    for seconds in np.linspace(5, 15, 16):
        time = np.arange(int(seconds * rate)) / rate
        phase = 2 * np.pi * np.cumsum(rng.uniform(100, 220) + 30 * np.sin(3 * time)) / rate
        voice = sum(np.sin(k * phase) / k for k in range(1, 16)) + rng.normal(0, 0.03, len(time))
        soundfile.write(file := io.BytesIO(), 0.08 * voice * (1.1 + np.sin(17 * time)), rate, format="FLAC")
        yield file.getvalue()


def decoded(file: bytes) -> Any:
    return torch.from_numpy(soundfile.read(io.BytesIO(file), dtype="float32")[0])


class Flac16(Job):
    rate, steps, has_noise = 16000, f"mono,resample={RATE},log-mel={BINS}", False

    def prepare(self) -> None:
        files = list(voices(self.rate))
        for name, copies in ("speech", 128), ("noise", 1):
            with shardctl.Writer(self.folder / name, shard_samples=64) as writer:
                for number, file in enumerate(files * copies):
                    writer.write({"__key__": str(number), "flac": file})

    def shardctl(self, _: int) -> Iterator[int]:
        noise = self.folder / "noise" if self.has_noise else None
        loader = shardctl.Loader(self.folder / "speech", BATCH, audio=self.steps, noise=noise)
        return sizes(loader, lambda batch: len(batch["audio"]))

    def torchaudio(self, workers: int) -> Iterator[int]:
        from torchaudio import functional, transforms

        resample = transforms.Resample(self.rate, RATE)
        mel = transforms.MelSpectrogram(RATE, n_fft=400, hop_length=160, n_mels=BINS, norm="slaney", mel_scale="slaney")
        mask = transforms.SpecAugment(2, 100, 2, 27, zero_masking=True)
        noises = [decoded(file).repeat(4) for file in voices(RATE) if self.has_noise]

        def features(sample: Sample) -> Any:
            sound = resample(decoded(sample["flac"]))
            if noises:
                noise = random.choice(noises)[random.randrange(RATE) :][: len(sound)]
                sound = functional.add_noise(sound, noise, torch.tensor(random.uniform(5, 20)))
            logs = mel(sound)[:, :-1].clamp(min=1e-10).log10()
            scaled = (logs.maximum(logs.max() - 8) + 4) / 4
            return (mask(scaled) if noises else scaled).T

        pad = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        return sizes(data_loader(self.folder / "speech", BATCH, workers, features, pad, shuffle=0), len)


class Flac48(Flac16):
    rate = 48000


class Augmented(Flac16):
    """The peer holds its noises decoded in memory."""

    steps, has_noise = f"mono,resample={RATE},add-noise=5..20,log-mel={BINS},spec-augment", True
