"""One of Go's replies as the dict that a training loop takes."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _fields
from ._arrays import Arrays

Sample = dict[str, Any]


class Rows:
    """A batch before it is collated: Go's tensors, and a list for each other field."""

    def __init__(self, reply: dict[str, Any], arrays: Arrays, decode: bool) -> None:
        self.tensors = {name: arrays.borrow(lent) for name, lent in reply["tensors"].items()}
        self.position: dict[str, Any] = reply["position"]
        self.keys: list[str] = reply["keys"]
        self.padding = [row >= reply["valid"] for row in range(len(self.keys))]
        self.faults: list[str] = []  # of the samples that have become padding here
        self._arrays, self._decode, self._shards = arrays, decode, reply["shards"]
        self._broken: set[int] = set()
        self.columns: dict[str, list[Any]] = {}
        for field, bounds in reply["fields"].items():
            self.columns[field] = [
                ctypes.string_at(reply["address"] + start, end - start) if start >= 0 else None
                for start, end in zip(bounds[::2], bounds[1::2], strict=True)
            ]
            if decode and (decoder := _fields.decoder_for(field)):
                self._decode_column(field, decoder)
        self._cover_broken_rows()

    def _decode_column(self, field: str, decoder: Callable[[bytes], Any]) -> None:
        column = self.columns[field]
        for row, data in enumerate(column):
            try:
                if data is not None:
                    column[row] = decoder(data)
                elif _fields.is_numeric(field):
                    raise ValueError("the sample does not have it")
            except (ValueError, EOFError, RecursionError) as error:
                column[row] = None
                self._broken.add(row)
                if not self.padding[row]:
                    self.padding[row] = True
                    self.faults.append(f'{self._shards[row]}: sample "{self.keys[row]}": field {field}: {error}')

    def _cover_broken_rows(self) -> None:
        for column in self.columns.values() if self._broken else ():
            sound = next((value for value in column if value is not None), None)
            for row in self._broken:
                if column[row] is None:
                    column[row] = sound

    def samples(self) -> list[Sample]:
        columns = {**self.tensors, **self.columns}
        return [
            {"__key__": key, **{field: column[row] for field, column in columns.items() if column[row] is not None}}
            for row, key in enumerate(self.keys)
        ]

    def batch(self, transformed: list[Sample] | None = None) -> dict[str, Any]:
        arrays = self._arrays
        if transformed is None:
            batch = {**self.tensors, **self.columns}
            for field, column in self.columns.items():
                if self._decode and _fields.is_numeric(field):
                    batch[field] = arrays.collate(column)
        else:
            fields = dict.fromkeys(field for sample in transformed for field in sample)
            batch = {field: arrays.collate([sample.get(field) for sample in transformed]) for field in fields}
        return {**batch, "__key__": self.keys, "__padding__": arrays.adopt(np.array(self.padding))}
