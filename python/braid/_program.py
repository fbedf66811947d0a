"""From source to a program: compiled code that is not loaded yet.

The compiler runs in a process of its own. No source can then take the interpreter down, Ctrl-C
ends a compilation at once, and all its memory goes back to the system.
"""

import contextlib
import ctypes
import functools
import hashlib
import json
import logging
import marshal
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from braid import _arrays, _cache, _dtypes, _native, _progress
from braid._plan import Plan

log = logging.getLogger("braid")

_MOST_THREADS = 4096

# threadpoolctl limits only the libraries that are loaded, and a first call would be too late.
with contextlib.suppress(OSError):
    ctypes.CDLL("libgomp.so.1")


class CompileError(ValueError):
    """The source cannot be compiled. The message holds the compiler's diagnostics."""

    __module__ = "braid"


@dataclass(frozen=True)
class Operand:
    """An argument or result of a kernel. None in `shape` is a dynamic size."""

    type: int
    unsigned: bool
    shape: tuple[int | None, ...]
    name: str = ""
    # A number, which stays in the host's memory.
    scalar: bool = False
    # Whether it holds offsets, starts or lengths.
    layout: bool = False
    # The input whose offsets cut its rows into segments.
    offsets: int | None = None
    # For a memref that the kernel writes, its number among the inputs.
    argument: int | None = None
    # MLIR's name for an 8-bit float.
    narrow_float: str = ""

    @property
    def dtype(self) -> str:
        return _dtypes.from_braid(self.type, self.unsigned, self.narrow_float)

    @property
    def dlpack_code(self) -> int:
        return _dtypes.to_dlpack(self.dtype)

    def __repr__(self) -> str:
        text = self.dtype + ("" if self.scalar else _arrays.format_shape(self.shape))
        return f"{self.name}: {text}" if self.name else text


@dataclass(frozen=True)
class Source:
    """Text or bytecode, and how to compile it."""

    contents: bytes
    file_name: str
    entry: str | None
    target: str
    threads: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.target, str) or not isinstance(self.entry, str | None):
            raise TypeError("target and entry must be strings")
        if self.threads is not None and not (
            isinstance(self.threads, int) and 1 <= self.threads <= _MOST_THREADS
        ):
            raise ValueError(f"threads is {self.threads!r}, expected 1 to {_MOST_THREADS} or None")

    @property
    def device_type(self) -> int:
        return _arrays.CUDA if self.target.startswith("sm_") else _arrays.CPU


class Program:
    def __init__(self, source: Source, code: bytes, description: bytes | None = None) -> None:
        described = json.loads(description or _native.describe_program(code))
        self.source, self.code = source, code
        self.name: str = described["name"]
        self.inputs, self.outputs, self.weights = (
            [Operand(**{**fields, "shape": tuple(fields["shape"])}) for fields in described[kind]]
            for kind in ("inputs", "outputs", "weights")
        )
        self.remarks: list[dict[str, Any]] = described["remarks"]
        self.library: dict[str, Any] = described.get("library", {})

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.remarks)


@functools.cache
def _identify(target: str) -> bytes:
    """All that compiled code depends on beside its source."""
    # The file tells apart the builds of one version. The host is there as it runs the code.
    status = os.stat(_native.__file__)
    try:
        machines = [_native.describe_target(name) for name in dict.fromkeys(("host", target))]
    except ValueError as error:
        raise CompileError(str(error)) from None
    return repr((_native.version, status.st_size, status.st_mtime_ns, machines)).encode()


def _count_threads(source: Source) -> int:
    """The threads to plan for; zero leaves that to the target."""
    if source.threads or source.target != "host":
        return source.threads or 0
    # The compiler's process cannot count them: it inherits the one core of OMP_PROC_BIND.
    found = re.search(rb'"threads" = (\d+)', _identify("host"))
    return min(int(found[1]), _MOST_THREADS) if found else 0


def _run_compiler(arguments: tuple[Any, ...]) -> bytes:
    script = Path(__file__).with_name("_worker.py")
    done = subprocess.run(
        [sys.executable, "-P", "-S", script, _native.__file__],
        input=marshal.dumps(arguments),
        capture_output=True,
        check=False,
    )
    # The first byte only tells the compiler that this process lives.
    if done.returncode or not (result := done.stdout[1:]):
        printed = done.stderr.decode(errors="replace")[-2000:]
        raise CompileError(f"the compiler ended with status {done.returncode}\n{printed}".strip())
    answer: tuple[bytes | None, bytes] = marshal.loads(result)
    code, messages = answer[0], answer[1].decode(errors="replace").strip()
    if code is None:
        raise CompileError(messages.replace("with --entry", "with entry="))
    if messages:
        log.info("%s", messages)
    return code


def build(
    source: Source, weights: Mapping[str, _arrays.Layout], for_library: bool = False
) -> Program:
    """The program from the cache, or else from the compiler. It holds no weight's values."""
    layouts = []
    for name, layout in weights.items():
        if (dtype := _dtypes.DTYPES.get(layout.dtype.removeprefix("u"))) is None:
            raise TypeError(f"argument '{name}' is {layout.dtype}, which no kernel takes")
        layouts.append((name, dtype.braid_type, layout.shape))
    options = os.fsencode(source.file_name), source.entry, source.target, _count_threads(source)
    digest = hashlib.sha256(
        _identify(source.target) + repr((options, layouts, for_library)).encode()
    )
    digest.update(source.contents)
    key = digest.hexdigest()
    if (code := _cache.read(key)) is not None:
        with contextlib.suppress(ValueError):
            return Program(source, code)
    log.debug("compiling %s for %s", source.file_name, source.target)
    with _progress.shown("compiling"):
        code = _run_compiler((source.contents, *options, layouts, for_library))
    _cache.write(key, code)
    return Program(source, code)
