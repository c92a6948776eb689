"""Tokenizing text once, and packing tokens into rows."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow.parquet
import tokenizers
import torch
import transformers
from job import Job, sizes, texts

import shardctl

DOCUMENTS, FILES, ROWS, ROW_TOKENS = 8000, 4, 8, 4096


class Tokenizing(Job):
    warms_up = False

    def prepare(self) -> None:
        documents = list(itertools.islice(texts(4096), DOCUMENTS))
        for part in range(FILES):
            table = pyarrow.table({"text": documents[part::FILES]})
            pyarrow.parquet.write_table(table, self.folder / f"{part}.parquet", row_group_size=1000)
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.train_from_iterator(documents[::4], tokenizers.trainers.BpeTrainer(vocab_size=32_000))
        wrapper: Any = transformers.TokenizersBackend
        wrapper(tokenizer_object=tokenizer, eos_token="<eos>").save_pretrained(self.folder)

    def tokenizer(self) -> Any:
        return transformers.TokenizersBackend.from_pretrained(self.folder)

    def shardctl(self, _: int) -> Iterator[int]:
        tokenize = shardctl.hf.Tokenize(self.tokenizer())
        yield 0
        shardctl.precompute(self.folder / "*.parquet", tempfile.mkdtemp(dir=self.folder), tokenize, progress=False)
        yield DOCUMENTS

    def datasets(self, workers: int) -> Iterator[int]:
        tokenizer = self.tokenizer()
        yield 0
        files = sorted(map(str, self.folder.glob("*.parquet")))
        rows = datasets.Dataset.from_parquet(files, cache_dir=tempfile.mkdtemp(dir=self.folder))
        settings = {"batched": True, "num_proc": workers or None, "remove_columns": ["text"]}
        yield len(rows.map(lambda batch: tokenizer(batch["text"], return_attention_mask=False), **settings))

    def the_tokenizer_alone(self, _: int) -> Iterator[int]:
        """Takes texts from memory, on all cores, and keeps nothing."""
        tokenizer = self.tokenizer().backend_tokenizer
        documents = pyarrow.parquet.read_table(sorted(self.folder.glob("*.parquet")))["text"].to_pylist()
        yield 0
        parts = (documents[start : start + 1000] for start in range(0, len(documents), 1000))
        yield sum(len([each.ids for each in tokenizer.encode_batch_fast(part)]) for part in parts)


def documents_of(part: int) -> Iterator[dict[str, Any]]:
    """Their lengths are like those of web pages, up to a row."""
    rng = np.random.default_rng(part)
    for length in np.clip(rng.lognormal(np.log(500), 1.2, 100_000 // FILES), 2, ROW_TOKENS).astype(int):
        yield {"input_ids": rng.integers(1, 32_000, length, np.int32)}


def tokens_in(batch: Any) -> int:
    return int(np.prod(batch["input_ids"].shape))


class Packing(Job):
    def prepare(self) -> None:
        import litdata
        import trl

        with shardctl.Writer(self.folder / "shards") as writer:
            for document in itertools.chain.from_iterable(map(documents_of, range(FILES))):
                writer.write({"input_ids.npy": document["input_ids"]})
        for name in "DATA_OPTIMIZER_CACHE_FOLDER", "DATA_OPTIMIZER_DATA_CACHE_FOLDER":
            os.environ[name] = str(self.folder / name)
        litdata.optimize(documents_of, [*range(FILES)], str(self.folder / "litdata"), chunk_bytes="16MB", num_workers=1)
        rows = [datasets.Dataset.from_list(list(documents_of(part))) for part in range(FILES)]
        packed = trl.data_utils.pack_dataset(datasets.concatenate_datasets(rows), ROW_TOKENS)
        packed.save_to_disk(self.folder / "trl")

    def shardctl(self, _: int) -> Iterator[int]:
        return sizes(shardctl.hf.Loader(self.folder / "shards", ROWS, pack=ROW_TOKENS), tokens_in)

    def litdata(self, workers: int, runner: str = "process") -> Iterator[int]:
        from litdata import StreamingDataset
        from litdata.pipeline import Pipeline

        rows = Pipeline.from_dataset(StreamingDataset(str(self.folder / "litdata"))).pack(ROW_TOKENS).batch(ROWS)
        return sizes(rows.with_runtime(runner=runner if workers else "inline", num_workers=workers or 1), tokens_in)

    def litdatas_threads(self, workers: int) -> Iterator[int]:
        return self.litdata(workers, "thread")

    def zephon(self, workers: int) -> Iterator[int]:
        import zephon

        source = [zephon.Dataset.from_path("all", str(self.folder / "litdata"))]
        work = zephon.StaticMixtureWorkSource(source, {"all": 1}, exhausted_policy="repeat", stop_after_passes=None)
        rows = zephon.Pipeline(work).pack_flat(ROW_TOKENS, algorithm="wrap").batch(ROWS)
        rows = rows.options(max_workers=workers) if workers else rows
        return (tokens_in(batch.to_training(return_cu_seqlens=True)) for batch in rows)

    def trl(self, workers: int) -> Iterator[int]:
        """Its rows were packed beforehand, and are the same in every epoch."""
        from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

        rows: Any = datasets.load_from_disk(self.folder / "trl")
        collate = DataCollatorForLanguageModeling(0, padding_free=True)
        return sizes(torch.utils.data.DataLoader(rows, ROWS, True, num_workers=workers, collate_fn=collate), tokens_in)
