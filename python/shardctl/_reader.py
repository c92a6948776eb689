"""One open reader of the Go library. A Loader opens another when its rank or its device changes."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _agreement, _native, _options
from ._arrays import Arrays
from ._batch import Batch
from ._functions import functions_of
from ._pictures import Pictures
from ._ranks import Place
from ._workers import Functions, Workers

Position = dict[str, Any]  # "epoch", and the "state" that Go can restore

# Loader's arguments that are not fields of reader.Options.
PYTHON_ONLY = ("source", "group", "arrays", "decoders", "stages", "collate", "transform", "processes")


def reader_options(settings: Mapping[str, Any], pictures: Pictures, place: Place, device: str) -> dict[str, Any]:
    arguments = {name: value for name, value in settings.items() if name not in PYTHON_ONLY}
    arguments["pack_first"] = next(iter(settings["pack"] or ()), None)
    if isinstance(pad_value := arguments["pad_value"], Mapping):
        arguments |= {"pad_value": 0, "pad_values": {name: float(value) for name, value in pad_value.items()}}
    if device == "cpu" and settings["device"] == "cuda" and arguments["decode_on"] == "gpu":
        arguments |= {"decode_on": "cpu", "gpu_decode_memory": None}  # this reader stands in until the GPU is known
    return _options.for_go({**arguments, **pictures.for_go(), **place._asdict(), "device": device})


class Reader:
    def __init__(
        self, settings: Mapping[str, Any], place: Place, device: str, unstacked: bool, kept: Sequence[str] = ()
    ) -> None:
        """With unstacked, each sample's arrays come by themselves. The kept fields come as they are stored too."""
        self.place, self.asked_device, self.has_lost_a_worker = place, device, False
        self.arrays = Arrays(settings["arrays"], device, _options.dtype_name(settings["dtype"]))
        self.pictures = pictures = Pictures(settings)
        self._settings = settings
        self._functions = Functions(functions_of(settings, pictures, self.arrays))
        self._id = _native.new_id()
        self._workers = Workers(self._id)
        self.close = weakref.finalize(self, self._workers.close)
        self.close.atexit = settings["trace"] is not None  # which must be finished. The kernel frees all else
        self._unstacked, self._kept = unstacked, list(kept) or None
        self.open(settings)

    def open(self, settings: Mapping[str, Any]) -> None:
        """May be called again with another source, for the same workers."""
        try:
            opened = self._call(
                "open",
                location=settings["source"],
                reader=reader_options(settings, self.pictures, self.place, self.asked_device),
                functions=[function.description for function in self._functions],
                inprocess=not settings["processes"],
                unstacked=self._unstacked,
                kept=self._kept,
            )
            self.arrays.move_to(opened["device"])
        except BaseException:
            self.close()
            raise
        self.device: str = opened["device"]
        self.classes: list[str] | None = opened["classes"]
        self.fields: list[dict[str, int] | None] = opened["fields"]
        self.num_samples: int | None = opened["samples"] if opened["samples"] >= 0 else None
        self._steps: int | None = opened["steps"] if opened["steps"] >= 0 else None
        self.has_length = self._steps is not None or self.num_samples is not None
        self.state_keys: list[str] = opened["state_keys"]
        self.order = _agreement.order_of_reader(settings, opened["position"]["state"], self.num_samples is not None)
        self.position: Position | None = opened["position"]  # None after a call that failed or was interrupted

    def _call(self, op: str, **request: Any) -> Any:
        if not self.close.alive:
            raise _native.Error("the loader is closed")
        return _native.call(op, self._id, **request)

    def stats(self) -> dict[str, Any]:
        return dict(self._call("stats"))

    @property
    def steps(self) -> int | None:
        """Those of an epoch. A large plan is counted only if somebody asks."""
        if self._steps is None and self.has_length:
            self._steps = self._call("steps")[1]
        return self._steps

    def steps_left(self, position: Position) -> int:
        self.return_to(position)
        return int(self._call("steps")[0])

    def move(self, **to: Any) -> Position:
        """Moves to the start of epoch=, or to state=."""
        self.position = None
        position: Position = self._call("move", **to)
        if "state" in to and self.num_samples is not None:
            self._recount()
        self.position = position
        return position

    def _recount(self) -> None:
        """A state keeps the split that it was saved with, which may have other samples."""
        samples = self._call("samples")
        if samples != self.num_samples:
            self.num_samples, self._steps = samples, None

    def return_to(self, position: Position) -> None:
        if self.position != position:
            self.move(state=position["state"])

    def epoch_from(self, position: Position) -> Iterator[Batch]:
        """Yields the batches from a position to the end of its epoch."""
        epoch = position["epoch"]
        if self.close.alive:  # only now, so that they see what the program has set up since the loader was made
            self._workers.start(self._functions, self._settings["workers"], self._settings["processes"])
        while position["epoch"] == epoch:
            try:
                reply = self._next(position)
            except _native.OutOfGPUMemory:  # our buffers lie outside torch's cache, which may hold gigabytes idle
                self.arrays.torch.cuda.empty_cache()
                reply = self._next(position)
            except _native.WorkerEnded as error:
                self.has_lost_a_worker = True
                raise _native.Error(f"{error}: {self._workers.describe_ended()}") from None
            if reply is None:
                return
            self.position = position = reply["position"]
            yield Batch(reply, self.arrays, self.pictures, bool(self._settings["transform"]))

    def _next(self, position: Position) -> Any:
        self.return_to(position)
        self.position = None
        return self._call("next")
