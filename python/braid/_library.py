"""Shared libraries that hold their weights: writing them, and calling them from Python."""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from braid import _arrays, _native, _program, _progress
from braid._kernel import Kernel
from braid._program import Program, Source

# By device and inode. A library has threads of its own, so it is never unloaded.
_opened: dict[tuple[int, int], ctypes.CDLL] = {}


def write(source: Source, weights: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    layouts = {name: _arrays.inspect(f"argument '{name}'", x) for name, x in weights.items()}
    program = _program.build(source, layouts, for_library=True)
    values = tuple(weights[weight.name] for weight in program.weights)
    runtimes = Path(_native.__file__).with_name("lib")
    with _progress.shown("writing a library"):
        try:
            _native.write_library(program.code, values, os.fsencode(path), bytes(runtimes))
        except ValueError as error:
            raise OSError(str(error).removeprefix("error: ")) from None


def _open(path: str | os.PathLike[str]) -> ctypes.CDLL:
    """The loader knows a library by its name, and would miss that a file has been replaced."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if (key := (status.st_dev, status.st_ino)) not in _opened:
            kept = os.dup(file.fileno())
            try:
                _opened[key] = ctypes.CDLL(name := f"/proc/self/fd/{kept}")
            except OSError as error:
                os.close(kept)
                raise OSError(str(error).replace(name, os.fspath(path))) from None
    return _opened[key]


class _Loaded(Kernel):
    def __init__(self, path: str | os.PathLike[str], threads: int | None) -> None:
        library = _open(path)
        if not hasattr(library, "braidDescription"):
            raise ValueError(f"{os.fspath(path)!r} is not a library that Braid has exported")
        source = Source(b"", os.path.abspath(path), None, "host", threads)
        self._program = Program(source, b"", ctypes.string_at(library.braidDescription))
        self._weights = {}
        function, sizes = (
            ctypes.cast(library[self._program.library[name]], ctypes.c_void_p).value or 0
            for name in ("entry", "sizes")
        )
        inputs, outputs = self._program.inputs, self._program.outputs
        _native.Kernel.__init__(self, function, sizes, inputs, outputs, _arrays.CPU, threads or 0)

    def bind(self, /, **weights: Any) -> NoReturn:
        raise TypeError("an exported library is compiled already; bind before exporting")

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self._program.source.file_name, self._program.source.threads)


def load(path: str | os.PathLike[str], threads: int | None = None) -> Kernel:
    """The kernel of a library from `braid.pytorch.export` or `Function.export`.

    A library is code, so load only one that you trust.
    """
    return _Loaded(path, threads)
