"""Writes a small corpus as NeMo keeps one: FLAC files, and a manifest with a line of JSON for each.

Usage: python prepare.py DIR. It needs soundfile (pip install soundfile). Each "letter" is a hum of its own pitch.
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile

PITCHES = {"a": 300, "b": 500, "c": 800, "d": 1300}
RATE = 22050


def speak(text: str, rng: np.random.Generator) -> np.ndarray:
    parts = [np.zeros(RATE // 20)]
    for letter in text:
        time = np.arange(int(RATE * rng.uniform(0.08, 0.16))) / RATE
        parts += [np.sin(2 * np.pi * PITCHES[letter] * time) * np.hanning(len(time)), np.zeros(RATE // 20)]
    sound = np.concatenate(parts) * rng.uniform(0.2, 0.6)
    return sound + rng.normal(0, 0.005, len(sound))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for split, count in ("train", 256), ("test", 32):
        folder = Path(sys.argv[1], split).absolute()
        folder.mkdir(parents=True)
        with open(f"{folder}.json", "w") as manifest:
            for number in range(count):
                text = "".join(rng.choice(list(PITCHES), rng.integers(1, 9)))
                sound, path = speak(text, rng), str(folder / f"{number}.flac")
                soundfile.write(path, sound, RATE)
                print(json.dumps({"audio_filepath": path, "duration": len(sound) / RATE, "text": text}), file=manifest)
