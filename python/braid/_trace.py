"""Records one function as MLIR text. Weights stay outside it, as arguments to be bound."""

import contextlib
import contextvars
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from braid import _arrays, _dtypes, _sizes
from braid._dtypes import DTYPES
from braid._sizes import Extent, Size, Symbol

if TYPE_CHECKING:
    from braid._tensor import Tensor

Shape = tuple[Extent, ...]

_current: contextvars.ContextVar["Trace | None"] = contextvars.ContextVar("trace", default=None)


def shaped(shape: Sequence[Extent], dtype: str) -> str:
    return "".join(f"{x}x" if isinstance(x, int) else "?x" for x in shape) + DTYPES[dtype].mlir


def tensor_type(shape: Sequence[Extent], dtype: str) -> str:
    return f"tensor<{shaped(shape, dtype)}>"


def quote(text: str) -> str:
    safe = (chr(x) if 32 <= x < 127 and x not in b'"\\' else f"\\{x:02X}" for x in text.encode())
    return f'"{"".join(safe)}"'


def _literal(value: float, dtype: str) -> str:
    if not _dtypes.is_float(dtype):
        low, high = _dtypes.integers(dtype)
        if dtype != "bool" and not low <= value < high:
            raise ValueError(f"{value} does not fit in {dtype}")
        return str(int(bool(value) if dtype == "bool" else value))
    if DTYPES[dtype].bits == 8:
        if value != 0:
            raise TypeError(f"the only number that can be a {dtype} is 0; convert a tensor instead")
        return "0.0"
    with np.errstate(over="ignore"):
        stored = _arrays.to_bfloat16(value) if dtype == "bfloat16" else np.array(value, dtype)
    return f"0x{int(stored.view(f'u{stored.itemsize}')):X}"


@dataclass
class Scope:
    """A block. Sizes and constants go first, so that they dominate whatever needs them."""

    prelude: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    known: dict[object, str] = field(default_factory=dict)
    # Inside a ragged map: the segment's number, the count of segments, and the varying sizes.
    segment: Size | None = None
    count: Extent = 0
    lengths: set[Symbol] = field(default_factory=set)

    def text(self) -> str:
        return "".join(f"  {line}\n" for op in self.prelude + self.body for line in op.split("\n"))


