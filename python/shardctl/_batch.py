"""Go's replies as the dicts that a training loop takes."""

import ctypes
import functools
import struct
from collections.abc import Iterator
from typing import Any

from ._arrays import Arrays, Loan, is_array
from ._native import Error
from ._pictures import Pictures

Sample = dict[str, Any]

# Slicing this copies bytes from any address, faster than string_at. It starts at 1, as ctypes refuses NULL.
_MEMORY: Any = ctypes.cast(1, ctypes.POINTER(ctypes.c_char))
_RANGE_BYTES = struct.calcsize("PP")  # see internal/libshardctl/raw_fields.go


@functools.cache
def _keep_freed_memory() -> None:
    """glibc keeps twice as much free memory as the largest block that it has unmapped, which counts up to 32 MiB.
    Otherwise it gives each batch's bytes back to the kernel, and faulting them in again takes longer than the copy.
    """
    bytes(31 << 20)  # which is never touched


def _copy_fields(address: int, rows: int) -> list[bytes | None]:
    _keep_freed_memory()
    ranges = struct.iter_unpack("PP", _MEMORY[address - 1 : address - 1 + _RANGE_BYTES * rows])
    return [_MEMORY[start - 1 : end - 1] if start else None for start, end in ranges]


class Batch:
    """A batch as Go made it: tensors, and a list for each other field. The rows after the valid ones are padding."""

    def __init__(self, reply: dict[str, Any], arrays: Arrays, pictures: Pictures, is_transformed: bool) -> None:
        loans = {name: Loan(lent, arrays.gpu) for name, lent in reply["tensors"].items()}
        self._tensors = {name: arrays.borrow(loan) for name, loan in loans.items()}
        self.position: dict[str, Any] = reply["position"]  # after this batch
        self.keys: list[str] = reply["keys"]
        self.valid: int = reply["valid"]
        self.is_last: bool = reply["is_last"]
        self.kept: list[list[Any]] = reply["kept"]
        self._columns: dict[str, list[Any]] = reply["values"]
        for field, placed in reply["fields"].items():
            self._columns[field] = placed if isinstance(placed, list) else _copy_fields(placed, len(self.keys))
        self._collated = {  # None stands for a tensor
            name: self._tensors.pop(name, None) if value is None else value
            for name, value in (reply["collated"] or {}).items()
        }
        self._arrays, self._pictures, self._is_transformed = arrays, pictures, is_transformed

    def samples(self) -> list[Sample]:
        return [self._pictures.as_sample(self._sample(row), self._arrays) for row in range(len(self.keys))]

    def _sample(self, row: int) -> Sample:
        return {
            "__key__": self.keys[row],
            **{field: column[row] for field, column in self._columns.items() if column[row] is not None},
            **{name: self._pictures.row_of(name, tensor, row) for name, tensor in self._tensors.items()},
        }

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """What the loop gets, but for "__key__" and "__padding__"."""
        values = {**self._tensors, **self._columns, **self._tensors}  # a packed field is also there as bytes
        if not self._is_transformed:
            values = self._pictures.complete(values, self._arrays)
        return values | self._collated

    def is_blank(self) -> bool:
        """Whether it holds no sample, and no copy of one."""
        return not self.valid and not any(self.keys)


class UsualKeys:
    """Gives a batch the keys that earlier ones had: it may hold no sample, or none with a certain field."""

    def __init__(self, checks_kinds: bool) -> None:
        self._checks_kinds = checks_kinds
        self._empty: dict[str, Any] = {}  # for each key, a value with no rows

    def complete(self, batches: Iterator[Batch], arrays: Arrays) -> Iterator[Batch]:
        waiting: list[Batch] = []  # blank ones at the very start, until a sample has shown what the keys are
        for batch in batches:
            waiting.append(batch)
            if not batch.is_blank():
                self._learn(batch.values, arrays)
            if self._empty or not batch.is_blank():
                while waiting:
                    yield self._completed(waiting.pop(0), arrays)
        yield from waiting

    def _learn(self, values: dict[str, Any], arrays: Arrays) -> None:
        for name in values.keys() if self._checks_kinds else values.keys() - self._empty.keys():
            value, usual = values[name], self._empty.get(name)
            if isinstance(value, list | tuple) and not value:  # which fits either kind
                values[name] = usual if is_array(usual) else value
            elif usual is None:
                self._empty[name] = arrays.blank_like(value, 0)
            elif is_array(value) != is_array(usual):
                raise Error(
                    f"your function has returned numbers as {name!r} in some batches and not in others: "
                    "return one kind, or always put it in a list"
                )

    def _completed(self, batch: Batch, arrays: Arrays) -> Batch:
        for name in self._empty.keys() - batch.values.keys():
            if isinstance(self._empty[name], list) or batch.is_blank():
                batch.values[name] = arrays.blank_like(self._empty[name], len(batch.keys))
        return batch
