"""Walks nodes of an FX graph, and builds them in the expression layer."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from braid import _arrays, _dtypes, _loops, _pointwise, _sizes, _tensor, _trace, _views
from braid._sizes import Extent, Size
from braid._tensor import Tensor
from braid.pytorch import _images, _quantized, _routing  # noqa: F401 (they register their lowerings)
from braid.pytorch._lowerings import LOWERINGS, PRODUCTS, Type, Unsupported, require


def _restrides_only(node: Node) -> bool:
    """Whether `node` is its operand but for axes of size 1, as after a channels-last pooling."""

    def layout(tensor: Any) -> list[str]:
        axes = [x for x in zip(tensor.shape, tensor.stride(), strict=True) if str(x[0]) != "1"]
        return [str(x) for x in (*axes, tensor.storage_offset())]

    return layout(traced(node)) == layout(traced(node.args[0]))


def lowering_name(node: Node) -> str | None:
    """The name under which the op of `node` has a lowering."""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    if op is torch.ops.aten.as_strided.default and _restrides_only(node):
        return "view.default"
    names = op.__name__, op.__name__.partition(".")[0]
    ours = op.namespace == "aten" or names[1] == "convert_element_type"
    return next((name for name in (names if ours else [op.name()]) if name in LOWERINGS), None)


def is_product(node: Node) -> bool:
    return lowering_name(node) in PRODUCTS


def is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt)


def is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or lowering_name(node) == "_unsafe_view"


def traced(node: Node) -> Any:
    """The fake tensor that `node` gave, or the first of several."""
    value = node.meta.get("val")
    return value[0] if isinstance(value, tuple | list) and value else value


def _hint(size: Any) -> int:
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def memory_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost in memory, or None if `tensor` has gaps or overlaps."""
    sizes, strides = ([_hint(x) for x in part] for part in (tensor.shape, tensor.stride()))
    placed = iter(sorted((i for i, x in enumerate(sizes) if x != 1), key=lambda i: -strides[i]))
    order = [axis if size == 1 else next(placed) for axis, size in enumerate(sizes)]
    expected = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != expected and 0 not in sizes:
            return None
        expected *= sizes[axis]
    return order


def dense_order(tensor: Any) -> list[int]:
    """The order of the axes in which a kernel takes or gives `tensor`."""
    return memory_order(tensor) or list(range(tensor.ndim))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def own_size(tensor: Tensor, axis: int) -> Size:
    """The size as it is read from `tensor`, whatever it should be equal to."""
    return _tensor.symbol_for("", lambda: tensor, axis)


