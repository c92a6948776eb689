"""The arguments of Loader and Writer, as the fields of Go's reader.Options and writer.Options.

An argument sets the field of the same name (cache_size sets CacheSize), so a new setting needs only a place in a
signature. The tables here list the arguments whose name or value differs.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Location = str | os.PathLike[str]
Size = int | str


def size_in_bytes(size: Size) -> int:
    """Reads 64MB, 1GiB or 500B."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgtp])(i?))?b?", str(size).strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError(f"{size!r} is not a size above zero, such as 64MB, 1GiB or 500B")
    power = "kmgtp".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def dtype_name(dtype: Any) -> str:
    """Takes a name, or torch's or NumPy's type."""
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def _numbers(values: float | Sequence[float]) -> list[float]:
    return [float(value) for value in np.asarray(values).flat]


# The arguments that are easily given as something else, which Go would refuse in its own terms.
_KINDS: dict[str, tuple[type, str]] = {
    "where": (str, 'a test of columns, such as "width >= 512"'),
    "balance": (str, 'a column, such as "cls" or "cls:power=0.5"'),
    "batch_budget": (Mapping, 'a dict such as {"seconds": 300}'),
    "pack": (Mapping, 'a dict such as {"npy": 4096}'),
}


def check_kinds(arguments: Mapping[str, Any]) -> None:
    for name, (kind, description) in _KINDS.items():
        if not isinstance(arguments[name], kind | None):
            raise ValueError(f"{name} must be {description}, and is a {type(arguments[name]).__name__}")


_VALUES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["cache_size", "decoded_memory", "gpu_decode_memory", "memory"], size_in_bytes),
    **dict.fromkeys(["read_ahead", "shard_size"], size_in_bytes),
    **dict.fromkeys(["weights", "mean", "std"], _numbers),
    "batch_budget": lambda budget: {column: float(most) for column, most in budget.items()},
    "cache": lambda cache: "off" if cache is False else os.path.expanduser(cache),
    "dtype": dtype_name,
    "fields": lambda fields: fields.split(",") if isinstance(fields, str) else fields,
    "join": lambda sources: [os.fspath(source) for source in sources],
    "on_error": lambda on_error: on_error == "skip",
    "pack": dict,
    "pad_value": float,
    "repeats": lambda repeats: int(repeats) if repeats == int(repeats) else repeats,  # timm's is a float
    "shuffle": lambda shuffle: not shuffle,
}
_FIELDS = {
    "cache": "CacheDir",
    "compress": "Compression",
    "from_": "From",
    "index": "IndexDir",
    "metrics": "MetricsAddress",
    "on_error": "SkipBad",
    "shuffle": "NoShuffle",
}
_S3_ARGUMENTS = ("endpoint", "anonymous", "requester_pays")


def for_go(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """None leaves a field at Go's default. Go matches names in any case, and refuses those that it does not know."""
    options: dict[str, Any] = {"S3": {}}
    for name, value in arguments.items():
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if value is not None and name in _VALUES:
            value = _VALUES[name](value)
        group = options["S3"] if name in _S3_ARGUMENTS else options
        group[_FIELDS.get(name, name.replace("_", ""))] = value
    return options
