"""The symbolic tensor of the expression layer, and the linalg op that most others come to."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from braid import _arrays, _dtypes, _sizes, _trace, _weights
from braid._dtypes import DTYPES
from braid._sizes import Extent, Size
from braid._trace import Shape, current

# A tensor, an array that becomes a constant, a number or a size.
Value: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None


def _binary(op: str, swap: bool = False) -> Callable[["Tensor", Value], "Tensor"]:
    def method(self: "Tensor", other: Value) -> "Tensor":
        return _pointwise.apply(op, *((other, self) if swap else (self, other)))

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """What a `braid.jit` function computes with. It has a shape and a dtype, but no elements."""

    __module__ = "braid"
    # So that an array on the left of an operator leaves the work to this class.
    __array_ufunc__ = None

    _name: str
    shape: Shape
    dtype: str
    _scope: _trace.Scope = field(default_factory=lambda: current().scopes[-1])
    # The name of the argument that this is, if it may be assigned to.
    _parameter: str | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def _type(self) -> str:
        return _trace.tensor_type(self.shape, self.dtype)

    @property
    def _value(self) -> str:
        if not any(scope is self._scope for scope in current().scopes):
            raise ValueError(f"{self!r} is used outside the function that computed it")
        return self._name

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{_arrays.format_shape(self.shape)})"

    def __bool__(self) -> NoReturn:
        raise TypeError("a tensor has no elements while it is traced; use braid.where")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __floordiv__ = _binary("floordiv")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __pow__(self, exponent: Value) -> "Tensor":
        return _pointwise.power(self, exponent)

    def __neg__(self) -> "Tensor":
        return _pointwise.apply("neg", self) if _dtypes.is_float(self.dtype) else 0 - self

    def __abs__(self) -> "Tensor":
        return detach(_pointwise.apply("abs", self))

    def __invert__(self) -> "Tensor":
        return _pointwise.apply("xor", self, {"bool": True, "uint8": 255}.get(self.dtype, -1))

    def __mod__(self, other: Value) -> "Tensor":
        return _pointwise.apply("sub", self, self // other * other)

    def __matmul__(self, other: Value) -> "Tensor":
        return _products.matmul(self, other)

    def __rmatmul__(self, other: Value) -> "Tensor":
        return _products.matmul(other, self)

    def __getitem__(self, index: Any) -> "Tensor":
        return _views.subscript(self, index)

    def __setitem__(self, index: Any, value: Value) -> None:
        _updates.assign(self, index, value)

    def astype(self, dtype: object) -> "Tensor":
        return detach(_pointwise.cast(self, _dtypes.name_of(dtype)))

    def reshape(self, *shape: Any) -> "Tensor":
        return _views.reshape(self, _unpack(shape))

    def transpose(self, *axes: Any) -> "Tensor":
        """Puts the axes in the given order, or reverses them, as NumPy does."""
        return _views.permute(self, _unpack(axes) or range(self.ndim)[::-1])

    def swapaxes(self, first: int, second: int) -> "Tensor":
        order = list(range(self.ndim))
        first, second = (normalize_axis(x, self.ndim) for x in (first, second))
        order[first], order[second] = second, first
        return _views.permute(self, order)

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        return self.swapaxes(-1, -2)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        return _reductions.reduce("add", self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        return _reductions.reduce("max", self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        return _reductions.mean(self, axis, keepdims)


def detach(x: Tensor) -> Tensor:
    """The present value of `x`, through which no assignment reaches an argument."""
    return replace(x, _parameter=None)


def _unpack(values: tuple[Any, ...]) -> Sequence[Any]:
    return values[0] if len(values) == 1 and isinstance(values[0], Sequence) else values


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"a tensor of {ndim} dimensions has no axis {axis}")
    return axis % ndim


def is_number(value: Value) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | Size)


def symbol_for(name: str, tensor: Callable[[], Tensor], axis: int) -> Size:
    """A new size, which is that of `axis` of a tensor that may not exist yet."""

    def define() -> str:
        return f"tensor.dim {tensor()._value}, {current().index(axis)} : {tensor()._type}"

    return _sizes.of(_sizes.Symbol(name, define))


def argument(name: str, shape: Sequence["Extent | None"], dtype: str) -> Tensor:
    """A new argument of the function. Each None in `shape` becomes a size of its own."""
    if dtype not in DTYPES:
        raise TypeError(f"argument '{name}' is {dtype}, expected one of {', '.join(DTYPES)}")
    trace = current()
    sizes = tuple(
        symbol_for(f"{name}.shape[{axis}]", lambda: first, axis) if size is None else size
        for axis, size in enumerate(shape)
    )
    value = trace.parameter(name, _trace.tensor_type(sizes, dtype))
    if dtype == "uint8":
        trace.unsigned.add(value[1:])
    tensor: Tensor = Tensor(value, sizes, dtype, trace.scopes[0], value[1:])
    first = replace(tensor)
    return tensor


def weight(name: str, array: Any) -> Tensor:
    """A constant that reads `array`, which nothing else may change."""
    layout = _arrays.inspect(f"argument '{name}'", array)
    tensor = argument(name, layout.shape, layout.dtype)
    current().weights[tensor._name[1:]] = array
    return tensor


def constant(value: Value) -> Tensor:
    """`value` as a tensor. An array is copied now, and packed once for all calls."""
    if isinstance(value, Tensor):
        return value
    if is_number(value):
        return full((), value, _pointwise.common_dtype([value]))
    constants = current().constants
    if id(value) not in constants:
        constants[id(value)] = value, weight("constant", _weights.snapshot("a constant", value))
    tensor: Tensor = constants[id(value)][1]
    return tensor


def emit(operation: str, shape: Sequence[Extent], dtype: str) -> Tensor:
    """Emits `operation`, whose text ends where the type of its result belongs."""
    # Many ops are not valid without elements, and none has anything to compute then.
    if 0 in shape:
        operation = f"tensor.empty({current().dynamic(shape)}) :"
    text = f"{operation} {_trace.tensor_type(shape, dtype)}"
    return Tensor(current().emit(text), tuple(shape), dtype)


def empty(shape: Sequence[Extent], dtype: str) -> Tensor:
    return emit(f"tensor.empty({current().dynamic(shape)}) :", shape, dtype)


def full(shape: Sequence[Extent], value: float | Size, dtype: str) -> Tensor:
    scalar = f"{current().scalar(value, dtype)} : {DTYPES[dtype].mlir}"
    return emit(
        f"linalg.fill ins({scalar}) outs({operands([empty(shape, dtype)])}) ->", shape, dtype
    )


def operands(tensors: Sequence[Tensor]) -> str:
    return f"{', '.join(x._value for x in tensors)} : {', '.join(x._type for x in tensors)}"


def loops(count: int, first: int = 0) -> list[str]:
    return [f"d{first + i}" for i in range(count)]


def generic(
    inputs: Sequence[tuple[Tensor, Sequence[str]]],
    init: Tensor,
    body: Callable[..., str],
    summed: int = 0,
) -> Tensor:
    """A linalg.generic over the axes of `init`, then `summed` loops that it reduces.

    Each input comes with its subscripts in the loops `d0`, `d1`, ... `body` is given the inputs'
    elements and that of `init`, emits scalar ops, and returns the new element.
    """
    if any(0 in x.shape for x, _ in inputs):
        return init
    trace = current()
    accesses = [*inputs, (init, loops(init.ndim))]
    space = ", ".join(loops(init.ndim + summed))
    maps = ", ".join(f"affine_map<({space}) -> ({', '.join(x)})>" for _, x in accesses)
    kinds = ", ".join(['"parallel"'] * init.ndim + ['"reduction"'] * summed)
    elements = {trace.fresh(): DTYPES[x.dtype].mlir for x, _ in accesses}
    scope = trace.scopes[-1]
    outer, scope.body = scope.body, []
    try:
        result = body(*elements)
        lines = "".join(f"  {line}\n" for line in scope.body)
    finally:
        scope.body = outer
    ins = f"ins({operands([x for x, _ in inputs])}) " if inputs else ""
    return emit(
        f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}\n"
        f"    {ins}outs({operands([init])}) {{\n"
        f"^bb0({', '.join(f'{name}: {type_}' for name, type_ in elements.items())}):\n"
        f"{lines}  linalg.yield {result} : {DTYPES[init.dtype].mlir}\n}} ->",
        init.shape,
        init.dtype,
    )


def agree(a: Extent, b: Extent) -> "Extent | None":
    """The size that both must be, or None if they cannot. The compiled code checks the rest."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        return None
    return b if isinstance(b, int) else a


def broadcast_shape(*shapes: Sequence[Extent]) -> Shape:
    """As in NumPy, except that a dynamic size never stretches."""
    result: list[Extent] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            both = size if result[axis] == 1 else result[axis] if size == 1 else None
            if both is None and (both := agree(result[axis], size)) is None:
                listed = " and ".join(map(_arrays.format_shape, shapes))
                raise ValueError(f"the shapes {listed} cannot be broadcast together")
            result[axis] = both
    return tuple(result)


def stretched(x: Tensor, shape: Sequence[Extent], first: int = 0) -> list[str]:
    """The subscripts that read `x` from the loops over `shape`, which start at `first`."""
    skipped = len(shape) - x.ndim
    return [
        "0" if size == 1 and shape[axis] != 1 else f"d{first + axis}"
        for axis, size in enumerate(x.shape, skipped)
    ]


# The methods above are these modules' functions, which are written with the class.
from braid import _pointwise, _products, _reductions, _updates, _views  # noqa: E402
