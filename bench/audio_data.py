"""Usage: audio_data.py DIR RATE. Writes 16 FLAC files of 5 to 15 seconds, which shrink about as much as speech does."""

import sys

import numpy as np
import soundfile

folder, rate = sys.argv[1], int(sys.argv[2])
rng = np.random.default_rng(0)
for number, seconds in enumerate(np.linspace(5, 15, 16)):
    time = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 220) + 30 * np.sin(3 * time)) / rate
    voice = sum(np.sin(k * phase) / k for k in range(1, 16)) + rng.normal(0, 0.03, len(time))
    soundfile.write(f"{folder}/{number}.flac", 0.08 * voice * (1.1 + np.sin(17 * time)), rate)
