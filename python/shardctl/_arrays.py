"""Memory that Go lends, and values that Python makes, as torch tensors or NumPy arrays."""

import ctypes
import importlib
import importlib.util
import math
import weakref
from typing import Any

import numpy as np

from . import _native

_CAPSULE_NAME = b"dltensor"  # a capsule keeps the pointer, so this must live for good
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Arrays:
    """Makes arrays of one kind: "torch", "numpy", or by default torch where it is installed."""

    def __init__(self, kind: str | None) -> None:
        if kind not in (None, "torch", "numpy"):
            raise ValueError(f"arrays is {kind!r}, and must be 'torch' or 'numpy'")
        use_torch = kind == "torch" or (kind is None and importlib.util.find_spec("torch") is not None)
        self.torch: Any = importlib.import_module("torch") if use_torch else None

    def borrow(self, lent: dict[str, Any]) -> Any:
        """Wraps one of Go's tensors, which is given back when the last view of it is gone."""
        if self.torch:
            tensor = self.torch.from_dlpack(_new_capsule(lent["dlpack"], _CAPSULE_NAME, None))
            return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor
        dtype = np.dtype(lent["dtype"])
        memory = (ctypes.c_char * (math.prod(lent["shape"]) * dtype.itemsize)).from_address(lent["address"])
        weakref.finalize(memory, _native.library().shardctl_return_tensor, lent["dlpack"]).atexit = False
        array = np.frombuffer(memory, dtype).reshape(lent["shape"])
        return array.transpose(0, 3, 1, 2) if array.ndim == 4 else array

    def adopt(self, array: "np.ndarray[Any, Any]") -> Any:
        return self.torch.from_numpy(array) if self.torch and array.dtype.kind in "biufc" else array

    def collate(self, values: list[Any]) -> Any:
        """Stacks numbers, and arrays of one shape. Anything else stays a list."""
        if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            return self.adopt(np.asarray(values))
        if all(hasattr(value, "shape") and value.shape == values[0].shape for value in values):
            if self.torch and all(isinstance(value, self.torch.Tensor) for value in values):
                return self.torch.stack(values)
            return self.adopt(np.stack(values))
        return values
