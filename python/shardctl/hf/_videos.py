"""Videos for Qwen's models. PyAV decodes them in the worker processes, and the user's processor does the rest."""

import importlib
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _pictures

_VIDEO_FIELD = re.compile(r"(?:.*\.)?(?:mp4|m4v|mov|mkv|webm|avi|m2ts|video)")
KEYS = ("pixel_values_videos", "video_grid_thw", "second_per_grid_ts")
COUNTS = "video.counts"


def video_fields(names: Iterable[str]) -> list[str]:
    return _pictures.in_order(filter(_VIDEO_FIELD.fullmatch, names))


def with_videos_named(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A ts or mts may as well be TypeScript or a time, and a Loader sees only names: MPEG-TS gets the ending .video."""

    def is_stream(name: str, data: Any) -> bool:
        if name.rpartition(".")[2] not in ("ts", "mts") or not isinstance(data, bytes):
            return False
        return b"GGG" in (data[: 3 * 188 : 188], data[4 : 3 * 192 : 192])  # the sync bytes of packets of either size

    return {f"{name}.video" if is_stream(name, data) else name: data for name, data in fields.items()}


def _frames(processor: Any, data: bytes, is_blank: bool) -> tuple[Any, Any]:
    """The frames that the processor chooses, upright, and its VideoMetadata. Blank ones are not decoded."""
    av, describe = importlib.import_module("av"), importlib.import_module("transformers.video_utils").VideoMetadata
    options = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": ""}  # so no playlist opens a file
    with av.open(io.BytesIO(data), container_options=options) as file:
        stream = file.streams.video[0]
        count = sum(packet.size > 0 and not packet.is_discard for packet in file.demux(stream))
        rate = float(stream.average_rate or stream.guessed_rate)
    metadata = describe(total_num_frames=count, fps=rate, duration=count / rate)
    try:
        numbers = processor.sample_frames(metadata=metadata) if processor.do_sample_frames else range(count)
    except ZeroDivisionError:  # Qwen2-VL's rounds down to whole pairs of frames
        raise ValueError(f"the processor needs more frames than the video's {count}: store it as a picture") from None
    metadata.frames_indices = numbers = [int(number) for number in numbers]
    with av.open(io.BytesIO(data), container_options=options) as file:
        frames, wanted = {}, {0} if is_blank else set(numbers)
        for number, frame in zip(range(max(wanted) + 1), file.decode(video=0), strict=False):
            if number in wanted:
                frames[number] = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    if len(frames) < len(wanted):
        raise ValueError("the video has fewer frames than its container lists")
    return np.stack([frames[0 if is_blank else number] for number in numbers]), metadata


def process(processor: Any, videos: Mapping[str, bytes], is_blank: bool = False) -> Any:
    """What the processor makes of each video's placeholder with the tokens around it, and of its frames."""
    decoded = []
    for name, data in videos.items():
        try:
            decoded.append(_frames(processor.video_processor, data, is_blank))
        except (ValueError, OSError, IndexError) as error:
            raise ValueError(f"field {name}: {error}") from error
    return _run(processor, *zip(*decoded, strict=True))


def blank(processor: Any) -> Any:
    describe = importlib.import_module("transformers.video_utils").VideoMetadata
    return _run(processor, [np.zeros((2, 64, 64, 3), np.uint8)], [describe(2, fps=2, frames_indices=[0, 1])])


def _run(processor: Any, frames: Any, metadata: Any) -> Any:
    text = f"<|vision_start|>{processor.video_token}<|vision_end|>" * len(frames)
    settings = {"do_sample_frames": False, "add_special_tokens": False, "return_tensors": "np"}
    return processor(text=[text], videos=list(frames), video_metadata=list(metadata), **settings)
