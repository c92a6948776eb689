"""Stream WebDataset shards into PyTorch: verified, cached, in an exact order."""

import importlib
from typing import TYPE_CHECKING, Any

from ._boxes import move_boxes
from ._loader import Loader
from ._native import Error
from ._precompute import precompute
from ._stages import Deterministic, Filter, Map
from ._translate import steps
from ._writer import Writer

if TYPE_CHECKING:
    from . import hf as hf
    from ._dataset import Dataset as Dataset

__all__ = ["Deterministic", "Error", "Filter", "Loader", "Map", "Writer", "move_boxes", "precompute", "steps"]


def __getattr__(name: str) -> Any:
    if name == "hf":
        return importlib.import_module(".hf", __name__)
    if name != "Dataset":
        raise AttributeError(f"module 'shardctl' has no attribute {name!r}")
    from ._dataset import Dataset  # it needs torch, which nothing else does

    return Dataset
