"""Packing samples that Python makes."""

import os
import weakref
from collections.abc import Mapping
from typing import Any, Literal

from . import _fields, _native, _options
from ._options import Location, Size


class Writer:
    """Writes samples to a folder or s3://bucket/prefix, in the order in which they come.

    Readers see none of them until close(), or the end of a with block that raised nothing.
    """

    def __init__(
        self,
        dest: Location,
        *,
        shard_size: Size | None = None,
        shard_samples: int | None = None,
        compress: Literal["none", "gzip", "zstd"] = "none",
        append: bool = False,
        overwrite: bool = False,
        endpoint: str | None = None,
        anonymous: bool = False,
    ) -> None:
        self._id, self._count = _native.new_id(), 0
        options = {
            "ShardSize": _options.size_in_bytes(shard_size),
            "ShardSamples": shard_samples,
            "Compression": compress,
            "Append": append,
            "Overwrite": overwrite,
            "S3": _options.store(endpoint, anonymous),
        }
        self._appends = append
        try:
            _native.call("create", self._id, location=os.fspath(dest), writer=options)
        except BaseException:
            _native.close(self._id)
            raise
        self._forgotten = weakref.finalize(self, _give_up, self._id, os.getpid())

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample: its fields by name, and "__key__", which by default is its number."""
        if not self._forgotten.alive:
            raise _native.Error("the writer is closed")
        if self._appends and "__key__" not in sample:
            raise ValueError('a sample needs a "__key__" when appending, as its number would repeat an earlier key')
        key = str(sample.get("__key__", f"{self._count:09d}"))
        contents = {}
        for field in sorted(sample):
            try:
                if not (field.startswith("__") and field.endswith("__")):
                    contents[field] = _fields.encode(field, sample[field])
            except (TypeError, ValueError) as error:
                raise TypeError(f'sample "{key}": field {field}: {error}') from None
        fields = [{"Name": field, "Size": len(data)} for field, data in contents.items()]
        _native.call("write", self._id, b"".join(contents.values()), key=key, fields=fields)
        self._count += 1

    def close(self) -> None:
        """Finishes the shards and publishes the dataset."""
        if self._forgotten.alive:
            try:
                _native.call("commit", self._id)
            finally:
                self.abort()

    def abort(self) -> None:
        """Stops without publishing. It does nothing after close()."""
        if self._forgotten.detach():
            _native.close(self._id)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


def _give_up(id: int, owner: int) -> None:
    if owner == os.getpid():
        _native.log.warning("a Writer was never closed, so its samples are not published")
        _native.close(id)
