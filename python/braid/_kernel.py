"""Loaded kernels: binding weights, converting arguments, and saying what is wrong with them."""

import numbers
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from braid import _arrays, _dtypes, _native, _program, _ragged, _weights
from braid._plan import Plan
from braid._program import Operand, Program, Source

_OUT_OF_MEMORY, _INVALID_ARGUMENT, _CHECK_FAILED = 3, 1, 2


class Kernel(_native.Kernel):
    """A compiled function, from `braid.compile`.

    Call it with its arguments, by position or by name. It returns new arrays of the arguments'
    library, or writes to `out`. On a GPU it is queued on `stream`, or else on the stream that
    the library has made current.
    """

    __module__ = "braid"

    def __init__(self, program: Program, weights: Mapping[str, Any]) -> None:
        source = program.source
        self._program, self._weights = program, weights
        constants = tuple(weights[weight.name] for weight in program.weights)
        super().__init__(
            program.code,
            constants,
            program.inputs,
            program.outputs,
            source.device_type,
            source.threads or 0,
        )

    @property
    def inputs(self) -> list[Operand]:
        """The arguments that a call takes, each with a `name`, `dtype` and `shape`."""
        return [x for x in self._program.inputs if x.name not in self._weights]

    @property
    def outputs(self) -> list[Operand]:
        return [x for x in self._program.outputs if x.argument is None]

    @property
    def plan(self) -> Plan:
        return self._program.plan

    def bind(self, /, **weights: Any) -> "Kernel":
        """A kernel with these arguments fixed to their present values, and packed once."""
        operands = {x.name: x for x in self.inputs}
        copies = {}
        for name, value in weights.items():
            if name not in operands:
                raise TypeError(f"{self!r} has no argument '{name}' to bind")
            label = f"argument '{name}'"
            copies[name] = _weights.snapshot(label, _from_number(label, operands[name], value))
            _check(label, operands[name], _arrays.inspect(label, copies[name]))
        return load(self._program.source, {**self._weights, **copies})

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(repr, x)) for x in (self.inputs, self.outputs))
        return f"{self._program.name}({inputs}) -> ({outputs})"

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self._program.source, self._weights)

    def _convert_and_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Takes each call that the extension module could not make as it stood."""
        inputs = self._program.inputs
        names = [x.name for x in self.inputs]
        out, stream = (None if x in names else kwargs.pop(x, None) for x in ("out", "stream"))
        if len(args) > len(names):
            raise TypeError(f"{self!r} takes {len(names)} arguments, but got {len(args)}")
        given = dict(zip(names, args, strict=False))
        for name in kwargs:
            if name in given or name not in names:
                problem = "got two values for" if name in given else "has no"
                raise TypeError(f"{self!r} {problem} argument '{name}'")
        given = {**self._weights, **given, **kwargs}
        batches = self._unpack_batches(given)
        if missing := [f"'{x.name}'" for x in inputs if x.name not in given]:
            raise TypeError(f"{self!r} lacks argument {', '.join(missing)}")
        if stream is not None and self._program.source.device_type == _arrays.CPU:
            raise ValueError("stream is given, but this kernel runs on the CPU")
        if stream is not None and not (type(stream) is int and 0 <= stream < 2**64):
            raise TypeError(f"stream is {stream!r}, expected the integer handle of a CUDA stream")

        written = {x.argument for x in self._program.outputs}
        devices: list[tuple[str, _arrays.Layout]] = []
        arguments = tuple(
            self._convert(f"argument '{x.name}'", x, given[x.name], i in written, devices)
            for i, x in enumerate(inputs)
        )
        if out is not None:
            out = tuple(out) if isinstance(out, tuple | list) else (out,)
            if len(out) != len(self.outputs):
                raise TypeError(f"out has {len(out)} arrays, expected {len(self.outputs)}")
            for i, (operand, array) in enumerate(zip(self.outputs, out, strict=True)):
                self._convert(self._name_result(i), operand, array, True, devices)
        results = self._run(arguments, out, stream)
        if not batches or not self.outputs:
            return results
        several = isinstance(results, tuple)
        results = tuple(
            _repack(array, batches.get(operand.offsets))
            for operand, array in zip(self.outputs, results if several else [results], strict=True)
        )
        return results if several else results[0]

    def _unpack_batches(self, given: dict[str, Any]) -> dict[int | None, Any]:
        """Replaces ragged batches by their values, and fills in the offsets that cut them."""
        inputs = self._program.inputs
        batches: dict[int | None, Any] = {}
        for operand in inputs:
            original = given.get(operand.name)
            jagged = _ragged.is_jagged(original)
            batch, axis = _ragged.from_jagged(original) if jagged else (original, 0)
            if not isinstance(batch, _ragged.Ragged):
                continue
            label = f"argument '{operand.name}'"
            if operand.offsets is None:
                raise TypeError(f"{label} is ragged, but the kernel does not cut it by offsets")
            if axis or batch.lengths is not None:
                raise ValueError(f"{label} must vary in its first size, and have no gaps")
            wanted = inputs[operand.offsets]
            given[operand.name] = batch.values
            other = given.setdefault(wanted.name, batch.offsets)
            if other is not batch.offsets and _to_list(other) != _to_list(batch.offsets):
                raise ValueError(f"{label} has other offsets than '{wanted.name}'")
            batches[operand.offsets] = original
        # PyTorch's offsets are int64 unless told otherwise; those of much IR are not.
        for wanted in (inputs[index] for index in batches if index is not None):
            if _arrays.is_torch(offsets := given[wanted.name]) and not offsets.is_floating_point():
                narrow = offsets.to(getattr(sys.modules["torch"], wanted.dtype))
                given[wanted.name] = (
                    narrow if narrow is offsets or narrow.equal(offsets) else offsets
                )
        return batches

    def _convert(
        self,
        label: str,
        operand: Operand,
        value: Any,
        written: bool,
        devices: list[tuple[str, _arrays.Layout]],
    ) -> Any:
        if written:
            array = _arrays.disguise(value)
            if _arrays.is_torch(value) and _arrays.shareable(label, value) is not value:
                raise ValueError(f"{label} is a negated view, which cannot be written")
        else:
            array = _arrays.shareable(label, _from_number(label, operand, value))
        layout = _arrays.inspect(label, array)
        _check(label, operand, layout)
        target = self._program.source.target
        wanted = _arrays.CPU if operand.scalar else self._program.source.device_type
        if layout.device_type != wanted:
            place = "cpu" if wanted == _arrays.CPU else "cuda"
            raise ValueError(
                f"{label} is on {layout.device}, but a kernel for '{target}' takes it on {place}"
            )
        if wanted != _arrays.CPU:
            devices.append((label, layout))
            if (first := devices[0])[1].device != layout.device:
                raise ValueError(f"{label} is on {layout.device}, {first[0]} on {first[1].device}")
        if written and layout.read_only:
            raise ValueError(f"{label} is read-only, but the kernel writes it")
        return array

    def _name_result(self, index: int) -> str:
        if (argument := self._program.outputs[index].argument) is not None:
            return f"argument '{self._program.inputs[argument].name}'"
        return "out" if len(self.outputs) == 1 else f"out[{index}]"

    def _explain(self, status: int, printed: bytes, arguments: Sequence[Any]) -> Exception:
        """The exception for a call that the runtime ended, with names in place of numbers."""
        inputs = self._program.inputs

        def name(match: re.Match[str]) -> str:
            names = [f"argument '{x.name}'" for x in inputs]
            if match[1] == "output":
                names = [self._name_result(i) for i in range(len(self._program.outputs))]
            return names[int(match[2])] if int(match[2]) < len(names) else match[0]

        message, named = re.subn(r"\b(input|output) (\d+)", name, printed.decode(errors="replace"))
        if status == _OUT_OF_MEMORY:
            return MemoryError(message)
        if status not in (_INVALID_ARGUMENT, _CHECK_FAILED):
            return RuntimeError(message)
        layouts = [f"'{x.name}'" for x in inputs if x.layout]
        if layouts and re.search(r"\b(offset|length|start|span|segment)s?\b", message):
            return ValueError(f"argument {' or '.join(layouts)}: {message}")
        if "size" in message and ("operand" in message or not named):
            shapes = (
                f"'{x.name}' is {_arrays.format_shape(getattr(value, 'shape', x.shape))}"
                for x, value in zip(inputs, arguments, strict=True)
                if None in x.shape
            )
            message = f"{message}; {', '.join(shapes)}".rstrip("; ")
        return ValueError(message)


def _to_list(offsets: Any) -> Any:
    return offsets.tolist() if hasattr(offsets, "tolist") else offsets


def _repack(values: Any, like: Any) -> Any:
    if isinstance(like, _ragged.Ragged):
        return _ragged.Ragged(values, like.offsets)
    return values if like is None else _ragged.to_jagged(values, like, 0)


def _from_number(label: str, operand: Operand, value: Any) -> Any:
    """An array for a Python number that stands for an operand of rank 0; else `value`."""
    if operand.shape or not isinstance(value, numbers.Real | np.bool_):
        return value
    dtype = operand.dtype
    if not _dtypes.is_float(dtype) and not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"{label} is {value!r}, expected {dtype}")
    try:
        if dtype == "bfloat16":
            return _arrays.to_bfloat16(float(value))
        if dtype == "bool" and value not in (0, 1):
            raise OverflowError
        return np.array(float(value) if _dtypes.is_float(dtype) else int(value), dtype)  # type: ignore[arg-type]
    except OverflowError:
        raise ValueError(f"{label} is {value}, which does not fit in {dtype}") from None


def _check(label: str, operand: Operand, layout: _arrays.Layout) -> None:
    if layout.dtype != operand.dtype:
        raise TypeError(f"{label} is {layout.dtype}, expected {operand.dtype}")
    if len(layout.shape) != len(operand.shape) or any(
        wanted not in (None, size) for size, wanted in zip(layout.shape, operand.shape, strict=True)
    ):
        given, expected = map(_arrays.format_shape, (layout.shape, operand.shape))
        raise ValueError(f"{label} has shape {given}, expected {expected}")


def load(source: Source, weights: Mapping[str, Any]) -> Kernel:
    """The kernel of `source`, which reads `weights` in place for as long as it lives."""
    layouts = {name: _arrays.inspect(f"argument '{name}'", x) for name, x in weights.items()}
    for name, layout in layouts.items():
        if layout.device_type not in (_arrays.CPU, source.device_type):
            raise ValueError(
                f"argument '{name}' is on {layout.device}, but the kernel is for '{source.target}'"
            )
    # What is on a device already stays an argument, which each call is given.
    constants = {name: x for name, x in layouts.items() if x.device_type == _arrays.CPU}
    program = _program.build(source, constants)
    for weight in program.weights:
        _check(f"argument '{weight.name}'", weight, layouts[weight.name])
    if unknown := layouts.keys() - {x.name for x in program.inputs + program.weights}:
        raise TypeError(f"{program.name} has no argument '{min(unknown)}' to bind")
    return Kernel(program, weights)


def compile(
    source: str | bytes | os.PathLike[str],
    *,
    entry: str | None = None,
    target: str = "host",
    threads: int | None = None,
    weights: Mapping[str, Any] | None = None,
) -> Kernel:
    """Compiles one function of MLIR, or finds it in the cache.

    `source` is text, bytecode or the path of a file. `weights` fixes arguments by name, as
    `Kernel.bind` does. Without `threads`, calls use as many as OpenMP allows.
    """
    if isinstance(source, bytes):
        contents, file_name = source, "<source>"
    elif isinstance(source, str) and (not source or "{" in source or "\n" in source):
        contents, file_name = source.encode(errors="replace"), "<source>"
    elif isinstance(source, str | os.PathLike):
        contents, file_name = Path(source).read_bytes(), os.fspath(source)
    else:
        raise TypeError(f"source is a {type(source).__name__}, expected MLIR or a path")
    copies = {
        x: _weights.snapshot(f"argument '{x}'", value) for x, value in (weights or {}).items()
    }
    return load(Source(contents, file_name, entry, target, threads), copies)
