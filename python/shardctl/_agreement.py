"""Makes sure that all ranks take their shares of one order, since with two orders samples repeat or are lost.

They compare through the process group's store, and none waits for another: a loader may exist on only some of them.
"""

import contextlib
import hashlib
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from . import _callers, _ranks
from ._native import Error, log
from ._ranks import Place

_PATIENCE_SECONDS = 5  # for a rank that is late

_made_at: Counter[str] = Counter()
_inherited_group: Any = None  # a forked process must not talk on its parent's connection to the store


def _default_group() -> Any:
    return sys.modules["torch.distributed"].group.WORLD if _ranks.in_process_group() else None


def _note_inherited_group() -> None:
    global _inherited_group
    _inherited_group = _default_group()


os.register_at_fork(after_in_child=_note_inherited_group)


def _is_inherited(group: Any) -> bool:
    """A DataLoader's worker may have been forked before it imported this module."""
    return group is _inherited_group or sys.modules["torch"].utils.data.get_worker_info() is not None


def _store() -> Any:
    return sys.modules["torch.distributed"].distributed_c10d._get_default_store()


class Agreement:
    """One loader's side of the comparison. Its counterparts are those that the same calls made on the other ranks."""

    def __init__(self, group: Any) -> None:
        calls = _callers.call_stack()
        _made_at[calls] += 1
        self._name = [calls, _made_at[calls], _ranks.members(group)]
        self._published: tuple[int, str] | None = None  # in which process group, and under which key
        self._difference: str | None = None
        self._begun_under: str | None = None  # the key at which this rank has been counted
        self._has_company = False

    def compare(self, place: Place, order: Mapping[str, Any]) -> None:
        """Shows the other ranks the settings that decide the order, and learns of any difference so far."""
        group = _default_group()
        if group is None or place.world_size == 1 or self._difference or _is_inherited(group):
            return
        # With a world size of their own and no group, ranks that read other data are taken for another job.
        is_ambiguous = self._name[2] is None and place.world_size != group.size()
        scope = [place.world_size, is_ambiguous and order.get("source"), os.environ.get("TORCHELASTIC_RESTART_COUNT")]
        key = "shardctl/" + hashlib.sha256(json.dumps([self._name, scope]).encode()).hexdigest()
        store = _store()
        with contextlib.suppress(RuntimeError):  # the rank that keeps the store may have ended
            if self._published != (id(group), key):
                own = json.dumps([group.rank(), order], default=float)
                self._difference = _describe(*json.loads(store.compare_set(key, "", own)), *json.loads(own))
                self._published = id(group), key
                if self._difference:
                    store.set(f"{key}/difference", self._difference)
            if store.check([f"{key}/difference"]):
                self._difference = store.get(f"{key}/difference").decode()

    def check(self, place: Place, order: Mapping[str, Any]) -> None:
        self.compare(place, order)
        if self._difference:
            raise Error(self._difference)

    def _shared_key(self) -> str | None:
        group = _default_group()
        is_current = self._published and self._published[0] == id(group) and not _is_inherited(group)
        return f"{self._published[1]}/begun" if self._published and is_current else None

    def note_beginning(self) -> None:
        if (key := self._shared_key()) and key != self._begun_under:
            with contextlib.suppress(RuntimeError):
                self._has_company, self._begun_under = _store().add(key, 1) > 1, key

    def warn_if_alone(self) -> None:
        """Follows an epoch. A script that validates on one rank would otherwise score only that rank's share."""
        if self._has_company or not (key := self._shared_key()):
            return
        self._has_company, deadline = True, time.monotonic() + _PATIENCE_SECONDS
        with contextlib.suppress(RuntimeError):
            while _store().add(key, 0) < 2:
                if time.monotonic() > deadline:
                    return log.warning(
                        "this rank has ended an epoch that no other rank has begun, so it has seen only its share of "
                        "the samples: a loader that one rank reads alone, as for validation, needs world_size=1"
                    )
                time.sleep(0.01)


def _describe(first_rank: int, first: Mapping[str, Any], rank: int, own: Mapping[str, Any]) -> str | None:
    name = next((name for name in own if own[name] != first.get(name)), None)
    if name is None:
        return None
    return (
        f"the ranks differ in {name}: rank {first_rank} has {first.get(name)!r:.40} and rank {rank} has "
        f"{own[name]!r:.40}, so samples would repeat or be lost. Give all ranks the same settings: the loader splits "
        "the data among them, and draws each sample's augmentation, by itself (a rank that reads alone takes "
        "world_size=1, and separate jobs each take their group=)"
    )


def order_of_reader(settings: Mapping[str, Any], state: Mapping[str, Any], is_indexed: bool) -> dict[str, Any]:
    """Takes from a state what the settings came to, since a source may lie under another path on each machine."""
    order = {name: state.get(name) for name in ("seed", "shuffle", "lanes", "window", "redeal", "repeats", "weights")}
    if not state["shuffle"] and not state.get("plan"):  # the seed then decides only the augmentation
        del order["seed"]
    return order | {
        "source": state["dataset"] if is_indexed else None,  # other shards are known by their paths and dates
        "the samples that split, where and the lists of keys select": state.get("selection"),
        "join": state.get("joined"),
        "the plan of the batches": state.get("plan"),
        "epoch_steps": state.get("epoch_steps"),
        "batch_size": int(settings["batch_size"]),
        "batch_budget": dict(settings["batch_budget"] or {}),
        "pack": dict(settings["pack"] or {}),
        'tail="drop"': settings["tail"] == "drop",
    }


def order_of_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Is for a Dataset, which opens its source only in the workers."""
    names = ["seed"] if settings["shuffle"] else []
    names += ["shuffle", "lanes", "window", "redeal", "repeats", "epoch_steps", "where", "balance"]
    names += ["split", "val_share", "split_seed", "split_by"]
    order = {name: settings[name] for name in names}
    order["weights"] = None if settings["weights"] is None else list(settings["weights"])
    for name in ("keep_keys", "drop_keys"):
        keys = settings[name]
        order[name] = None if keys is None else hashlib.sha256(json.dumps(sorted(keys)).encode()).hexdigest()
    return order
