"""Memory that Go lends, as torch tensors or NumPy arrays."""

import contextlib
import ctypes
import importlib
import importlib.util
import math
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native, _wire

_CAPSULE_NAME = b"dltensor"  # a capsule keeps the pointer, so this must live for good
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_DL_CPU, _DL_CUDA = 1, 2
_DEFAULT_STREAM, _NO_WAIT = 1, -1  # as DLPack numbers them


class Loan:
    """One of Go's tensors, as a DLPack producer that is consumed once. If it never is, it goes back by itself."""

    def __init__(self, lent: dict[str, Any], gpu: int | None) -> None:
        self._lent, self._gpu = lent, gpu
        self._give_back = weakref.finalize(self, _native.library().shardctl_return_tensor, lent["dlpack"])
        self._give_back.atexit = False

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DL_CPU, 0) if self._gpu is None else (_DL_CUDA, self._gpu)

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> Any:
        if stream != _NO_WAIT:
            self.hand_over(stream or _DEFAULT_STREAM)
        self._give_back.detach()
        return _new_capsule(self._lent["dlpack"], _CAPSULE_NAME, None)

    def hand_over(self, stream: int) -> None:
        if self._gpu is not None:
            _native.hand_over(self._lent["dlpack"], stream)

    def as_numpy(self) -> "np.ndarray[Any, Any]":
        """NumPy's own import of DLPack would make the array read-only."""
        dtype, shape = _wire.numpy_type(self._lent["dtype"]), self._lent["shape"]
        memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(self._lent["address"])
        memory.loan = self
        return np.frombuffer(memory, dtype).reshape(shape)


class Arrays:
    """Makes arrays of one kind: "torch", "numpy", or by default torch where it is installed."""

    def __init__(self, kind: str | None, device: str, dtype: str) -> None:
        if kind not in (None, "torch", "numpy"):
            raise ValueError(f"arrays is {kind!r}, and must be 'torch' or 'numpy'")
        use_torch = kind == "torch" or (kind is None and importlib.util.find_spec("torch") is not None)
        if not use_torch and (device.startswith("cuda") or dtype == "bfloat16"):
            raise ValueError("NumPy has neither GPU arrays nor bfloat16, so those need torch")
        self.torch: Any = importlib.import_module("torch") if use_torch else None
        self.device = "cpu"
        self.gpu: int | None = None

    def move_to(self, device: str) -> None:
        """Takes the name of the device that Go has opened."""
        if device != "cpu":
            if not self.torch.cuda.is_available():
                raise _native.Error(
                    f"torch {self.torch.__version__} cannot use {device}: it needs a build for this CUDA"
                )
            self.device, self.gpu = device, int(device.removeprefix("cuda:"))

    def borrow(self, loan: Loan) -> Any:
        """Wraps one of Go's tensors, which is given back when the last view of it is gone."""
        return self.torch.from_dlpack(loan) if self.torch else loan.as_numpy()

    def adopt(self, array: Any) -> Any:
        """Wraps an array in the host's memory."""
        return self.torch.from_numpy(array) if self.torch and isinstance(array, np.ndarray) else array

    def channels_first(self, pictures: Any) -> Any:
        return pictures.movedim(-1, -3) if self.torch else np.moveaxis(pictures, -1, -3)

    def padding(self, rows: int, valid: int) -> Any:
        if self.gpu is None:
            return self.adopt(np.arange(rows) >= valid)
        return self.torch.arange(rows, device=self.device) >= valid  # a copy from the host would wait for the model

    @staticmethod
    def blank_like(value: Any, rows: int) -> Any:
        """Zeros or Nones in place of value, in so many rows. It holds on to none of value's memory."""
        if not is_array(value):
            return [None] * rows
        shape = (rows, *value.shape[1:]) if value.ndim else ()
        return value.new_zeros(shape) if hasattr(value, "new_zeros") else np.zeros(shape, value.dtype)


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "ndim")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (is_array(value) and value.ndim == 0)


def as_array(value: Any) -> Any:
    """Returns a tensor or an array of numbers, or None for a value that is not numbers."""
    if _wire.is_tensor(value):
        return value
    if isinstance(value, list | tuple) and not value:
        return np.zeros(0, np.int64)  # like the token ids of other texts
    if isinstance(value, Mapping | str | bytes):
        return None
    with contextlib.suppress(ValueError):  # lists of unequal length
        array = np.asarray(value)
        may_be_rounded = array is not value and array.dtype == np.float64 and (np.abs(array) >= 2**63).any()
        if may_be_rounded and all(type(number) is int for number in np.asarray(value, object).flat):
            return np.asarray(value, np.uint64) if array.min() >= 0 else None
        return array if array.dtype.kind in "biufc" else None
    return None
