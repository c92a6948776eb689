"""The user's functions that run on one value of each sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Map:
    """Sets target to function(value of source, rng). rng depends on the seed, the epoch and the sample alone.

    source is a field, an earlier stage's target, "image", "mask", or None for the whole sample as a dict.
    """

    source: str | None
    target: str
    function: Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Filter:
    """Turns a sample into padding unless function(value of source, rng) is true, so that ranks keep in step.

    The value is None where the sample lacks the field. With padding="drop" the batch is shorter instead.
    """

    source: str | None
    function: Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Deterministic:
    """Sets target to function(value of source), which cache_decoded keeps. Change version whenever function changes."""

    source: str
    target: str
    version: str
    function: Callable[[Any], Any]
    returns: Literal["array", "str", "bytes"] = "array"


Stage = Map | Filter | Deterministic
