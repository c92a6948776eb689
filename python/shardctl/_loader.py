"""The loader that takes a DataLoader's place."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from . import _native, _options
from ._arrays import Arrays
from ._batch import Rows, Sample
from ._options import Location, Size

_NO_INDEX = "the shards have no index (run shardctl index)"
_ALWAYS_TOLERATED, _LEAST_JUDGED = 10, 1000  # as for the samples that Go finds bad


class Loader:
    """Yields one rank's batches, an epoch for each iteration. docs/python.md describes the settings.

    It runs on threads outside the GIL, and needs no worker processes. Use it from one thread at a time.
    """

    def __init__(
        self,
        source: Location | Sequence[Location],
        batch_size: int = 64,
        *,
        seed: int = 0,
        shuffle: bool = True,
        tail: Literal["keep", "drop", "pad"] = "keep",
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        window: int | None = None,
        redeal: bool = False,
        weights: Sequence[float] | None = None,
        keep_keys: Iterable[str] | None = None,
        drop_keys: Iterable[str] | None = None,
        split: Literal["train", "val"] | None = None,
        val_share: float = 0.1,
        split_seed: int = 0,
        fields: Sequence[str] | str | None = None,
        image: str | None = None,
        decode: bool = True,
        transform: Callable[[Sample], Sample] | None = None,
        arrays: Literal["torch", "numpy"] | None = None,
        device: object = "cpu",
        on_error: Literal["fail", "skip"] = "fail",
        max_bad_share: float = 0.1,
        cache: Location | Literal[False] | None = None,
        cache_size: Size | None = None,
        cache_shared: bool = False,
        memory: Size | None = None,
        workers: int | None = None,
        connections: int | None = None,
        epochs: int | None = None,
        epoch_steps: int | None = None,
        index: Location | None = None,
        endpoint: str | None = None,
        anonymous: bool = False,
    ) -> None:
        if on_error not in ("fail", "skip"):
            raise ValueError(f"on_error is {on_error!r}, and must be 'fail' or 'skip'")
        if min(batch_size, val_share, max_bad_share) <= 0:
            raise ValueError("batch_size, val_share and max_bad_share must be above 0")
        if isinstance(keep_keys, str) or isinstance(drop_keys, str):
            raise ValueError("keep_keys and drop_keys take lists of keys, and not one string")
        self.batch_size = batch_size
        self._arrays, self._decode, self._transform = Arrays(arrays), decode, transform
        self._threads = workers or min(os.cpu_count() or 1, 16)
        self._max_bad_share = max_bad_share if on_error == "skip" else None
        self._id = _native.new_id()
        self._close = weakref.finalize(self, _native.close, self._id)
        self._close.atexit = False  # the kernel frees all that it holds
        rank, world_size = _options.place_in_job(rank, world_size)
        sources = [source] if isinstance(source, str | os.PathLike) else source
        options = {
            "BatchSize": batch_size,
            "Seed": seed,
            "NoShuffle": not shuffle,
            "Tail": tail,
            "Rank": rank,
            "WorldSize": world_size,
            "Lanes": lanes,
            "Window": window,
            "Redeal": redeal,
            "Weights": None if weights is None else [float(weight) for weight in weights],
            "KeepKeys": None if keep_keys is None else list(keep_keys),
            "DropKeys": None if drop_keys is None else list(drop_keys),
            "Split": split,
            "ValShare": val_share,
            "SplitSeed": split_seed,
            "Fields": fields.split(",") if isinstance(fields, str) else fields,
            "Image": image,
            "Device": str(device),
            "SkipBad": on_error == "skip",
            "MaxBadShare": max_bad_share,
            "CacheDir": "off" if cache is False else cache and os.path.expanduser(cache),
            "CacheSize": _options.size_in_bytes(cache_size),
            "CacheShared": cache_shared,
            "Memory": _options.size_in_bytes(memory),
            "Workers": workers,
            "Connections": connections,
            "Epochs": epochs,
            "EpochSteps": epoch_steps,
            "IndexDir": index and os.fspath(index),
            "S3": _options.store(endpoint, anonymous),
        }
        opened = self._call("open", location="::".join(os.fspath(one) for one in sources), reader=options)
        self.classes: list[str] | None = opened["classes"]
        self.num_samples: int | None = opened["samples"] if opened["samples"] >= 0 else None
        self._steps: int = opened["steps"]

        # The position counts what the loop was given. Go's can be a batch further, after Ctrl-C or with a transform.
        self._position: dict[str, Any] = opened["position"]
        self._go_is_there = True
        self._iterating: int | None = None  # the epoch of an iteration that has begun and not ended
        self._only_the_end_is_left = False
        self._turn = 0  # of the one iteration that may go on
        self._skipped = self._seen = 0

    def _call(self, op: str, **request: Any) -> Any:
        if not self._close.alive:
            raise _native.Error("the loader is closed")
        return _native.call(op, self._id, **request)

    def close(self) -> None:
        """Stops the loader. Tensors that are still held stay valid."""
        self._close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Loader cannot be pickled or copied; save its state_dict(), or use shardctl.Dataset")

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        if self._steps < 0:
            raise TypeError(f"the length is unknown: {_NO_INDEX}")
        return self._steps

    @property
    def epoch(self) -> int:
        """The epoch that is being iterated, or else the one that the next iteration is of."""
        if self._iterating is not None:
            return self._iterating
        return int(self._position["epoch"]) - self._only_the_end_is_left

    @property
    def sampler(self) -> "Loader":
        """The loader itself, since Lightning and many training loops call sampler.set_epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A position that was loaded within that epoch is kept."""
        if epoch < 0:
            raise ValueError("the epoch cannot be negative")
        if self._iterating is not None or epoch != self.epoch:
            self._begin(epoch)

    def _begin(self, epoch: int) -> None:
        has_just_ended_the_last = self._position["epoch"] == epoch and self.epoch == epoch - 1
        if not (has_just_ended_the_last and self._go_is_there):  # moving would drop what is prefetched
            self._move(epoch=epoch)
        self._iterating, self._only_the_end_is_left, self._turn = None, False, self._turn + 1

    def _move(self, **to: Any) -> None:
        self._go_is_there = False
        self._position = self._call("move", **to)
        self._go_is_there = True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the loop was given. It is the same on every rank."""
        if self._position["state"] is None:
            raise _native.Error(f"a position can be saved only in an exact order: {_NO_INDEX}")
        return {**self._position["state"], "loop_is_open": self.epoch < self._position["epoch"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next iteration go on from a saved position, at any batch size and world size."""
        self._move(state=dict(state))
        # A state saved at an epoch's last batch must not run into the next epoch under the old one's number.
        self._iterating, self._only_the_end_is_left = None, bool(state.get("loop_is_open"))
        self._turn += 1

    def stats(self) -> dict[str, Any]:
        """Figures of the latest epoch so far, under the names that `shardctl read --json` prints."""
        go = self._call("stats")
        return {
            "epoch": go["Epoch"],
            "samples": go["Samples"] - self._skipped,
            "batches": go["Batches"],
            "seconds": go["Elapsed"] / 1e9,
            "first_batch_s": go["FirstBatch"] / 1e9,
            "wait_share": go["Waited"] / max(1, go["Elapsed"]),
            "network_bytes": go["NetworkBytes"],
            "skipped": go["Skipped"] + self._skipped,
            "requests": go["Requests"],
            "retries": go["Retries"],
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields an epoch. Leaving the loop early gives the rest of it up, as with a DataLoader."""
        return self._iterate(self._transformed if self._transform else self._collated)

    def _iterate(self, finish: Callable[[Iterator[Rows]], Iterator[tuple[Rows, Any]]]) -> Iterator[Any]:
        if self._iterating is not None:
            self._begin(self._iterating + 1)
        if self._only_the_end_is_left:
            self._only_the_end_is_left = False
            return
        if not self._go_is_there:
            self._move(**({"state": self._position["state"]} if self._position["state"] else {"epoch": self.epoch}))
        self._iterating = epoch = self.epoch
        self._turn = turn = self._turn + 1
        self._skipped = self._seen = 0
        for rows, result in finish(self._rows(epoch)):
            self._judge(rows)
            self._position = rows.position
            self._go_is_there = self._transform is None or rows.position["epoch"] > epoch
            yield result
            if self._turn != turn:
                raise _native.Error("the loader was moved, or iterated again, in the middle of this loop")
        if self._position["epoch"] == epoch:  # all that was left is a tail that is dropped
            self._move(epoch=epoch + 1)
        self._iterating, self._go_is_there = None, True

    def _rows(self, epoch: int) -> Iterator[Rows]:
        while True:
            self._go_is_there = False
            if (reply := self._call("next")) is None:
                return
            yield Rows(reply, self._arrays, self._decode)
            if reply["position"]["epoch"] != epoch:
                return

    def _collated(self, batches: Iterator[Rows]) -> Iterator[tuple[Rows, Any]]:
        return ((rows, rows.batch()) for rows in batches)

    def _transformed(self, batches: Iterator[Rows]) -> Iterator[tuple[Rows, Any]]:
        """Transforms each batch while the loop works on the one before."""
        pool = ThreadPoolExecutor(self._threads, "shardctl")
        waiting: list[tuple[Rows, Iterator[Sample]]] = []
        failure = None
        try:
            try:
                for rows in batches:
                    waiting.append((rows, pool.map(self._transform_one, rows.samples())))
                    if len(waiting) == 2:
                        yield self._finished(*waiting.pop(0))
            except _native.Error as error:  # the batch before it is still good
                failure = error
            yield from (self._finished(*last) for last in waiting)
            if failure:
                raise failure
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _finished(self, rows: Rows, samples: Iterator[Sample]) -> tuple[Rows, Any]:
        return rows, rows.batch(list(samples))

    def _transform_one(self, sample: Sample) -> Sample:
        assert self._transform
        key = sample["__key__"]
        if len(sample) == 1:  # padding with nothing to copy
            return sample
        try:
            result = self._transform(sample)
            if not isinstance(result, dict):
                raise TypeError(f"the transform returned a {type(result).__name__}, and must return a dict")
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f'while transforming sample "{key}"')
            raise
        return result

    def _judge(self, rows: Rows) -> None:
        self._seen += len(rows.keys)
        for fault in rows.faults:
            if self._max_bad_share is None:
                raise _native.Error(f'{fault} (pass on_error="skip" to go on without it)')
            self._skipped += 1
            if self._skipped <= _ALWAYS_TOLERATED:
                _native.log.warning("skipped %s", fault)
        if self._skipped and self._max_bad_share is not None:
            judged = self._seen if rows.position["epoch"] > self.epoch else max(self._seen, _LEAST_JUDGED)
            if self._skipped > max(min(_ALWAYS_TOLERATED, judged - 1), self._max_bad_share * judged):
                raise _native.Error(f"{self._skipped} of {self._seen} samples are bad, past max_bad_share")