class Trace:
    def __init__(self) -> None:
        self.parameters: dict[str, str] = {}
        # The values of the parameters that are to be bound, by name.
        self.weights: dict[str, Any] = {}
        # The arrays that became weights, by their id, and their tensors.
        self.constants: dict[int, tuple[Any, Any]] = {}
        # By the names of parameters: the axes along which they are cut from larger arrays, and
        # the last values of those that are updated in place.
        self.cuts: dict[str, Sequence[int]] = {}
        self.updates: dict[str, str] = {}
        # The parameters that hold unsigned bytes. Inside the function, those have no sign.
        self.unsigned: set[str] = set()
        self.scopes = [Scope()]
        # What plans and profiles call the ops that are emitted now, if anything.
        self.label = ""
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def active(self) -> Iterator["Trace"]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    @contextlib.contextmanager
    def nested(self) -> Iterator[Scope]:
        self.scopes.append(Scope())
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    def fresh(self) -> str:
        return f"%{next(self._numbers)}"

    def parameter(self, name: str, type_: str) -> str:
        """Adds an argument, with a name as near to `name` as MLIR allows."""
        name = re.sub(r"[^A-Za-z0-9_.]|^(?![A-Za-z_])", "_", name)
        while name in self.parameters:
            name += "_"
        self.parameters[name] = type_
        return f"%{name}"

    def emit(self, operation: str) -> str:
        name = self.fresh()
        location = f" loc({quote(self.label)})" if self.label else ""
        self.scopes[-1].body.append(f"{name} = {operation}{location}")
        return name

    def hoist(self, operation: str) -> str:
        """Emits an operation on sizes and constants once, at the top of the block."""
        scope = self.scopes[-1]
        if operation not in scope.known:
            scope.known[operation] = self.fresh()
            scope.prelude.append(f"{scope.known[operation]} = {operation}")
        return scope.known[operation]

    def index(self, size: Extent) -> str:
        if isinstance(size, int):
            return self.hoist(f"arith.constant {size} : index")
        total = None
        for atoms, factor in _sizes.terms(size):
            product, *rest = [self._atom(x) for x in atoms] + [self.index(factor)] * (
                factor != 1 or not atoms
            )
            for value in rest:
                product = self.hoist(f"arith.muli {product}, {value} : index")
            total = self.hoist(f"arith.addi {total}, {product} : index") if total else product
        assert total
        return total

    def _atom(self, atom: _sizes.Atom) -> str:
        if isinstance(atom, Symbol):
            text = atom.define()
            return text if text.startswith("%") else self.hoist(text)
        if atom.op == "floordivsi" and isinstance(atom.rhs, Size):
            self.compare("ne", atom.rhs, 0, f"{atom.lhs} is divided by {atom.rhs}, which is 0")
        return self.hoist(f"arith.{atom.op} {self.index(atom.lhs)}, {self.index(atom.rhs)} : index")

    def mixed(self, sizes: Sequence[Extent]) -> str:
        return ", ".join(str(x) if isinstance(x, int) else self.index(x) for x in sizes)

    def dynamic(self, sizes: Sequence[Extent]) -> str:
        return self.mixed([x for x in sizes if isinstance(x, Size)])

    def scalar(self, value: float | Size, dtype: str) -> str:
        type_ = DTYPES[dtype].mlir
        if not isinstance(value, Size):
            return self.hoist(f"arith.constant {_literal(value, dtype)} : {type_}")
        if dtype == "bool":
            return self.hoist(f"arith.cmpi ne, {self.index(value)}, {self.index(0)} : index")
        if _dtypes.is_float(dtype):
            return self.hoist(f"arith.sitofp {self.scalar(value, 'int64')} : i64 to {type_}")
        if dtype != "int64":
            self.require_within(value, *_dtypes.integers(dtype), f"{value} does not fit in {dtype}")
        return self.hoist(f"arith.index_cast {self.index(value)} : index to {type_}")

    def require(self, holds: str, message: str) -> None:
        """Ends a call with `message` unless a condition in a generic's body holds."""
        self.scopes[-1].body.append(f"cf.assert {holds}, {quote(message)}")

    def compare(self, predicate: str, a: Extent, b: Extent, message: str) -> None:
        """Ends a call with `message` unless a predicate of `arith.cmpi` holds of two sizes."""
        holds = self.hoist(f"arith.cmpi {predicate}, {self.index(a)}, {self.index(b)} : index")
        scope = self.scopes[-1]
        if (assertion := f"cf.assert {holds}, {quote(message)}") not in scope.known:
            scope.known[assertion] = holds
            scope.prelude.append(assertion)

    def require_within(self, value: Extent, low: Extent, high: Extent, message: str) -> None:
        """Ends a call with `message` unless `low <= value < high`."""
        self.compare("ult", value - low, high - low, message)

    def require_equal(self, a: Extent, b: Extent, message: str) -> None:
        """Ends a call with `message` unless two sizes from outside all maps are equal."""
        scopes, self.scopes = self.scopes, self.scopes[:1]
        self.compare("eq", a, b, message)
        self.scopes = scopes

    def hold_weights(self) -> str:
        """Turns the weights into constants, and returns the text that has to end the file."""
        blobs = []
        for number, (name, array) in enumerate(self.weights.items()):
            type_, data = self.parameters.pop(name), _arrays.get_bytes(array).hex()
            if len(array.shape) and data:
                value = f"dense_resource<weight{number}>"
                # A blob starts with its alignment.
                blobs.append(f'weight{number}: "0x40000000{data}"')
            elif type_.endswith("i1>"):
                value = f"dense<{str(bool(array)).lower() if data else ''}>"
            else:
                value = f'dense<"0x{data}">' if data else "dense<>"
            self.scopes[0].prelude.insert(0, f"%{name} = arith.constant {value} : {type_}")
        listed = ",\n".join(blobs)
        return f"{{-# dialect_resources: {{ builtin: {{\n{listed}\n}} }} #-}}\n" if blobs else ""

    def _declare(self, name: str, type_: str) -> tuple[str, list[str], list[str]]:
        """A parameter's declaration, and the ops that start and end the function for it."""
        tensor = given = _unsigned(type_) if name in self.unsigned else type_
        value, start, end = f"%{name}", [], []
        if last := self.updates.get(name):
            given = tensor.replace("tensor", "memref")
            if tensor != type_:
                end.append(f"{value}$out = tensor.bitcast {last} : {type_} to {tensor}")
                last = f"{value}$out"
            end.append(
                f"bufferization.materialize_in_destination {last} in writable {value} "
                f": ({tensor}, {given}) -> ()"
            )
            start.append(
                f"{value}$in = bufferization.to_tensor {value} restrict writable "
                f": {given} to {tensor}"
            )
            value += "$in"
        elif cuts := self.cuts.get(name):
            given += f" {{braid.strided = array<i64: {', '.join(map(str, cuts))}>}}"
        if tensor != type_:
            start.append(f"%{name}$bits = tensor.bitcast {value} : {tensor} to {type_}")
        return f"%{name}: {given}", start, end

    def text(
        self, name: str, results: Sequence["Tensor"], unpadded: Sequence[int] | None = None
    ) -> str:
        """`unpadded` has the numbers of the results whose padding is unwanted."""
        types = [_unsigned(x._type) if x.dtype == "uint8" else x._type for x in results]
        values = [
            x._value
            if x._type == own
            else self.emit(f"tensor.bitcast {x._value} : {x._type} to {own}")
            for x, own in zip(results, types, strict=True)
        ]
        parts = [self._declare(*x) for x in self.parameters.items()]
        start, end = [op for x in parts for op in x[1]], [op for x in parts for op in x[2]]
        end.append(f"return {', '.join(values)} : {', '.join(types)}" if types else "return")
        body = self.scopes[0].text() + Scope(body=end).text()
        inner = {x: f"{x}$in" for x in self.updates}
        inner |= {x: f"{x}$bits" for x in self.unsigned if x in self.parameters}
        if inner:
            # The last mention of an updated parameter is that of its buffer.
            body = re.sub(
                r"(?<!writable )%([A-Za-z_][\w.$]*)", lambda x: f"%{inner.get(x[1], x[1])}", body
            )
        attributes = environment()
        if unpadded is not None:
            numbers = f": {', '.join(map(str, unpadded))}" if unpadded else ""
            attributes.append(f"braid.skip_padding = array<i64{numbers}>")
        extra = f"attributes {{{', '.join(attributes)}}} " if attributes else ""
        signature = f"({', '.join(x[0] for x in parts)}) -> ({', '.join(types)})"
        return f"func.func @{name}{signature} {extra}{{\n{Scope(start).text()}{body}}}\n"


def _unsigned(type_: str) -> str:
    return type_.replace("i8>", "ui8>")


def environment() -> list[str]:
    """What the environment asks of the compiler. In the text, it is part of the cache's key."""
    choice = os.environ.get("BRAID_WINOGRAD", "").strip()
    if choice not in ("", "0", "1"):
        raise ValueError(f"BRAID_WINOGRAD is {choice!r}, expected 0 or 1")
    return [f"braid.winograd = {str(choice == '1').lower()}"] if choice else []


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    if (trace := _current.get()) is None:
        raise RuntimeError("this works only inside a function that has the decorator braid.jit")
    return trace
