"""The user's transform and collate, which run on finished batches while the loop works on the one before."""

import contextlib
import functools
import itertools
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ._arrays import Arrays, is_array, is_number
from ._batch import Batch, Rows, Sample
from ._native import Error, log
from ._pad_values import PadValues
from ._stages import describe
from ._translate import advice_for

# As in the Go reader, whose bad samples these are counted with.
_ALWAYS_TOLERATED, _LEAST_JUDGED, _MAX_WARNINGS = 10, 1000, 10


class _Function:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._is_tensor: dict[str, bool] = {}  # for each name, as the first batch that had it decided
        self.skipped = 0  # in this epoch

    def batches(self, epoch: Iterator[Rows], arrays: Arrays, threads: int) -> Iterator[Batch]:
        pool = ThreadPoolExecutor(threads, "shardctl")
        started: list[Callable[[], Batch]] = []
        failure = None
        try:
            while True:
                try:
                    rows = next(epoch, None)
                except Error as error:  # the batch before it is still good
                    rows, failure = None, error
                if rows is None:
                    break
                started.append(self._start(pool, rows, arrays))
                if len(started) == 2:
                    yield started.pop(0)()
            yield from (finish() for finish in started)
            if failure:
                raise failure
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, pool: ThreadPoolExecutor, rows: Rows, arrays: Arrays) -> Callable[[], Batch]:
        """Starts the work on a batch, and returns what waits for it."""
        raise NotImplementedError

    def _stays_tensor(self, name: str, can_be: bool) -> bool:
        """Keeps a value from being a tensor in some batches and a list in others."""
        if self._is_tensor.setdefault(name, can_be) and not can_be:
            raise Error(
                f"{name!r} was a tensor in earlier batches, and this batch's values are missing or do not stack: "
                "return arrays that differ in their first axis at most, or put each array in a list to get lists"
            )
        return self._is_tensor[name]


class _Started:
    """A batch whose samples are being transformed."""

    def __init__(self, rows: Rows, results: Iterator[tuple[str, Sample | Exception]]) -> None:
        self.rows, self._results = rows, results
        self.picture_shapes = [tensor.shape[1:] for tensor in rows.tensors.values()]

    @functools.cached_property
    def results(self) -> list[tuple[str, Sample | Exception]]:
        """Has the keys and results of the valid rows, and then of the padding that is no copy of those."""
        return list(self._results)


class Transform(_Function):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings["transform"])
        self._settings, self._pad_values = settings, PadValues(settings["pad_value"])
        self._seen, self._fault = 0, ""
        self._spare: tuple[str, Sample] | None = None  # the latest good result, to pad a batch that has none
        self._empty: dict[str, Any] = {}  # for each array, one of the usual type and shape with no rows

    def batches(self, epoch: Iterator[Rows], arrays: Arrays, threads: int) -> Iterator[Batch]:
        self.skipped = self._seen = 0
        self._neighbours: deque[_Started] = deque(maxlen=3 if self._settings["on_error"] == "skip" else 0)
        return super().batches(epoch, arrays, threads)

    def _start(self, pool: ThreadPoolExecutor, rows: Rows, arrays: Arrays) -> Callable[[], Batch]:
        samples = [] if rows.batch().is_blank() else rows.samples()
        padding = {sample["__key__"]: sample for sample in samples[rows.valid :]}
        for key in rows.keys[: rows.valid] if padding else ():
            padding.pop(key, None)
        samples[rows.valid :] = padding.values()
        keys = [sample["__key__"] for sample in samples]
        started = _Started(rows, zip(keys, pool.map(self._apply, samples), strict=True))
        self._neighbours.append(started)
        return functools.partial(self._finish, started, arrays)

    def _apply(self, sample: Sample) -> Sample | Exception:
        try:
            result = self._function(sample)
            if not isinstance(result, dict):
                raise TypeError(f"the transform returned a {type(result).__name__}, and must return a dict")
        except Exception as error:
            return error
        return result

    def _finish(self, started: _Started, arrays: Arrays) -> Batch:
        rows, valid = started.rows, 0
        good: list[tuple[str, Sample]] = []
        self._seen += rows.valid
        for row, (key, result) in enumerate(started.results):
            if not isinstance(result, Exception):
                good.append((key, result))
                valid += row < rows.valid
            elif row < rows.valid:
                self._reject(key, result)
        if self.skipped > _ALWAYS_TOLERATED or self.skipped == self._seen > 0:
            self._check_share(is_last=rows.is_last)
        size = len(rows.keys)
        if self._settings["padding"] == "drop":
            size = valid
        elif self._settings["batch_budget"]:
            size = max(1, valid)
        else:
            good += itertools.islice(self._borrow(started), size - len(good))
        self._spare = good[0] if good else self._spare
        if not self._spare or not size:
            return Batch({}, [""] * size, 0, rows.position)
        good = good or [self._spare]
        keys, samples = zip(*(good[row % len(good)] for row in range(size)), strict=True)
        values: dict[str, Any] = {}
        for name in dict.fromkeys(name for sample in samples for name in sample if name != "__key__"):
            values |= self._collated(name, [sample.get(name) for sample in samples], name in rows.tensors, arrays)
        if valid and self._seen - self.skipped == valid:  # the epoch's first samples
            self._pad_values.check_used([name for name in values if f"{name}.lengths" in values])
        return Batch(values, list(keys), valid, rows.position)

    def _borrow(self, started: _Started) -> Iterator[tuple[str, Sample]]:
        """Yields results of the steps after and before a batch, as a copy of its own would harm a contrastive loss."""
        keys = set(started.rows.keys)
        for other in reversed(self._neighbours):
            if other is started or other.picture_shapes != started.picture_shapes:
                continue
            for key, result in other.results[: other.rows.valid]:
                if key not in keys and not isinstance(result, Exception):
                    keys.add(key)
                    yield key, result

    def _reject(self, key: str, error: Exception) -> None:
        self._fault = f'sample "{key}": transform: {describe(error)}{advice_for(self._function)}'
        if self._settings["on_error"] != "skip":
            raise _error_like(error, f'{self._fault} (pass on_error="skip" to go on without it)') from error
        self.skipped += 1
        if self.skipped <= _MAX_WARNINGS:
            log.warning("skipped %s", self._fault)

    def _check_share(self, is_last: bool) -> None:
        limit, judged = self._settings["max_bad_share"], self._seen if is_last else max(self._seen, _LEAST_JUDGED)
        if self.skipped > limit * judged:
            raise Error(
                f"{self.skipped} of {self._seen} samples are bad, past the limit of {100 * limit:g}% (max_bad_share); "
                f"the last: {self._fault}"
            )

    def _collated(self, name: str, column: list[Any], is_of_picture: bool, arrays: Arrays) -> dict[str, Any]:
        """Stacks numbers, and arrays as the reader does: padded along their first axis, with NAME.lengths."""
        shapes = {value.shape[1:] for value in column if is_array(value) and 0 not in value.shape}
        are_numbers = all(is_number(value) for value in column)
        are_arrays = all(is_array(value) and value.ndim for value in column) and len(shapes) <= 1
        if not self._stays_tensor(name, are_numbers or are_arrays):
            return {name: column}
        if are_numbers:
            return {name: arrays.stack(column)}
        lengths = [len(value) for value in column]
        if usual := [value for value in column if len(value)][:1]:  # an empty array often has another type and shape
            self._empty.setdefault(name, arrays.blank_like(usual[0], 0))
        column = [value if len(value) else self._empty.get(name, value) for value in column]
        tensor = arrays.stack(column, self._pad_values.of(name))
        if (is_of_picture or name == "image") and len(set(lengths)) == 1:  # its first axis is not a length
            return {name: tensor}
        return {name: tensor, f"{name}.lengths": arrays.stack(lengths)}


