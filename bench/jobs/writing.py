"""Making shards, beside webdataset's ShardWriter."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator

import pyarrow.parquet
import webdataset
from job import Job, Sample, texts

import shardctl


class SmallSamples(Job):
    warms_up, count, size = False, 100_000, 200

    def samples(self) -> Iterable[Sample]:
        content = os.urandom(self.size)
        return ({"__key__": f"{n:09}", "bin": content, "cls": n % 1000, "json": {"n": n}} for n in range(self.count))

    def shardctl(self, _: int) -> Iterator[int]:
        yield 0
        with shardctl.Writer(tempfile.mkdtemp(dir=self.folder), no_fsync=True) as writer:  # as the peer does none
            for sample in self.samples():
                writer.write(sample)
        yield self.count

    def webdataset(self, _: int) -> Iterator[int]:
        yield 0
        with webdataset.ShardWriter(f"{tempfile.mkdtemp(dir=self.folder)}/%06d.tar", verbose=0) as writer:
            for sample in self.samples():
                writer.write(sample)
        yield self.count


class LargeSamples(SmallSamples):
    count, size = 8000, 110_000


class ParquetText(SmallSamples):
    name = "rows.parquet"

    def rows(self) -> list[Sample]:
        documents = itertools.islice(itertools.cycle(texts(3000)), self.count)
        return [{"text": f"{n} {text}", "id": f"id{n}", "score": n / 7} for n, text in enumerate(documents)]

    def prepare(self) -> None:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(self.rows()), self.folder / self.name)

    def samples(self) -> Iterable[Sample]:
        batches = pyarrow.parquet.ParquetFile(self.folder / self.name).iter_batches(1024)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        return ({"__key__": f"{n:09}", "json": row} for n, row in enumerate(rows))

    def shardctl(self, _: int) -> Iterator[int]:
        command = [sys.executable, "-m", "shardctl", "pack", str(self.folder / self.name), "--no-fsync"]
        yield 0
        subprocess.run([*command, tempfile.mkdtemp(dir=self.folder)], check=True, capture_output=True)
        yield self.count


class JsonLines(ParquetText):
    name = "rows.jsonl"

    def prepare(self) -> None:
        (self.folder / self.name).write_text("".join(json.dumps(row) + "\n" for row in self.rows()))

    def samples(self) -> Iterable[Sample]:
        with open(self.folder / self.name, "rb") as lines:
            yield from ({"__key__": f"{n:09}", "json": json.loads(line)} for n, line in enumerate(lines))