def _label(node: Node) -> str:
    """The name of `node`, after the path of the module that ran it."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {"": ("", None)}).values()]
    # Dynamo spells a path as the code that reaches the module from a local variable.
    names = re.findall(r"\w+", re.sub(r"^[LG]\[.*?\]|\b(getattr|_modules)\b", "", paths[-1]))
    return f"{'.'.join(names)}:{node.name}".removeprefix(":")


class Importer:
    """Builds nodes into the current trace. What they read from elsewhere becomes arguments."""

    def __init__(self, symbols: dict[sympy.Symbol, Any]) -> None:
        self.values: dict[Node, Tensor] = {}
        self.results: dict[Node, list[Tensor]] = {}
        # For each argument of the function, its node and memory order, or its symbol and None.
        self.arguments: list[tuple[Any, list[int] | None]] = []
        # The nodes that build the new value of an input where it lies.
        self.in_place: set[Node] = set()
        self._placed: dict[Node, tuple[Tensor, Sequence[Extent]]] = {}
        self._available = symbols
        self._sizes: dict[sympy.Symbol, Size] = {}
        self._definitions: dict[sympy.Symbol, Callable[[], str]] = {}

    def size(self, value: Any) -> Extent:
        return self.convert(value.node.expr) if isinstance(value, torch.SymInt) else int(value)

    def convert(self, expression: sympy.Expr) -> Extent:
        if expression.is_Integer:
            return int(expression)
        if expression.is_Symbol:
            require(expression in self._available, "a size depends on data")
            if expression not in self._sizes:
                define = functools.partial(self._define, expression)
                symbol = _sizes.Symbol(expression.name, define, not expression.is_nonnegative)
                self._sizes[expression] = _sizes.of(symbol)
            return self._sizes[expression]
        kind, parts = type(expression).__name__, [self.convert(x) for x in expression.args]
        if kind == "Pow" and isinstance(parts[1], int) and parts[1] > 0:
            return _views.count([parts[0]] * parts[1])
        combine: dict[str, Callable[[Extent, Extent], Extent]] = {
            "Add": operator.add,
            "Mul": operator.mul,
            "Max": _sizes.most,
            "Min": _sizes.least,
        }
        if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod"):
            quotient = parts[0] // parts[1]
            return quotient if "Div" in kind else parts[0] - quotient * parts[1]
        require(kind in combine, f"a size needs {kind}")
        return functools.reduce(combine[kind], parts)

    def _define(self, symbol: sympy.Symbol) -> str:
        """Takes a symbol from the shape of an argument, or else as an argument of its own."""
        if symbol not in self._definitions:
            name = _trace.current().parameter(symbol.name, "index")
            self.arguments.append((symbol, None))
            self._definitions[symbol] = lambda: name
        return self._definitions[symbol]()

    def type_of(self, value: Any) -> Type:
        require(
            isinstance(value, torch.Tensor)
            and value.layout is torch.strided
            and value.device.type in ("cpu", "cuda")
            and not (value.is_nested or value.is_neg() or has_free_unbacked_symbols(value)),
            "it is not on plain tensors of known shape",
        )
        return Type(tuple(map(self.size, value.shape)), _dtypes.name_of(value.dtype))

    def require(self, fact: sympy.Basic, message: str) -> None:
        """Has the kernel check a comparison of sizes."""
        predicates = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}
        require(isinstance(fact, sympy.Rel), f"a condition on sizes is too intricate: {fact}")
        lhs, rhs = map(self.convert, fact.args)
        _trace.current().compare(predicates[fact.rel_op], lhs, rhs, message)

    def add_argument(self, node: Node, name: str = "", order: list[int] | None = None) -> str:
        """Returns the argument's name. By default it has the axes in their order in memory."""
        value = traced(node)
        shape, dtype = self.type_of(value)
        may_be_cut = order is None and value.is_cpu and memory_order(value) is None
        order = dense_order(value) if order is None else order
        tensor = _tensor.argument(name or node.name, [shape[axis] for axis in order], dtype)
        if may_be_cut:
            hints = ([_hint(x) for x in part] for part in (value.shape, value.stride()))
            _trace.current().cuts[tensor._name[1:]] = _arrays.find_cuts(*hints)
        self.arguments.append((node, order))
        for symbol, size in self._sizes.items():
            if size in tensor.shape and symbol not in self._definitions:
                own = own_size(tensor, tensor.shape.index(size))
                self._definitions[symbol] = _sizes.symbols(own).pop().define
        self.values[node] = tensor
        return tensor._name[1:]

    def arrange_arguments(self) -> None:
        for node, order in list(self.arguments):
            if order is not None:
                self.values[node] = _views.permute(self.values[node], inverse(order))

    def _operand(self, node: Node) -> Any:
        return self.size(node.meta["val"]) if is_size(node) else self.values[node]

    def _place(
        self,
        node: Node,
        x: Tensor,
        part: Tensor,
        dim: int = 0,
        start: Any = None,
        _end: Any = None,
        step: int = 1,
    ) -> bool:
        """An assignment to slices of several axes is traced axis by axis, but is one insertion."""
        if step != 1:
            return False
        axis = _tensor.normalize_axis(dim, x.ndim)
        part, starts = self._placed.get(
            node.args[1], (_pointwise.cast(part, x.dtype), [0] * x.ndim)
        )
        start = 0 if start is None else _views.clamp_bound(start, x.shape[axis])
        starts = [own + start if i == axis else own for i, own in enumerate(starts)]
        if is_view(node.args[0]):
            self._placed[node] = part, starts
        self.values[node] = _loops.insert(part, x, starts)
        return True

    def add(self, node: Node) -> None:
        if node.target is operator.getitem:
            self.values[node] = self.results[node.args[0]][node.args[1]]
            return
        _trace.current().label = _label(node)
        out = self.type_of(traced(node))
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._operand)
        if (
            node in self.in_place
            and lowering_name(node) == "slice_scatter"
            and self._place(node, *args, **kwargs)
        ):
            return
        given = LOWERINGS[str(lowering_name(node))](out, *args, **kwargs)
        first, *rest = given if isinstance(given, tuple) else [given]
        self.values[node] = _fit(first, out)
        self.results[node] = [self.values[node]]
        for number, result in enumerate(rest, 1):
            self.results[node].append(_fit(result, self.type_of(node.meta["val"][number])))