def _error_like(cause: Exception, message: str) -> Error:
    """Makes an Error that a handler of the cause's own type catches too."""
    plain = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__reduce__": lambda _: (Error, (message,))}
    with contextlib.suppress(TypeError):  # not every type can be a base
        error: Error = type("Error", (Error, type(cause)), {**plain, "__module__": "shardctl"})(message)
        return error
    return Error(message)


class Collate(_Function):
    def batches(self, epoch: Iterator[Rows], arrays: Arrays, threads: int) -> Iterator[Batch]:
        return super().batches(epoch, arrays, threads=1)  # the function is promised one batch at a time

    def _start(self, pool: ThreadPoolExecutor, rows: Rows, arrays: Arrays) -> Callable[[], Batch]:
        if (batch := rows.batch()).is_blank():
            return lambda: batch
        samples = [{**sample, "__padding__": row >= rows.valid} for row, sample in enumerate(rows.samples(False))]
        for name in rows.numeric:  # the function's results take their place
            del batch.values[name]
        return functools.partial(self._finish, batch, pool.submit(self._function, samples).result, arrays)

    def _finish(self, batch: Batch, wait: Callable[[], Any], arrays: Arrays) -> Batch:
        try:
            if not isinstance(result := wait(), Mapping):
                raise TypeError(f"collate returned a {type(result).__name__}, and must return a dict")
        except Exception as error:
            raise Error(f'collating the batch of sample "{batch.keys[0]}": {describe(error)}') from error
        for name, value in result.items():
            is_list_of_arrays = isinstance(value, list | tuple) and any(is_array(item) and item.ndim for item in value)
            tensor = None if is_list_of_arrays else arrays.tensor_of(value)
            if isinstance(value, list | tuple) and not value:  # which fits either kind
                batch.values[name] = tensor if self._is_tensor.get(name) else value
            else:
                batch.values[name] = tensor if self._stays_tensor(name, tensor is not None) else value
        return batch


def function_of(settings: Mapping[str, Any]) -> _Function | None:
    if settings["transform"]:
        return Transform(settings)
    return Collate(settings["collate"]) if settings["collate"] else None


def warn_of_global_randomness(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Watches the first batch alone, since the loop is waiting for that one and so draws no numbers of its own."""

    def states() -> dict[str, Any]:
        torch = sys.modules.get("torch")
        of_torch = torch and torch.get_rng_state().numpy().tobytes()
        return {"torch": of_torch, "numpy.random": pickle.dumps(np.random.get_state()), "random": random.getstate()}

    before = states()
    for batch in batches:
        if drawn := [name for name, state in states().items() if before[name] and state != before[name]]:
            log.warning(
                f"a function given to the loader draws on the global random generator of {' and '.join(drawn)}. It "
                "runs on threads beside the training loop, so neither is reproducible (use the steps of image=, or a "
                "shardctl.Map and its rng)"
            )
        yield batch
        break
    yield from batches
