"""MLIR's element types as NumPy holds them."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# NumPy has no bf16, so its bits travel as uint16.
STORAGE: dict[str, type[np.generic]] = {
    "bf16": np.uint16,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
}


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


def bit_width(element: str) -> int:
    return int(element.lstrip("bfi"))


def encode(values: Array, element: str) -> Array:
    """Rounds `values` to `element` and returns them as a kernel reads them."""
    if element != "bf16":
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(STORAGE[element], order="C")
    bits = np.asarray(values).astype(np.float32, order="C").view(np.uint32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.asarray(nearest_even).astype(np.uint16)


def decode(stored: Array, element: str) -> Array:
    """The inverse of `encode`; floats come back as float64."""
    if element == "bf16":
        stored = np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64) if is_float(element) else stored


def literal(value: float, element: str) -> str:
    """Spells `value` as an MLIR literal; floats in hexadecimal, which covers -inf and NaN."""
    if not is_float(element):
        return str(int(value))
    stored = encode(np.array([value], np.float64), element).tobytes()
    (bits,) = struct.unpack({2: "H", 4: "I", 8: "Q"}[len(stored)], stored)
    return f"0x{bits:X}"


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference as a share of the largest expected value.

    It is infinite unless both have the same shape and the same NaNs and infinities.
    """
    finite = np.isfinite(expected)
    if actual.shape != expected.shape or not (
        np.array_equal(finite, np.isfinite(actual))
        and np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    ):
        return np.inf
    wanted = expected[finite].astype(np.float64)
    difference = float(np.abs(actual[finite] - wanted).max(initial=0))
    return difference / max(float(np.abs(wanted).max(initial=0)), 1e-30)
