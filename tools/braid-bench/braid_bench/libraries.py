"""Loads the peers that are libraries, and builds those that are source."""

import ctypes
import importlib
import importlib.metadata
import os
import shlex
import tempfile
from functools import cache
from pathlib import Path

from braid_testing.kernel import BraidError, run_tool

_CC = os.environ.get("BRAID_CC", "cc")


@cache
def mkl() -> ctypes.CDLL:
    # The pool that Braid and PyTorch use.
    os.environ["MKL_THREADING_LAYER"] = "GNU"
    _build(_CC, "vendor.c", "a C compiler", mode=ctypes.RTLD_GLOBAL)
    files = importlib.metadata.files("mkl") or []
    return ctypes.CDLL(str(next(x.locate() for x in files if x.name.startswith("libmkl_rt.so"))))


@cache
def openblas() -> ctypes.CDLL:
    # It has a pool of its own. Spinning for 2^22 cycles bridges the gaps between its calls,
    # and ends before the next contender is timed.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "22"
    package = importlib.import_module("scipy_openblas32")
    return ctypes.CDLL(str(Path(package.get_lib_dir(), package.get_library(fullname=True))))


def _build(
    compiler: str, source: str, needs: str, *options: str, mode: int = ctypes.RTLD_LOCAL
) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library, path = Path(folder, "peer.so"), Path(__file__).with_name("native") / source
        flags = "-O3", "-march=native", "-DNDEBUG", "-shared", "-fPIC"
        try:
            run_tool(*shlex.split(compiler), *flags, path, *options, "-o", library)
        except (BraidError, FileNotFoundError) as error:
            raise RuntimeError(f"cannot build {source}, which needs {needs}: {error}") from None
        return ctypes.CDLL(str(library), mode)


@cache
def repeater() -> ctypes.CDLL:
    return _build(_CC, "repeat.c", "a C compiler")


@cache
def libxsmm() -> ctypes.CDLL:
    libraries = "-lxsmm", "-lxsmmnoblas", "-lm", "-ldl", "-pthread"
    return _build(_CC, "xsmm.c", "libxsmm-dev", *libraries)


@cache
def eigen() -> ctypes.CDLL:
    # GCC's OpenMP is the pool that the others use.
    return _build("g++", "eigen.cc", "g++ and libeigen3-dev", "-fopenmp", "-I/usr/include/eigen3")
