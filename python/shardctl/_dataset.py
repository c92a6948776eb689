"""Samples one by one, for a stock DataLoader."""

import functools
import inspect
import json
import math
import multiprocessing
import os
import secrets
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from . import _accelerate, _agreement, _callers, _native, _ranks
from ._batch import Sample
from ._loader import Loader, known_length
from ._options import Location
from ._pictures import Pictures
from ._ranks import Place
from ._state import State

_STEP = 16  # samples that each worker takes at a time
BATCH_SETTINGS = {"batch_size", "tail", "padding", "pad_value", "transform", "collate", "device", "arrays"}
BATCH_SETTINGS |= {"batch_budget", "pack", "too_long", "batch_by", "decode_on", "gpu_decode_memory"}
_MEDIA_SETTINGS = ("image", "audio", "noise", "video", "geometry", "mask", "dtype", "channels_first", "mean", "std")


class _SampleLoader(Loader):
    _yields_samples = True


class Dataset(IterableDataset[Sample]):
    """Yields each sample once over all ranks and workers, as a dict of bytes with "__key__".

    Each iteration is the next epoch, unless set_epoch chooses another. With several ranks, every worker yields the same
    number of samples, so that DDP cannot hang, and each sample has "__padding__". torchdata's StatefulDataLoader saves
    and restores the position.

    Example:
        dataset = shardctl.Dataset("s3://bucket/train", seed=0)
        for batch in DataLoader(dataset, batch_size=64, num_workers=4, collate_fn=my_collate):
            ...

    Args:
        source: A folder, an s3://, gs://, az://, hf:// or http(s):// URL, a shard, a pattern, or a list of these.
        rank: This process's number. By default it comes from torch.distributed, or else from torchrun or Slurm.
        world_size: The number of ranks, which is found likewise.
        group: The process group, or the device mesh's dimension, whose ranks take different samples.
        settings: Any of Loader's but those of batches, which are batch_size, batch_budget, pack, too_long, batch_by,
            tail, padding, pad_value, transform, collate, device, decode_on, gpu_decode_memory and arrays. Here decode
            is False unless it is given. Pictures and clips are torch's tensors, and may differ in size. Other arrays,
            such as sounds, are NumPy's.
    """

    def __init__(
        self,
        source: Location | Sequence[Location],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: object = None,
        **settings: Any,
    ) -> None:
        if misplaced := settings.keys() & BATCH_SETTINGS:
            raise TypeError(
                f"{', '.join(sorted(misplaced))}: a Dataset yields single samples; shardctl.Loader makes batches"
            )
        pictures = Pictures(settings)
        if pictures.has_buckets():
            raise ValueError("the step bucket plans batches, and a Dataset yields single samples: use shardctl.Loader")
        pictures.warn_of_python()
        for name in ("keep_keys", "drop_keys"):
            if isinstance(settings.get(name), Iterator):  # the first epoch would use it up
                settings[name] = list(settings[name])
        bound = inspect.signature(Loader).bind(source, **settings)  # a misspelt one would otherwise fail in a worker
        bound.apply_defaults()
        self._source, self._settings = source, {"decode": False, **settings}
        self._given_place = _ranks.given(rank, world_size, group)
        self._agreement, self._order = _agreement.Agreement(group), _agreement.order_of_settings(bound.arguments)
        self._agreement.compare(self._given_place or _ranks.in_process_group() or _ranks.ALONE, self._order)
        self._parents_place: Place | None = None  # for a spawned worker, which has no process group
        self._epochs = _SharedEpochs()
        self._iterations = 0  # of this copy
        self._progress: dict[str, Any] | None = None  # of this copy's latest iteration
        self._restored: dict[str, Any] | None = None
        self._counts: dict[Any, tuple[int | None, int]] = {}

    def _known_place(self) -> Place | None:
        """Leaves the environment to Go, which must not be loaded before the workers are forked."""
        place = self._given_place or _ranks.in_process_group() or self._parents_place
        _accelerate.refuse_second_split(place)
        self._agreement.check(place or _ranks.ALONE, self._order)
        return place

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_parents_place": self._known_place()}

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A position that was loaded within that epoch is kept."""
        if epoch < 0:
            raise ValueError("the epoch cannot be negative")
        self._known_place()  # Accelerate calls this on every rank, so all of them refuse it together
        self._epochs.choose(epoch)
        self._progress = None
        if self._restored and self._restored["epoch"] != epoch:
            self._restored = None

    def __len__(self) -> int:
        """The samples that this rank yields in an epoch, padding included, when it has at most one worker."""
        place = self._known_place()
        job = (place, os.environ.get("RANK"), os.environ.get("WORLD_SIZE"))
        if job not in self._counts:
            self._counts[job] = _count_without_loading_go(self._source, self._settings, place)
        samples, ranks = self._counts[job]

        # A DataLoader divides this by its batch size, and Lightning stops after so many batches. But each worker's last
        # batch is short, so a DataLoader is told the number that makes its own length right.
        callers = _callers.methods_of("torch.utils.data.dataloader")
        asker: Any = next((dataloader for dataloader, method in callers if method == "__len__"), None)
        workers = 1 if asker is None else max(1, asker.num_workers)
        if steps := self._settings.get("epoch_steps"):
            shares = [steps * _STEP] * workers
        elif ranks > 1:
            shares = [math.ceil(known_length(samples) / (ranks * workers))] * workers
        else:
            shares = [len(range(worker, known_length(samples), workers)) for worker in range(workers)]
        if workers == 1 or not asker.batch_size:
            return sum(shares)
        rounded = math.floor if asker.drop_last else math.ceil
        return int(asker.batch_size * sum(rounded(share / asker.batch_size) for share in shares))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last sample that this copy yielded. It is the same on every rank."""
        if progress := self._restored or self._progress:
            before_step = progress["before_step"]  # is saved as text, since a checkpoint would take a dict apart
            return State(progress, before_step=before_step and json.dumps({**before_step}))
        if self._epochs.has_begun():
            raise _native.Error("only the workers know their positions: save those with torchdata's StatefulDataLoader")
        return State(_start_of(self._epochs.upcoming()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next iteration go on from a saved position, with as many ranks and workers as there were."""
        if state.keys() != _start_of(0).keys() or state["format"] not in (1, 2):
            raise _native.Error("not a state that this release's shardctl.Dataset saved")
        self._restored = {**state, "format": 2}
        if isinstance(state["before_step"], str):  # format 1 had the dict itself
            self._restored["before_step"] = json.loads(state["before_step"])

    def __iter__(self) -> Iterator[Sample]:
        info = get_worker_info()
        self._iterations += 1
        # The workers of one iteration have consecutive seeds, and persistent ones have been through as many before it.
        iteration = hash((info.seed - info.id, info.num_workers, self._iterations)) if info else secrets.randbits(63)
        worker = info.id if info else 0
        if self._restored:
            self._epochs.resume(iteration, self._restored["epoch"])
        self._progress, self._restored = self._restored or _start_of(self._epochs.epoch_of(iteration, worker)), None
        return self._samples(self._progress, self._known_place())

    def _samples(self, progress: dict[str, Any], place: Place | None) -> Iterator[Sample]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        rank, ranks = place or _ranks.in_environment()
        if progress["readers"] not in (None, ranks * workers):
            raise _native.Error(
                f"the state is of {progress['readers']} workers over all ranks, and there are {ranks * workers}: "
                "a Dataset resumes only with as many (a shardctl.Loader resumes with any number)"
            )
        settings = {
            **self._settings,
            "memory": self._settings.get("memory") or max(2**30 // workers, 2**27),
            "connections": self._settings.get("connections") or max(64 // workers, 8),
            **({"tail": "pad"} if ranks > 1 else {"padding": "drop"}),
            "rank": rank * workers + worker,
            "world_size": ranks * workers,
            "epochs": progress["epoch"] + 1,
        }
        has_media = any(settings.get(name) for name in ("image", "audio", "video"))
        if has_media or settings.get("stages") or settings.get("decoders"):
            settings["workers"] = settings.get("workers") or max(1, _native.cores() // workers)
        with _SampleLoader(self._source, _STEP, arrays="torch" if has_media else "numpy", **settings) as loader:
            if progress["before_step"]:
                loader.load_state_dict(progress["before_step"])
            else:
                loader.set_epoch(progress["epoch"])
                progress["before_step"] = loader.state_dict()  # so that a resume checks the dataset and the order
            if settings.get("epoch_steps") or settings.get("weights"):  # whose passes go on across epochs
                self._epochs.check_version(progress["before_step"]["dataset"])
            is_whole_pass = loader.num_samples and not settings.get("epoch_steps")
            share = math.ceil((loader.num_samples or 0) / (ranks * workers)) if is_whole_pass else math.inf
            progress["readers"] = ranks * workers
            for rows, _ in loader._iterate():
                for row, sample in list(enumerate(rows.samples()))[progress["rows_of_step"] :]:
                    progress["rows_of_step"] = row + 1
                    if ranks > 1 and progress["steps"] * _STEP + row < share:
                        yield {**sample, "__padding__": row >= rows.valid}
                    elif row < rows.valid:
                        yield sample
                if not rows.is_last:
                    progress.update(before_step=loader.state_dict(), steps=progress["steps"] + 1, rows_of_step=0)


def _start_of(epoch: int) -> dict[str, Any]:
    return {"format": 2, "epoch": epoch, "readers": None, "before_step": None, "steps": 0, "rows_of_step": 0}


def _count(source: Any, settings: Mapping[str, Any], place: Place | None) -> tuple[int | None, int]:
    with Loader(source, 1, arrays="numpy", world_size=1, **settings) as loader:
        return loader.num_samples, (place or _ranks.in_environment()).world_size


def _count_without_loading_go(source: Any, settings: Mapping[str, Any], place: Place | None) -> tuple[int | None, int]:
    """Returns the samples and the ranks. A child counts them, since workers cannot be forked once Go is loaded."""
    left_out = ("decoders", "stages", "cache_decoded", "decoded_memory", "trace", "metrics", *_MEDIA_SETTINGS)
    count = functools.partial(_count, source, {k: v for k, v in settings.items() if k not in left_out}, place)
    if _native.owner() or multiprocessing.current_process().daemon:  # which may have no children
        return count()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(count).result()


class _SharedEpochs:
    """Numbers a Dataset's iterations. It lies in shared memory, since workers hold copies that may not outlive one."""

    _RECENT = 8  # iterations whose workers may still be starting
    _MOST_WORKERS = 1024

    def __init__(self) -> None:
        # The epoch that was chosen, or -1; the iterations since then; the latest of those, in a ring; for each worker
        # how many there were when it last began; and a hash of the dataset's version.
        self._adopt(torch.tensor([-1, 0] + [0] * (self._RECENT + self._MOST_WORKERS + 1)))

    def _adopt(self, numbers: Any) -> None:
        self._numbers, self._owner = numbers.clone().share_memory_(), os.getpid()
        _all_epochs.add(self)

    def own(self) -> Any:
        """Returns the numbers. A rank that was spawned with a Dataset must not share them with the other ranks."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._adopt(self._numbers)
        return self._numbers

    def __getstate__(self) -> dict[str, Any]:
        return {"_numbers": self.own(), "_owner": self._owner}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._numbers.share_memory_()  # plain pickle has copied them
        _all_epochs.add(self)

    def choose(self, epoch: int) -> None:
        self.own()[0] = epoch
        self.own()[1:-1] = 0

    def check_version(self, version: str) -> None:
        numbers, hashed = self.own(), zlib.crc32(version.encode()) + 1
        if numbers[-1] not in (0, hashed):
            raise _native.Error("the dataset has changed in mid-pass, so samples would repeat: make a new Dataset")
        numbers[-1] = hashed

    def has_begun(self) -> bool:
        return bool(self.own()[1])

    def upcoming(self) -> int:
        chosen, count = self.own()[:2].tolist()
        return int(max(chosen, 0) + count)

    def epoch_of(self, iteration: int, worker: int) -> int:
        """Gives all workers of an iteration the same answer. Those that come at once write the same numbers.

        A worker begins an iteration once, so if it comes again with one number, torch was seeded alike in between.
        """
        numbers, own = self.own(), 2 + self._RECENT + worker
        chosen, count, *recent = numbers[: 2 + self._RECENT].tolist()
        unbegun = range(max(int(numbers[own]), count - self._RECENT), count)
        number = max((n for n in unbegun if recent[n % self._RECENT] == iteration), default=count)
        if number == count:
            numbers[2 + count % self._RECENT] = iteration
            numbers[1] = count + 1
        numbers[own] = number + 1
        return int(max(chosen, 0) + number)

    def resume(self, iteration: int, epoch: int) -> None:
        """Counts on from a restored iteration, unless set_epoch has chosen a later epoch for the next."""
        chosen, count = (numbers := self.own())[:2].tolist()
        if count or chosen <= epoch:
            numbers[:3] = torch.tensor([epoch, 1, iteration])
            numbers[2 + self._RECENT : -1] = 1


_all_epochs: "weakref.WeakSet[_SharedEpochs]" = weakref.WeakSet()
os.register_at_fork(before=lambda: [epochs.own() for epochs in list(_all_epochs)])
