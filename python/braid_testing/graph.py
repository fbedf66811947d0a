"""Builds a function as linalg text and, step for step, as NumPy in float64.

The NumPy side shares no code with Braid, which makes it an independent reference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from braid_testing.elements import Array, bit_width, decode, encode, is_float, literal

# None is a dynamic size.
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Tensor:
    graph: "Graph"
    name: str
    shape: Shape
    element: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.element)


def tensor_type(shape: Shape, element: str) -> str:
    return f"tensor<{''.join(f'{_size(size)}x' for size in shape)}{element}>"


def _size(size: int | None) -> str:
    return "?" if size is None else str(size)


# A static size, or the SSA value of a dynamic one.
Extent = int | str


class Graph:
    """One function, `main`. The functions of `braid_testing.ops` add to it."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.results: list[Tensor] = []
        self._lines: list[str] = []
        self._steps: list[tuple[Tensor, Sequence[Tensor], Callable[..., Array]]] = []

    def input(self, shape: Sequence[int | None], element: str = "f32") -> Tensor:
        self.inputs.append(Tensor(self, f"%arg{len(self.inputs)}", tuple(shape), element))
        return self.inputs[-1]

    def constant(self, values: Array, element: str = "f32") -> Tensor:
        stored = encode(values, element)
        type_ = tensor_type(stored.shape, element)
        name = self.emit(f'arith.constant dense<"0x{stored.tobytes().hex()}"> : {type_}')
        return self.define(name, stored.shape, element, [], lambda: decode(stored, element))

    def returns(self, *results: Tensor) -> "Graph":
        self.results = list(results)
        return self

    def emit(self, operation: str) -> str:
        """Appends an operation with one result and returns that result's name."""
        name = f"%{len(self._lines)}"
        self._lines.append(f"  {name} = {operation}")
        return name

    def define(
        self,
        name: str,
        shape: Sequence[Extent | None],
        element: str,
        operands: Sequence[Tensor],
        reference: Callable[..., Array],
    ) -> Tensor:
        """Declares that the value `name` equals `reference` applied to `operands`."""
        result = Tensor(self, name, static_shape(shape), element)
        self._steps.append((result, operands, reference))
        return result

    def scalar(self, value: float, element: str) -> str:
        return self.emit(f"arith.constant {literal(value, element)} : {element}")

    def extent(self, tensor: Tensor, axis: int) -> Extent:
        size = tensor.shape[axis]
        if size is not None:
            return size
        index = self.scalar(axis % tensor.rank, "index")
        return self.emit(f"tensor.dim {tensor.name}, {index} : {tensor.type}")

    def extents(self, tensor: Tensor) -> list[Extent]:
        return [self.extent(tensor, axis) for axis in range(tensor.rank)]

    def init(self, extents: Sequence[Extent], element: str, fill: float | None = None) -> Tensor:
        """A destination for a linalg op, which has no value on the NumPy side."""
        shape = static_shape(extents)
        type_ = tensor_type(shape, element)
        dynamic = ", ".join(extent for extent in extents if isinstance(extent, str))
        name = self.emit(f"tensor.empty({dynamic}) : {type_}")
        if fill is not None:
            value = self.scalar(fill, element)
            name = self.emit(
                f"linalg.fill ins({value} : {element}) outs({name} : {type_}) -> {type_}"
            )
        return Tensor(self, name, shape, element)

    def text(self) -> str:
        arguments = ", ".join(f"{tensor.name}: {tensor.type}" for tensor in self.inputs)
        types = ", ".join(result.type for result in self.results)
        return "\n".join(
            [
                f"func.func @main({arguments}) -> ({types}) {{",
                *self._lines,
                f"  return {operand_list(self.results)}",
                "}\n",
            ]
        )

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[Tensor] = ()) -> list[Array]:
        """The results, or else `wanted`, in float64, for inputs as a kernel takes them."""
        values = {
            tensor.name: decode(array, tensor.element)
            for tensor, array in zip(self.inputs, inputs, strict=True)
        }
        with np.errstate(all="ignore"):
            for result, operands, reference in self._steps:
                value = np.asarray(reference(*(values[operand.name] for operand in operands)))
                # Rounding to a narrow type is part of what the function means.
                if not is_float(result.element) or bit_width(result.element) < 32:
                    value = decode(encode(value, result.element), result.element)
                values[result.name] = value
        return [values[result.name] for result in wanted or self.results]


def static_shape(extents: Sequence[Extent | None]) -> Shape:
    return tuple(extent if isinstance(extent, int) else None for extent in extents)


def operand_list(tensors: Sequence[Tensor]) -> str:
    names = ", ".join(tensor.name for tensor in tensors)
    return f"{names} : {', '.join(tensor.type for tensor in tensors)}"


def generic(
    inputs: Sequence[Tensor],
    init: Tensor,
    accesses: Sequence[Sequence[str]],
    loops: Sequence[str],
    body: str,
) -> str:
    """Emits a linalg.generic and returns its result's name.

    `accesses` holds the subscripts of each input and then of `init`; loops that the last
    lacks are reductions. `body` computes `%r` from the elements `%a`, `%b`, ... and `%out`.
    """
    maps = (f"affine_map<({', '.join(loops)}) -> ({', '.join(access)})>" for access in accesses)
    kinds = ('"parallel"' if loop in accesses[-1] else '"reduction"' for loop in loops)
    arguments = [f"%{name}: {x.element}" for name, x in zip("abcdefg", inputs, strict=False)]
    return init.graph.emit(
        f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
        f"iterator_types = [{', '.join(kinds)}]}}\n"
        f"      ins({operand_list(inputs)}) outs({operand_list([init])}) {{\n"
        f"  ^bb0({', '.join([*arguments, f'%out: {init.element}'])}):\n"
        + "".join(f"    {line.strip()}\n" for line in body.strip().splitlines())
        + f"    linalg.yield %r : {init.element}\n"
        f"  }} -> {init.type}"
    )
