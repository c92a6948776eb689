"""Runs a function over a source once, and stores its results as a dataset."""

import contextlib
import functools
import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from . import _fields, _native, _options, _ranks, _wire
from ._batch import Batch, Sample
from ._fingerprint import fingerprint
from ._loader import Loader, checked_settings
from ._options import Location
from ._ranks import Place
from ._reader import Reader

# Where each setting goes, besides the loader's.
_OF_STORES = ("endpoint", "anonymous", "requester_pays")
_OF_WRITER = ("shard_size", "shard_samples", "compress", "overwrite", "no_fsync")
_OF_PACK = (
    "from_",
    "stem",
    "classes",
    "labels",
    "key_column",
    "caption_column",
    "encoding",
    "header",
    "delimiter",
    "separate_pictures",
    "keep_together",
    "repeated_rows",
)
_OF_SELECTION = ("where", "keep_keys", "drop_keys", "fields", "index")  # the loader's, unless the source needs packing
_WITHOUT_EFFECT = ("workers", "processes", "memory", "connections", "read_ahead", "device", "trace", "metrics", "cache")
_REFUSED = (
    "tail",
    "padding",
    "repeats",
    "weights",
    "balance",
    "epochs",
    "epoch_steps",
    "pack",
    "batch_budget",
    "cache_decoded",
    "decoded_memory",
)

_MOST_ROWS, _BATCH_BYTES = 256, 32 << 20


def precompute(
    source: Location | Sequence[Location],
    dest: Location,
    function: Callable[[Any], Any],
    *,
    batch_size: int | None = None,
    keep: Sequence[str] | str = (),
    version: str | None = None,
    progress: bool = True,
    rank: int | None = None,
    world_size: int | None = None,
    group: object = None,
    **settings: Any,
) -> None:
    """Stores what a function makes of each sample, under the same keys: to read by itself, or to join to the source.

    If it is stopped, the same call goes on from the finished shards. If it has finished, the same call does nothing.

    Example:
        def tokenize(sample):
            return {"ids.npy": np.array(tokenizer.encode(sample["json"]["text"]))}

        shardctl.precompute("text/*.parquet", "s3://bucket/tokens", tokenize)

    Args:
        source: Anything that `shardctl pack` or a Loader reads.
        dest: A folder, or an s3://, gs:// or az:// URL.
        function: Takes a sample in a worker process, and returns fields as for a Writer, None, or a list of samples.
        batch_size: Has function take batches instead, in this process, and return a row of each field for each sample.
        keep: Fields of the source to copy as they are, or "*" for all.
        version: Names the function's version. By default it is a hash of its code and of the values that it refers to.
        progress: Shows a progress bar.
        rank: With world_size, says which share this call takes, in a job without torchrun, Slurm or Ray Train.
        world_size: The number of shares.
        group: The process group whose ranks take a share each.
        **settings: Those of a Loader, such as image and workers; those of a Writer; and key_column, caption_column,
            labels, classes, stem, from_, encoding, header, delimiter, separate_pictures, keep_together and
            repeated_rows, as for `shardctl pack`.
    """
    if refused := [
        name for name in settings if name in _REFUSED or (name in ("transform", "collate") and not batch_size)
    ]:
        raise ValueError(f"precompute gives its function each sample once, and takes no {refused[0]}")
    keep = [name.lower() for name in ([keep] if isinstance(keep, str) else keep)]
    place = _ranks.given(rank, world_size, group) or _ranks.in_job() or _ranks.in_environment()
    job = _Job(source, function, batch_size, keep, place, settings)
    try:
        if job.begin(os.fspath(dest), version or fingerprint(function)):
            job.run(progress and place.rank == 0)
            job.finish(waits=rank is None or _ranks.in_job() is not None)
    finally:
        job.close()


