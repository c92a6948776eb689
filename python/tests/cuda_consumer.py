"""Runs Loader(device="cuda") against the driver double, in a process that finds it as libcuda.so.1.

torch has no CUDA here. Its own from_dlpack still negotiates the stream; then, in place of making a GPU tensor, this
queues a copy to the host on that stream and drops the tensor at once, as a loop does that is far ahead of its GPU.
"""

import ctypes
import math
import sys
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import pytest
import torch

import shardctl

driver = ctypes.CDLL("libcuda.so.1")


class Managed(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("dimensions", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", c_void_p),
        ("offset", ctypes.c_uint64),
        ("context", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    ]


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, f"the driver refused {name}"


def consume(capsule):
    get = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    lent = Managed.from_address(get(capsule, b"dltensor"))
    assert list(lent.device) == [2, 1]
    shape, dtype = lent.shape[: lent.dimensions], {(0, 64): torch.int64, (4, 16): torch.bfloat16}[lent.code, lent.bits]
    size, pinned = math.prod(shape) * dtype.itemsize, c_void_p()
    call("cuMemHostAlloc", byref(pinned), c_size_t(size), 0)
    call("cuMemcpyDtoHAsync_v2", pinned, c_void_p(lent.data), c_size_t(size), stream)
    addresses.add(lent.data)
    lent.deleter(ctypes.addressof(lent))
    return torch.frombuffer((ctypes.c_char * size).from_address(pinned.value), dtype=dtype).view(shape)


def run(source):
    """Returns whether every batch was the host's."""
    stages = [shardctl.Map("txt", "ids", lambda text, _: list(text.encode()))]
    settings = {"image": "center-crop=17,flip,normalize", "dtype": torch.bfloat16, "stages": stages, "tail": "pad"}
    want = list(shardctl.Loader(source, 2, **settings))
    with pytest.MonkeyPatch.context() as patch:
        arange = torch.arange
        patch.setattr(torch, "arange", lambda end, device: arange(end, device={"cuda:1": "cpu"}[device]))
        patch.setattr(torch._C, "_from_dlpack", consume)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream.value or 0))
        addresses.clear()
        with shardctl.Loader(source, 2, device="cuda", **settings) as loader:
            got = list(loader)
            assert loader.device == "cuda:1" and loader.stats()["uploaded_bytes"] > 101 * 17 * 17 * 3
    call("cuStreamSynchronize", stream)
    assert len(addresses) < 2 * len(got), "buffers were not reused"
    names = ["image", "cls", "ids", "ids.lengths", "__padding__"]
    return all(torch.equal(a[name], b[name]) for a, b in zip(got, want, strict=True) for name in names)


with pytest.raises(shardctl.Error, match="cannot use cuda:1"), pytest.MonkeyPatch.context() as patch:
    patch.setattr(torch.cuda, "is_available", lambda: False)
    shardctl.Loader(sys.argv[1], device="cuda")

context, stream, addresses = c_void_p(), c_void_p(), set()
call("cuDevicePrimaryCtxRetain", byref(context), 1)
call("cuCtxPushCurrent_v2", context)
print("default stream", run(sys.argv[1]))
call("cuStreamCreate", byref(stream), 1)
print("own stream", run(sys.argv[1]))


def gpu_of(current, reserved):
    """The loader is made before the framework has chosen a GPU, and LOCAL_RANK is 1."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        loader = shardctl.Loader(sys.argv[1], device="cuda")
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "device_count", lambda: 3)
        patch.setattr(torch.cuda, "current_device", lambda: current)
        patch.setattr(torch.cuda, "memory_reserved", reserved.__getitem__)
        with loader:
            return loader.device


print("chosen", gpu_of(2, [0, 0, 9]), gpu_of(0, [9, 0, 0]), gpu_of(0, [0, 9, 0]))

cached, emptied = [], []  # torch's cache holds all of the GPU's memory
for size in (2**power for power in range(26, 7, -1)):
    while driver.cuMemAlloc_v2(byref(block := c_void_p()), c_size_t(size)) == 0:
        cached.append(block)
torch.cuda.empty_cache = lambda: emptied.append(True)
with pytest.raises(shardctl.Error, match=r"out of GPU memory.*batch_size"):
    run(sys.argv[1])
torch.cuda.empty_cache = lambda: [call("cuMemFree_v2", cached.pop()) for _ in list(cached)]
print("full cache", run(sys.argv[1]), emptied, cached)

shardctl._native.hand_over = lambda tensor, stream: None
try:
    print("no hand-over", run(sys.argv[1]))
except shardctl.Error:
    print("no hand-over", False)
