"""Memory that Go lends, and values that Python makes, as torch tensors or NumPy arrays."""

import contextlib
import ctypes
import importlib
import importlib.util
import math
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native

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
        dtype, shape = np.dtype(self._lent["dtype"]), self._lent["shape"]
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

    def borrow(self, loan: Loan, channels_last: bool, for_threads: bool) -> Any:
        """Wraps one of Go's tensors, which is given back when the last view of it is gone."""
        if not self.torch:
            return np.moveaxis(loan.as_numpy(), -1, -3) if channels_last else loan.as_numpy()
        if for_threads:
            loan.hand_over(_DEFAULT_STREAM)  # which is theirs, whatever the loop's is
        tensor = self.torch.from_dlpack(loan)
        return tensor.movedim(-1, -3) if channels_last else tensor

    def padding(self, rows: int, valid: int) -> Any:
        if self.gpu is None:
            return self._adopt(np.arange(rows) >= valid)
        return self.torch.arange(rows, device=self.device) >= valid  # a copy from the host would wait for the model

    def _adopt(self, array: "np.ndarray[Any, Any]") -> Any:
        return self._on_device(self.torch.from_numpy(array)) if self.torch and array.dtype.kind in "biufc" else array

    def _on_device(self, tensor: Any) -> Any:
        if self.gpu is None or tensor.is_cuda:
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def stack(self, values: list[Any], pad_value: float = 0) -> Any:
        """Stacks numbers, or arrays that differ in their first axis at most."""
        is_torch = self.torch and all(isinstance(value, self.torch.Tensor) for value in values)
        if is_number(values[0]) or all(value.shape == values[0].shape for value in values):
            return self._on_device(self.torch.stack(values)) if is_torch else self._adopt(np.asarray(values))
        longest = max(values, key=len)
        shape = (len(values), *longest.shape)
        padded = (
            longest.new_full(shape, pad_value) if is_torch else np.full(shape, pad_value, np.asarray(longest).dtype)
        )
        for row, value in enumerate(values):
            if len(value):
                padded[row, : len(value)] = value
        return self._on_device(padded) if is_torch else self._adopt(padded)

    def tensor_of(self, value: Any) -> Any:
        """Converts an array, a number or nested lists of numbers. Anything else gives None."""
        if self.torch and isinstance(value, self.torch.Tensor):
            return self._on_device(value)
        array = as_array(value)
        return None if array is None else self._adopt(np.array(array))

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


def as_array(value: Any) -> "np.ndarray[Any, Any] | None":
    if isinstance(value, list | tuple) and not value:
        return np.zeros(0, np.int64)  # like the token ids of other texts
    with contextlib.suppress(ValueError):  # lists of unequal length
        if not isinstance(value, Mapping) and (array := np.asarray(value)).dtype.kind in "biufc":
            return array.astype(array.dtype.newbyteorder("="), copy=False)
    return None