class _Job:
    def __init__(
        self,
        source: Location | Sequence[Location],
        function: Callable[[Any], Any],
        batch_size: int | None,
        keep: list[str],
        place: Place,
        given: dict[str, Any],
    ) -> None:
        self._id, self._place, self._keep = _native.new_id(), place, keep
        self._batch_function = function if batch_size else None
        self._reader: Reader | None = None
        self._missing = set(keep) - {"*"}
        own = {name: value for name, value in given.items() if name not in _OF_WRITER + _OF_PACK}
        own = {"shuffle": False, "cache": False, **own, "padding": "drop", "epochs": 1}
        if not batch_size:
            own["transform"] = functools.partial(_call_on_sample, function)
        arguments = inspect.signature(Loader).bind(source, batch_size or _MOST_ROWS, **own)
        arguments.apply_defaults()
        self._settings = checked_settings(dict(arguments.arguments))
        fields = [name.lower() for name in _options.for_go({"fields": self._settings["fields"]})["fields"] or ()]
        if fields and (left_out := self._missing - {*fields, *(name.partition(".")[0] for name in fields)}):
            raise ValueError(f"keep names the field {min(left_out)!r}, which fields leaves out")
        self._given = {name: self._settings.get(name, value) for name, value in given.items()}

    def _call(self, step: str, payload: bytes = b"", **request: Any) -> Any:
        return _native.call("compute", self._id, payload, compute={"step": step, **request})

    def _among(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: value for name, value in self._given.items() if name in names}

    def begin(self, dest: str, version: str) -> bool:
        """Returns whether there is work left."""
        ignored = _WITHOUT_EFFECT + _OF_STORES + _OF_WRITER
        deciding = sorted((name, value) for name, value in self._given.items() if name not in ignored)
        settings = fingerprint(deciding, self._keep, self._batch_function and self._settings["batch_size"])
        parts = {"part": self._place.rank, "parts": self._place.world_size} if self._place.world_size > 1 else {}
        request = {
            "step": "begin",
            "source": self._settings["source"],
            "joined": _options.for_go({"join": self._settings["join"]})["join"],
            "job": f'settings {settings}, version "{version}"',
            "intake": _options.for_go(self._among(_OF_PACK + _OF_SELECTION)),
        }
        writer = _options.for_go(self._among(_OF_WRITER + _OF_STORES) | parts)
        begun = _native.call("compute", self._id, location=dest, writer=writer, compute=request)
        self._bookmark = json.loads(begun["bookmark"] or "{}")
        self._indexed_bytes, self._has_rows = begun["indexed_bytes"], False
        if begun["saved"]:
            _native.log.warning(f"{dest}: going on after the {begun['saved']} samples that were finished")
            self._missing.clear()
        return not begun["is_done"]

    def _open(self, changes: Mapping[str, Any], place: Place) -> Reader:
        settings = {**self._settings, **changes}
        if self._reader:
            self._reader.open(settings)
        else:
            device = _ranks.gpu_of_this_rank() if settings["device"] == "cuda" else settings["device"]
            self._reader = Reader(settings, place, device, False, self._keep)
        return self._reader

    def _pieces(self) -> Iterator[tuple[int, Reader]]:
        if self._indexed_bytes:
            changes = {"shuffle": self._settings["shuffle"] or self._place.world_size > 1}  # each then fetches less
            if not self._batch_function:
                changes["batch_size"] = min(max(_BATCH_BYTES // self._indexed_bytes, 1), _MOST_ROWS)
            yield 0, self._open(changes, self._place)
            return
        if self._settings["split_by"] == "position":
            raise ValueError('split_by="position" needs shards with an index')
        while piece := self._call("piece", bookmark={"piece": self._bookmark.get("piece", 0)}):
            numbers = repr((self._settings["seed"], self._place.rank, piece["Start"]))
            seed = int.from_bytes(hashlib.sha256(numbers.encode()).digest()[:7], "little")
            changes = {**dict.fromkeys(_OF_SELECTION), "source": piece["Location"], "seed": seed}
            yield piece["Start"], self._open(changes, _ranks.ALONE)

    def run(self, shows_progress: bool) -> None:
        with tqdm(unit=" samples", unit_scale=True, mininterval=1, delay=1, disable=not shows_progress) as bar:
            for piece, reader in self._pieces():
                resumed, self._bookmark = self._bookmark, {}
                position = reader.move(state=resumed["state"]) if resumed else reader.move(epoch=0)
                if self._indexed_bytes and reader.num_samples:
                    bar.total = (reader.num_samples - position["state"]["offset"]) // self._place.world_size
                for rows in reader.epoch_from(position):
                    self._write(rows, {"piece": piece, "state": position["state"]}, resumed)
                    bar.update(rows.valid)
                    position, resumed = rows.position, {}

    def _write(self, rows: Batch, bookmark: dict[str, Any], resumed: Mapping[str, Any]) -> None:
        done = resumed.get("rows", 0)
        if done and rows.keys[done - 1 : done] != [resumed["key"]]:
            raise _native.Error(
                "other samples are bad than before the job was stopped: delete its shards to begin anew"
            )
        if rows.valid <= done:
            return
        values, keys = rows.values, rows.keys[: rows.valid]
        if self._batch_function:
            assert self._reader
            padding = self._reader.arrays.padding(len(rows.keys), rows.valid)
            results = _rows_of(self._batch_function({**values, "__key__": keys, "__padding__": padding}), keys)
        else:
            results = values["results"]
        self._has_rows = True
        kept = rows.kept or [[]] * len(keys)
        self._missing.difference_update(*(fields[::2] for fields in kept) if self._missing else ())
        payload = _wire.pack(list(zip(keys, kept, results, strict=False))[done:])
        self._call("results", payload, bookmark=bookmark | {"rows": done})

    def finish(self, waits: bool) -> None:
        if self._reader and self._place.world_size > 1:  # a rare field may lie in the other ranks' shares alone
            self._missing.difference_update(*filter(None, self._reader.fields))
        if self._missing and self._has_rows:
            fault = f"keep names the field {min(self._missing)!r}, which no sample has"
            if self._place.world_size == 1 or self._indexed_bytes:
                raise ValueError(fault)
            _native.log.warning(f"{fault} in this rank's share")
        self._call("finish", keepsclasses=bool({"cls", "*"} & set(self._keep)), waits=waits)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(_native.close, self._id)
            if self._reader:
                self._reader.close()


def _call_on_sample(function: Callable[[Sample], Any], sample: Sample) -> Sample:
    key = sample["__key__"]
    return {"results": _packed(key, function(sample))}


def _packed(key: str, result: Any) -> bytes:
    """The samples that a function has made of one, each as its key and its fields."""
    if result is None or isinstance(result, Mapping):
        samples = [] if result is None else [(_fields.key_of(result, key), result)]
    elif isinstance(result, list | tuple) and all(isinstance(each, Mapping) for each in result):
        samples = []
        for number, each in enumerate(result):
            own = _fields.key_of(each, key)
            samples.append((f"{key}_{number}" if own == key else own, each))
    else:
        raise TypeError(
            f"the function returned a {type(result).__name__}, and must return a dict, None or a list of dicts"
        )
    return _wire.pack([[own, *_fields.encode_all(own, fields)] for own, fields in samples])


def _rows_of(result: Any, keys: list[str]) -> list[bytes]:
    if not isinstance(result, Mapping):
        raise TypeError(f"the function returned a {type(result).__name__}, and must return a dict of fields")
    columns = {name: rows.detach().cpu() if _wire.is_tensor(rows) else rows for name, rows in result.items()}
    for name, rows in columns.items():
        if isinstance(rows, str | bytes | Mapping) or not hasattr(rows, "__len__") or len(rows) != len(keys):
            raise ValueError(f"the function must return a row of {name!r} for each of the batch's {len(keys)} samples")
    return [_packed(key, {name: rows[row] for name, rows in columns.items()}) for row, key in enumerate(keys)]


_native.ARGUMENTS.update(_OF_PACK)