def _fit(result: Tensor, out: Type) -> Tensor:
    result = _pointwise.cast(result, out.dtype)
    require(
        result.ndim == len(out.shape)
        and all(_tensor.agree(*x) is not None for x in zip(result.shape, out.shape, strict=True)),
        f"its result would be {result!r}",
    )
    return _views.retype(result, out.shape)


def _is_only_scattered(node: Node) -> bool:
    """An assignment to a slice is traced with that slice's strides, which then matter to nobody."""
    scatters = "slice_scatter", "select_scatter"
    return all(lowering_name(x) in scatters and x.args[0] is not node for x in node.users)


def summarize(value: Any) -> Any:
    """All that a lowering sees of an argument or a result."""
    if isinstance(value, Node):
        return summarize(value.meta.get("val"))
    if isinstance(value, tuple | list):
        return tuple(map(summarize, value))
    if isinstance(value, torch.SymInt):
        return value.node.expr
    if not torch.is_tensor(value):
        return type(value), repr(value)
    if value.layout is not torch.strided or value.is_nested:
        return None
    return *map(summarize, (value.shape, value.stride())), value.dtype, value.device, value.is_neg()


class Examiner:
    """Finds out which nodes Braid takes. It builds one of each kind, and throws the IR away."""

    def __init__(self, symbols: dict[sympy.Symbol, Any]) -> None:
        self._symbols = symbols
        # The number of results that a kind of node gives, or why it is refused.
        self._known: dict[Any, int | str] = {}

    def find_refusal(self, node: Node) -> str | None:
        """Why `node` stays with PyTorch, or None."""
        if lowering_name(node) is None:
            return "Braid has no lowering for it"
        key = node.target, summarize((node, node.args, tuple(node.kwargs.items())))
        if key not in self._known:
            try:
                self._known[key] = self._build(node)
            # The last three are how the expression layer refuses, and Python an unknown overload.
            except (Unsupported, TypeError, ValueError, IndexError) as reason:
                self._known[key] = str(reason)
        if isinstance(count := self._known[key], str):
            return count
        if isinstance(node.meta["val"], tuple | list) and not all(
            x.target is operator.getitem and x.args[1] < count for x in node.users
        ):
            return "more than its first result is used"
        has_gaps = not is_view(node) and memory_order(traced(node)) is None
        return "its result has gaps" if has_gaps and not _is_only_scattered(node) else None

    def _build(self, node: Node) -> int:
        with _trace.Trace().active():
            importer = Importer(self._symbols)
            importer.type_of(traced(node))
            for operand in node.all_input_nodes:
                if not is_size(operand):
                    importer.add_argument(operand)
                    require(traced(operand).device == traced(node).device, "it spans devices")
            importer.arrange_arguments()
            importer.add(node)
        return len(importer.results[node])
