"""Element types, by the names that NumPy, MLIR, DLPack and Braid's C interface give them."""

from typing import NamedTuple

# DLPack's type codes.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6


class DType(NamedTuple):
    mlir: str
    braid_type: int
    bits: int


# In the order of promotion.
DTYPES = {
    "bool": DType("i1", 5, 1),
    "int8": DType("i8", 6, 8),
    "int16": DType("i16", 7, 16),
    "int32": DType("i32", 8, 32),
    "int64": DType("i64", 9, 64),
    "float16": DType("f16", 3, 16),
    "bfloat16": DType("bf16", 4, 16),
    "float32": DType("f32", 1, 32),
    "float64": DType("f64", 2, 64),
}


def from_dlpack(code: int, bits: int) -> str:
    return "bool" if code == _BOOL else f"{_KINDS.get(code, 'float')}{bits}"


def from_braid(braid_type: int, unsigned: bool) -> str:
    name = next(name for name, dtype in DTYPES.items() if dtype.braid_type == braid_type)
    return "u" * (unsigned and name != "bool") + name


def name_of(dtype: object) -> str:
    """The name of a string, NumPy or PyTorch type that the expression layer computes in."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise TypeError(f"Braid has no dtype {name}; it has {', '.join(DTYPES)}")
    return name


def is_float(dtype: str) -> bool:
    return "float" in dtype


def widen(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is done."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def promote(*dtypes: str) -> str:
    if {"float16", "bfloat16"} <= set(dtypes):
        dtypes += ("float32",)
    return max(dtypes, key=list(DTYPES).index)
