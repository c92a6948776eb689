"""Writes sound files to DIR/files, and to DIR/want what soundfile, soxr and Kaldi make of them.

With --whisper it rewrites the folder whisper beside it, which takes the package openai-whisper.
"""

import sys
from pathlib import Path

import kaldi_native_fbank as kaldi
import numpy as np
import soundfile
import soxr


def voice(seconds, rate, channels=1):
    """A rising buzz with noise, which swells and fades, and holds a gap of digital silence."""
    time = np.arange(int(seconds * rate))[:, None] / rate
    phase = 2 * np.pi * (110 * time + 25 * time**2) * (1 + np.arange(channels) / 3)
    buzz = sum(np.sin(k * phase) / k for k in range(1, 12)) * 0.2 * (1.1 + np.sin(9 * time))
    sound = buzz + np.random.default_rng(rate).normal(0, 0.01, buzz.shape)
    sound[len(sound) // 3 :][: rate // 15] = 0
    return sound.astype(np.float32)


def fbank(sound, rate, bins, scale):
    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = 0, rate, bins
    features = kaldi.OnlineFbank(options)
    features.accept_waveform(rate, (sound[:, 0] * scale).tolist())
    features.input_finished()
    return np.stack([features.get_frame(i) for i in range(features.num_frames_ready)])


def write_whisper(folder):
    from whisper.audio import log_mel_spectrogram

    soundfile.write(folder / "voice.flac", voice(0.537, 16000), 16000)
    for bins in 80, 128:
        features = log_mel_spectrogram(soundfile.read(folder / "voice.flac", dtype="float32")[0], bins)
        features.numpy().T.astype("<f4").tofile(folder / f"log-mel-{bins}.f32")


def write_cases(folder):
    def case(name, rate, channels, **how):
        path = folder / "files" / name
        soundfile.write(path, voice(3.01, rate, channels), rate, **how)
        sound = soundfile.read(path, dtype="float32", always_2d=True)[0]
        want(name, "decode", sound)
        return sound

    def want(name, steps, values):
        values.astype("<f4").tofile(folder / "want" / f"{name} {steps}")

    (folder / "files").mkdir()
    (folder / "want").mkdir()
    for subtype in ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM"]:
        case(f"{subtype.lower()}.wav", 8000, 2, subtype=subtype)
    case("extensible.wav", 8000, 6, format="WAVEX")
    case("rf64.wav", 8000, 1, format="RF64")
    case("deep.flac", 48000, 1, subtype="PCM_24")
    case("surround.flac", 8000, 6, subtype="PCM_S8")
    case("music.mp3", 44100, 2)
    case("thin.mp3", 16000, 1, bitrate_mode="CONSTANT", compression_level=0.9)
    case("vorbis.ogg", 22050, 2)
    case("opus.opus", 48000, 1, format="OGG", subtype="OPUS")

    music = case("music.flac", 44100, 2)
    want("music.flac", "mono", music.mean(axis=1))
    want("music.flac", "resample=48000", soxr.resample(music, 44100, 48000))
    want("music.flac", "resample=16000,mono", soxr.resample(music.mean(axis=1), 44100, 16000))
    want("music.flac", "mono,fbank=64", fbank(music.mean(axis=1, keepdims=True), 44100, 64, 32768))
    speech = case("speech.flac", 16000, 1)
    want("speech.flac", "speed=0.9", soxr.resample(speech, 14400, 16000))
    want("speech.flac", "resample=8000,speed=1.1,crop=1s", soxr.resample(soxr.resample(speech, 2, 1), 11, 10)[:8000])
    want("speech.flac", "crop=1.5s,pad=2s", np.pad(speech[:24000], ((0, 8000), (0, 0))))
    want("speech.flac", "fbank=80", fbank(speech, 16000, 80, 32768))
    want("speech.flac", "fbank=80:scale=1", fbank(speech, 16000, 80, 1))
    want("phone.wav", "fbank=23", fbank(case("phone.wav", 8000, 1), 8000, 23, 32768))


if sys.argv[1] == "--whisper":
    write_whisper(Path(__file__).parent / "whisper")
else:
    write_cases(Path(sys.argv[1]))
