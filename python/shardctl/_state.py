"""Saved states, in a form that torch.distributed.checkpoint brings back whole.

It takes nested dicts and lists apart, and loads only the keys that a fresh state has. So every state has every key,
with None for what does not apply, and none of its values holds a dict in a list.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from . import _callers


class State(dict[str, Any]):
    """A dict that takes on the keys of the checkpoint that is loaded into it, since an earlier release saved others."""

    def items(self) -> Any:
        if "torch.distributed.checkpoint" in sys.modules:
            for given in _callers.variables_of("set_up_planner"):
                saved_paths = getattr(given.get("metadata"), "planner_data", None)
                own_path = _path_of(self, given.get("state_dict"))
                if isinstance(saved_paths, Mapping) and own_path is not None:
                    self._fit(
                        path[len(own_path) :] for path in saved_paths.values() if path[: len(own_path)] == own_path
                    )
        return super().items()

    def _fit(self, paths: Iterable[tuple[str | int, ...]]) -> None:
        fitted: dict[str, Any] = {}
        for path in filter(None, paths):
            level = fitted
            for name in path[:-1]:
                level = level.setdefault(str(name), {})
            level[str(path[-1])] = None
        if fitted and (fitted.keys() != self.keys() or any(fitted.values())):
            self.clear()
            self.update(fitted)

    def __reduce__(self) -> Any:
        """Pickles as a class that torch.load trusts, and that needs no shardctl."""
        return OrderedDict, (), None, None, iter(super().items())


def _path_of(wanted: State, within: Any) -> tuple[str | int, ...] | None:
    if within is wanted:
        return ()
    if isinstance(within, Mapping):
        members: Iterable[tuple[str | int, Any]] = ((str(name), within[name]) for name in within)
    else:
        members = enumerate(within if isinstance(within, list) else ())
    for name, member in members:
        if (rest := _path_of(wanted, member)) is not None:
            return name, *rest
    return None


def from_go(state: Mapping[str, Any], keys: Iterable[str], **more: Any) -> State:
    whole = State({**dict.fromkeys(keys), **state, **more})
    whole["mixes"] = whole["mixes"] and tuple(whole["mixes"])
    return whole


def for_go(state: Mapping[str, Any]) -> dict[str, Any]:
    mixes = state.get("mixes")
    if isinstance(mixes, Mapping):  # a list that a checkpoint has taken apart
        mixes = [mixes[place] for place in sorted(mixes, key=int)]
    return {**state, "mixes": mixes}
