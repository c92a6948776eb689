"""Prints, as JSON, fields that NumPy, webdataset and the wave module wrote, each with the arrays that it holds."""

import base64
import gzip
import io
import json
import wave
from collections.abc import Iterator
from typing import Any

import numpy as np
from webdataset import tenbin

DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
Case = tuple[str, bytes, dict[str, Any]]
random = np.random.default_rng(0)


def draw(dtype: str, shape: tuple[int, ...]) -> Any:
    values = np.asarray(random.integers(0, 2 if dtype == "bool" else 120, shape))
    return np.asarray(values * (1 + 2j) if "complex" in dtype else values).astype(dtype)


def npy_cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for shape in [(), (5,), (0, 3), (2, 3, 4)]:
            for order, memory, version in [("<", "C", 1), (">", "C", 2), ("<", "F", 3), (">", "F", 1)]:
                array, file = draw(dtype, shape), io.BytesIO()
                stored = array.astype(array.dtype.newbyteorder(order), order=memory)
                np.lib.format.write_array(file, stored, version=(version, 0))
                yield f"{dtype}{order}{memory}.npy", file.getvalue(), {"": array}


def collection_cases() -> Iterator[Case]:
    arrays = {"depth": np.asfortranarray(draw(">f4", (3, 5))), "a/b": draw("int64", ()), "none": draw("uint8", (0,))}
    for save in np.savez, np.savez_compressed:
        file = io.BytesIO()
        save(file, **arrays)
        yield f"{save.__name__}.npz", file.getvalue(), arrays
        yield f"{save.__name__}.npz.gz", gzip.compress(file.getvalue()), arrays
    tensors = [draw(dtype, (3, 7)) for dtype in DTYPES if dtype in tenbin.long_to_short]
    file = io.BytesIO()
    tenbin.write(file, tensors)
    yield "ten", file.getvalue(), {str(i): tensor for i, tensor in enumerate(tensors)}


def wav_cases() -> Iterator[Case]:
    for width in 1, 2, 3, 4:
        for channels in 1, 2:
            top = 2 ** (8 * width - 1)
            samples = random.integers(-top, top, (11, channels))
            samples[:2, 0] = -top, top - 1
            stored = (samples + 128 if width == 1 else samples).astype("<i8")
            file = io.BytesIO()
            with wave.open(file, "wb") as sound:
                sound.setparams((channels, width, 22050, 0, "NONE", ""))
                sound.writeframes(stored.view("u1").reshape(-1, 8)[:, :width].tobytes())
            yield f"{width}x{channels}.wav", file.getvalue(), {"22050": (samples / top).astype("float32")}


def refused_cases() -> Iterator[Case]:
    for cause, array in [("pickle", [{}, None]), ("U3", ["abc"]), ("records", np.zeros(2, "i4,f4"))]:
        file = io.BytesIO()
        np.save(file, np.array(array))
        yield f"{cause}.npy", file.getvalue(), {}
        file = io.BytesIO()
        np.savez(file, inner=np.array(array))
        yield f"{cause}.npz", file.getvalue(), {}


def describe(array: Any) -> dict[str, Any]:
    native = array.astype(array.dtype.newbyteorder("="))
    return {"DType": array.dtype.name, "Shape": array.shape, "Data": base64.b64encode(native.tobytes("C")).decode()}


if __name__ == "__main__":
    cases = [
        {"Field": field, "Data": base64.b64encode(data).decode(), "Arrays": {k: describe(a) for k, a in arrays.items()}}
        for field, data, arrays in [*npy_cases(), *collection_cases(), *wav_cases(), *refused_cases()]
    ]
    print(json.dumps(cases))
