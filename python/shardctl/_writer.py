"""Packing samples that Python makes."""

import inspect
import os
import weakref
from collections.abc import Mapping
from typing import Any, Literal

import msgpack

from . import _fields, _native, _options
from ._options import Location, Size


class Writer:
    """Writes samples to shards, in the order in which they come.

    Readers see none of them until close(), or the end of a with block that raised nothing.

    Example:
        with shardctl.Writer("s3://bucket/train") as writer:
            for name, image, label in photos:
                writer.write({"__key__": name, "jpg": image, "cls": label})

    Args:
        dest: A folder, or an s3://, gs:// or az:// URL.
        shard_size: The most bytes in a shard, such as "256MiB", which is the default.
        shard_samples: The most samples in a shard.
        compress: How shards are compressed.
        append: Adds to the dataset at dest.
        repeat_keys: Lets an append add keys that the dataset has already.
        overwrite: Replaces the dataset at dest.
        no_fsync: Does not wait for a local disk. The shards may be damaged if the machine goes down soon after.
        endpoint: The URL of an S3-compatible service.
        anonymous: Sends requests without credentials.
        requester_pays: Agrees to be billed for the requests, which some buckets demand.
    """

    def __init__(
        self,
        dest: Location,
        *,
        shard_size: Size | None = None,
        shard_samples: int | None = None,
        compress: Literal["none", "gzip", "zstd"] = "none",
        append: bool = False,
        repeat_keys: bool = False,
        overwrite: bool = False,
        no_fsync: bool = False,
        endpoint: str | None = None,
        anonymous: bool = False,
        requester_pays: bool = False,
    ) -> None:
        options = _options.for_go({name: value for name, value in locals().items() if name not in ("self", "dest")})
        self._id, self._count = _native.new_id(), 0
        self._appends, self._pack = append, msgpack.Packer().pack
        try:
            _native.call("create", self._id, location=os.fspath(dest), writer=options)
        except BaseException:
            _native.close(self._id)
            raise
        self._unless_closed = weakref.finalize(self, _give_up, self._id, os.getpid())

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample: its fields by name, and "__key__", which by default is its number."""
        if not self._unless_closed.alive:
            raise _native.Error("the writer is closed")
        if self._appends and "__key__" not in sample:
            raise ValueError('a sample needs a "__key__" when appending, as its number would repeat an earlier key')
        key = _fields.key_of(sample, f"{self._count:09d}")
        _native.write(self._id, self._pack([key, *_fields.encode_all(key, sample)]))
        self._count += 1

    def close(self) -> None:
        """Finishes the shards and publishes the dataset."""
        if self._unless_closed.alive:
            try:
                _native.call("commit", self._id)
            finally:
                self.abort()

    def abort(self) -> None:
        """Stops without publishing. It does nothing after close()."""
        if self._unless_closed.detach():
            _native.close(self._id)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


_native.ARGUMENTS.update(inspect.signature(Writer).parameters)


def _give_up(id: int, owner: int) -> None:
    if owner == os.getpid():
        _native.log.warning("a Writer was never closed, so its samples are not published")
        _native.close(id)
