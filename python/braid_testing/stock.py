"""Calls what the manual's recipe for stock tools makes of a function."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing.elements import Array

_RECIPE = Path(__file__).parents[2] / "docs/examples/stock_tools.sh"
_free = ctypes.CDLL(None).free
_free.argtypes = [ctypes.c_void_p]


def _describe(array: Array) -> ctypes.Array[ctypes.c_int64]:
    """Upstream's descriptor of a memref: two pointers, an offset, sizes and strides."""
    strides = (stride // array.itemsize for stride in array.strides)
    fields = [array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides]
    return (ctypes.c_int64 * len(fields))(*fields)


class StockCall:
    """`main` of `text`, which returns one f32 tensor of `rank`, bound to `inputs`.

    With more than one thread it is built for OpenMP, which decides how many run.
    """

    def __init__(self, text: str, inputs: Sequence[Array], rank: int, target: str, threads: int):
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(folder, "f.mlir"), Path(folder, "f.so")
            source.write_text(text)
            mode = "openmp" if threads > 1 else "serial"
            compiler = shlex.split(os.environ.get("BRAID_CC", "cc"))
            subprocess.run(
                ["sh", _RECIPE, mode, target, str(threads), source, library],
                check=True,
                env={**os.environ, "CC": " ".join(compiler)},
            )
            self._function = ctypes.CDLL(str(library))._mlir_ciface_main
        self._inputs, self._rank = inputs, rank
        self._result = (ctypes.c_int64 * (3 + 2 * rank))()
        self._arguments = [self._result, *map(_describe, inputs)]

    def __call__(self) -> "StockCall":
        _free(self._result[0])
        self._function(*self._arguments)
        return self

    def result(self) -> Array:
        """A copy of what the last call returned."""
        start = ctypes.cast(self._result[1] + 4 * self._result[2], ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(start, self._result[3 : 3 + self._rank]).copy()
