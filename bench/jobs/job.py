"""What all jobs share. A job's method takes a number of workers, and yields the size of each batch without end."""

import itertools
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import webdataset

Sample = dict[str, Any]


@dataclass
class Job:
    folder: Path
    photos: Path  # shards with jpg and cls
    warms_up = True  # or else the clock starts at the first count, and stops at the last

    def prepare(self) -> None:
        """Writes the job's data to its folder."""


def sizes(loader: Iterable[Any], size: Callable[[Any], int]) -> Iterator[int]:
    return map(size, itertools.chain.from_iterable(itertools.repeat(loader)))


def data_loader(
    shards: Path, batch: int, workers: int, function: Callable[[Sample], Any], collate: Any = None, shuffle: int = 1000
) -> Iterable[Any]:
    paths = sorted(map(str, shards.glob("*.tar")))
    samples = webdataset.WebDataset(paths, shardshuffle=len(paths)).repeat().shuffle(shuffle).map(function)
    return torch.utils.data.DataLoader(samples, batch, num_workers=workers, collate_fn=collate)


def texts(characters: int) -> Iterator[str]:
    """Go's source is real text that every machine which runs this has."""
    root = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
    for path in sorted(Path(root, "src").glob("**/*.go")):
        text = path.read_text(errors="replace") if path.is_file() else ""
        yield from (text[start : start + characters] for start in range(0, len(text), characters))
