"""Parquet as `datasets` writes it, read where it lies: on a disk, or in a first epoch from the Hub's mock."""

import functools
import io
import itertools
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import datasets
import torch
from job import Job, Sample, sizes, texts
from PIL import Image

import shardctl

FILES = 8


class Text(Job):
    batch, hub_name = 256, ""

    def documents(self) -> Iterator[str]:
        """Go's comments are English."""
        comments = (re.findall(r"^\s*// (.*)", text, re.MULTILINE) for text in texts(3000))
        whole = "\n".join(" ".join(lines) for lines in comments if lines)
        return (whole[start : start + 3000] for start in range(0, len(whole), 3000))

    def rows(self) -> datasets.Dataset:
        rows = enumerate(itertools.islice(itertools.cycle(self.documents()), 400_000))
        return datasets.Dataset.from_list([{"text": f"{n} {text}", "id": f"id{n}", "score": n / 7} for n, text in rows])

    def prepare(self) -> None:
        rows = self.rows()
        for part in range(FILES):
            rows.shard(FILES, part).to_parquet(self.folder / f"tables/data/train-{part}.parquet")

    @property
    def source(self) -> str:
        return f"{self.hub_name or self.folder / 'tables'}/data"

    def work(self, row: Sample) -> Any:
        return row["text"]

    def counted(self, loader: Iterable[Any], size: Any = len) -> Iterator[int]:
        return map(size, loader) if self.hub_name else sizes(loader, size)

    def cache(self) -> str | None:
        return tempfile.mkdtemp(dir=self.folder) if self.hub_name else None

    def shardctl(self, _: int) -> Iterator[int]:
        yield 0
        loader = shardctl.Loader(self.source, self.batch, cache=self.cache())
        yield from self.counted(loader, lambda batch: len([self.work(row) for row in batch["json"]]))

    def datasets(self, workers: int) -> Iterator[int]:
        yield 0
        files = f"{self.source}/*.parquet"
        rows = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True, cache_dir=self.cache())
        shuffled = rows.decode(False).shuffle(seed=0)
        yield from self.counted(
            torch.utils.data.DataLoader(shuffled, self.batch, num_workers=workers, collate_fn=self.collate)
        )

    def collate(self, rows: list[Sample]) -> Any:
        return [self.work(row) for row in rows]

    def litdata(self, workers: int, backend: Any = "process") -> Iterator[int]:
        import litdata

        yield 0
        rows = litdata.StreamingDataset(
            self.source, self.cache(), litdata.streaming.item_loader.ParquetLoader(), shuffle=True
        )
        settings: dict[str, Any] = (
            {"multiprocessing_context": "spawn"} if workers and backend == "process" else {}
        )  # as it demands
        settings |= {"num_workers": workers, "backend": backend, "persistent_workers": bool(settings)}
        loader = litdata.StreamingDataLoader(rows, batch_size=self.batch, collate_fn=self.collate, **settings)
        yield from self.counted(loader)

    def litdatas_threads(self, workers: int) -> Iterator[int]:
        return self.litdata(workers, "thread")


class Code(Text):
    def documents(self) -> Iterator[str]:
        return texts(3000)


class Chinese(Text):
    def documents(self) -> Iterator[str]:
        """Each word becomes a character, of three bytes."""
        words = " ".join(super().documents()).split(" ")
        whole = "".join(chr(0x4E00 + zlib.crc32(w.encode()) % 5000) if w.isalpha() else w[-1:] for w in words)
        return (whole[start : start + 1200] for start in range(0, len(whole), 1200))


class Photos(Text):
    batch = 64

    @functools.cached_property
    def recipe(self) -> Any:
        import recipes

        return recipes.named("timm")

    def rows(self) -> datasets.Dataset:
        stored = itertools.islice(shardctl.Dataset(self.photos, repeats=2), 12_000)
        rows = [{"image": {"bytes": each["jpg"], "path": None}, "label": int(each["cls"]) % 100} for each in stored]
        features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(num_classes=100))
        return datasets.Dataset.from_list(rows, features)

    def prepare(self) -> None:
        super().prepare()
        shardctl.precompute(self.source, self.folder / "tables/tars", lambda _: {}, keep="*", progress=False)

    def collate(self, rows: list[Sample]) -> Any:
        pictures = (Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB") for row in rows)
        return torch.stack([self.recipe(picture) for picture in pictures])

    def shardctl(self, _: int, folder: str = "data") -> Iterator[int]:
        recipe = self.recipe
        yield 0
        loader = shardctl.Loader(
            self.source.removesuffix("data") + folder, self.batch, image=recipe, cache=self.cache()
        )
        yield from self.counted(loader, lambda batch: len(batch["image"]))

    def our_tars(self, workers: int) -> Iterator[int]:
        return self.shardctl(workers, "tars")

    def datasets(self, workers: int) -> Iterator[int]:
        return self.with_recipe(super().datasets(workers))

    def litdata(self, workers: int, backend: Any = "process") -> Iterator[int]:
        return self.with_recipe(super().litdata(workers, backend))

    def with_recipe(self, counts: Iterator[int]) -> Iterator[int]:
        """Imports timm before the clock starts."""
        assert self.recipe
        return counts


class TextFromHub(Text):
    hub_name, warms_up = "hf://datasets/bench/tables", False


class PhotosFromHub(Photos):
    hub_name, warms_up = TextFromHub.hub_name, False
