"""Tells one version of a function from another, so that their results are never mixed."""

import copyreg
import functools
import hashlib
import logging
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _wire

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# Any other name counts, as max_rank must: ranks that differ in one are refused, which is safer than stale results.
_OF_ONE_RANK = re.compile(
    r"(?i)(.*_)?(device|gpu|pid)(_?id|_index)?|_*((local|global|world|node|dp|ddp|my|proc|process|worker|gpu)_)*rank"
)
_UNSTABLE = re.compile(r" at 0x[0-9a-f]+|cuda:\d+")
_WEIGHTS_SEEN = 16  # of each tensor, which tells checkpoints apart


def fingerprint(*values: Any) -> str:
    """A hash of the user's code, and of the values and models that it refers to."""
    digest = hashlib.sha256()
    for part in _parts(values, {}):
        digest.update(part.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:12]


def _is_installed(value: Any) -> bool:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None) or ""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return name.startswith("shardctl") or (file.startswith(_INSTALLED) if file else name != "__main__")


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if value is None or isinstance(value, str | bytes | int | float):
        yield "cuda" if isinstance(value, str) and _UNSTABLE.fullmatch(value) else repr(value)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif id(value) not in seen:
        seen[id(value)] = value  # which keeps its id from being used again
        yield type(value).__qualname__
        for member in _members(value):
            yield from _parts(member, seen)


def _members(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if type(value) is dict:
        return [entry for entry in value.items() if not _OF_ONE_RANK.fullmatch(str(entry[0]))]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.BuiltinMethodType):
        return [value.__name__, value.__self__]
    if isinstance(value, np.ndarray):
        return [value.shape, value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()]
    if _wire.is_tensor(value):
        return [str(value.shape), None if value.is_meta else str(value.detach().flatten()[:_WEIGHTS_SEEN].tolist())]
    if isinstance(value, types.FunctionType | type):
        return [value.__qualname__, getattr(value, "__wrapped__", None)] if _is_installed(value) else _code_of(value)
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module):
        return [type(value), repr(value), dict(value.state_dict()), [_settings_of(part) for part in value.modules()]]
    if hasattr(type(value), "fingerprint"):
        return [value.fingerprint]
    if type(value).__module__.startswith("pandas") and hasattr(type(value), "to_csv"):  # its repr leaves out rows
        return [_UNSTABLE.sub("", value.to_csv())]
    if isinstance(value, logging.Logger):
        return []
    if type(value).__module__.startswith("torchvision.transforms"):
        return [type(value), vars(value)]
    if _is_installed(type(value)) and hasattr(type(value), "get_vocab"):  # a tokenizer, whose repr has only its size
        return [_UNSTABLE.sub("", repr(value)), repr(sorted(value.get_vocab().items()))]
    if _is_installed(type(value)):
        is_data = isinstance(value, Mapping) and type(value).__module__ != "os"  # the environment differs by run
        return [dict(value)] if is_data else [] if isinstance(value, Mapping) else [_UNSTABLE.sub("", repr(value))]
    slots = {name: getattr(value, name, None) for name in copyreg._slotnames(type(value))}  # type: ignore[attr-defined]
    return [type(value), slots | dict(getattr(value, "__dict__", {})), dict(value) if isinstance(value, dict) else None]


def _settings_of(module: Any) -> dict[str, Any]:
    """The plain attributes of one of torch's modules, which its repr may leave out."""
    plain = (str, int, float, tuple, types.FunctionType)
    own = {name: value for name, value in vars(module).items() if name[0] != "_" and isinstance(value, plain)}
    return own | {"training": None}  # which the function may set


def _code_of(value: Any) -> list[Any]:
    if isinstance(value, type):
        own = {name: member for name, member in vars(value).items() if callable(member) or name[:1] != "_"}
        return [value.__bases__, own]
    cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    used = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    names = list(dict.fromkeys(_names_in(value.__code__)))
    used |= {name: value.__globals__[name] for name in names if name in value.__globals__}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, used, *_in_modules(used, names, set())]


def _in_modules(values: dict[str, Any], names: list[str], seen: set[str]) -> Iterator[dict[str, Any]]:
    """What has one of the names in the user's own modules among the values, as clean has in helpers.clean."""
    for module in values.values():
        if isinstance(module, types.ModuleType) and not _is_installed(module) and module.__name__ not in seen:
            seen.add(module.__name__)
            yield (members := {name: vars(module)[name] for name in names if name in vars(module)})
            yield from _in_modules(members, names, seen)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)
