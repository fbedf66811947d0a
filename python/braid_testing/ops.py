"""Operations for a `Graph`, each as linalg and as NumPy. Operands broadcast as in NumPy."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from braid_testing.elements import Array, bit_width, is_float, literal
from braid_testing.graph import Extent, Tensor, generic, operand_list, static_shape, tensor_type
from braid_testing.narrow_floats import Narrow


def _loops(rank: int) -> list[str]:
    return [f"d{axis}" for axis in range(rank)]


def accumulator(element: str) -> str:
    """The type in which products of `element` are summed."""
    if not is_float(element):
        return "i32"
    return "f64" if element == "f64" else "f32"


def pointwise(
    operands: Sequence[Tensor], body: str, reference: Callable[..., Array], element: str = ""
) -> Tensor:
    """The first operand gives the shape; in `body`, `$t` stands for its element type."""
    first = operands[0]
    graph, loops = first.graph, _loops(first.rank)
    accesses = [
        [
            "0" if x.shape[axis] == 1 and first.shape[axis] != 1 else loops[axis]
            for axis in range(-x.rank, 0)
        ]
        for x in operands
    ]
    init = graph.init(graph.extents(first), element or first.element)
    name = generic(operands, init, [*accesses, loops], loops, body.replace("$t", first.element))
    return graph.define(name, first.shape, init.element, operands, reference)


def _arith(x: Tensor, operation: str) -> str:
    return f"arith.{operation}{'f' if is_float(x.element) else 'i'}"


def add(a: Tensor, b: Tensor) -> Tensor:
    return pointwise([a, b], f"%r = {_arith(a, 'add')} %a, %b : $t", np.add)


def subtract(a: Tensor, b: Tensor) -> Tensor:
    return pointwise([a, b], f"%r = {_arith(a, 'sub')} %a, %b : $t", np.subtract)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return pointwise([a, b], f"%r = {_arith(a, 'mul')} %a, %b : $t", np.multiply)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return pointwise([a, b], "%r = arith.divf %a, %b : $t", np.divide)


def scale(x: Tensor, factor: float) -> Tensor:
    scalar = x.graph.scalar(factor, x.element)
    return pointwise([x], f"%r = arith.mulf %a, {scalar} : $t", lambda a: a * factor)


def exp(x: Tensor) -> Tensor:
    return pointwise([x], "%r = math.exp %a : $t", np.exp)


def tanh(x: Tensor) -> Tensor:
    return pointwise([x], "%r = math.tanh %a : $t", np.tanh)


def relu(x: Tensor) -> Tensor:
    zero = x.graph.scalar(0, x.element)
    return pointwise([x], f"%r = arith.maximumf %a, {zero} : $t", lambda a: np.maximum(a, 0))


def silu(x: Tensor) -> Tensor:
    body = f"""%negated = arith.negf %a : $t
        %exp = math.exp %negated : $t
        %sum = arith.addf %exp, {x.graph.scalar(1, x.element)} : $t
        %r = arith.divf %a, %sum : $t"""
    return pointwise([x], body, lambda a: a / (1 + np.exp(-a)))


def gelu(x: Tensor) -> Tensor:
    one, half, root = (x.graph.scalar(value, x.element) for value in (1, 0.5, math.sqrt(2)))
    body = f"""%scaled = arith.divf %a, {root} : $t
        %erf = math.erf %scaled : $t
        %sum = arith.addf %erf, {one} : $t
        %gate = arith.mulf %sum, {half} : $t
        %r = arith.mulf %a, %gate : $t"""
    erf = np.vectorize(math.erf, otypes=[np.float64])
    return pointwise([x], body, lambda a: a * (1 + erf(a / math.sqrt(2))) / 2)


def _convert(result: str, value: str, source: str, target: str) -> str:
    """`result` = `value` in the type `target`; a bitcast where that is its type already."""
    if source == target:
        operation = "bitcast"
    elif bit_width(source) < bit_width(target):
        operation = "extf" if is_float(source) else "extsi"
    else:
        operation = "truncf" if is_float(source) else "trunci"
    return f"{result} = arith.{operation} {value} : {source} to {target}"


def cast(x: Tensor, element: str) -> Tensor:
    if x.element == element:
        return x
    return pointwise([x], _convert("%r", "%a", x.element, element), lambda a: a, element)


def round_to(x: Tensor, kind: Narrow) -> Tensor:
    """Rounds to a type that NumPy lacks, by way of a tensor of that type."""
    narrow = tensor_type(x.shape, kind.name)
    name = x.graph.emit(f"arith.truncf {x.name} : {x.type} to {narrow}")
    name = x.graph.emit(f"arith.extf {name} : {narrow} to {x.type}")
    return x.graph.define(name, x.shape, x.element, [x], kind.round)


def band_mask(scores: Tensor, behind: int | None, ahead: int, fill: float = -math.inf) -> Tensor:
    """Keeps keys from `behind` before their query to `ahead` after it; (None, 0) is causal."""
    graph = scores.graph
    lowest = -(2**62) if behind is None else -behind
    body = f"""%query = linalg.index {scores.rank - 2} : index
        %key = linalg.index {scores.rank - 1} : index
        %distance = arith.subi %key, %query : index
        %keep = arith.cmpi sle, %distance, {graph.scalar(ahead, "index")} : index\n"""
    if behind is not None:
        body += f"""%near = arith.cmpi sge, %distance, {graph.scalar(lowest, "index")} : index
            %both = arith.andi %keep, %near : i1\n"""
    keep = "%keep" if behind is None else "%both"
    body += f"%r = arith.select {keep}, %a, {graph.scalar(fill, scores.element)} : $t"

    def reference(a: Array) -> Array:
        distance = np.arange(a.shape[-1]) - np.arange(a.shape[-2])[:, None]
        return np.where((lowest <= distance) & (distance <= ahead), a, fill)

    return pointwise([scores], body, reference)


def contraction_body(a: Tensor, b: Tensor, element: str) -> str:
    lines, factors = [], []
    for name, operand in ("%a", a), ("%b", b):
        factors.append(name if operand.element == element else f"{name}.wide")
        if operand.element != element:
            lines.append(_convert(factors[-1], name, operand.element, element))
    lines.append(f"%product = {_arith(a, 'mul')} {', '.join(factors)} : {element}")
    lines.append(f"%r = {_arith(a, 'add')} %out, %product : {element}")
    return "\n".join(lines)


def einsum(equation: str, a: Tensor, b: Tensor) -> Tensor:
    """A contraction such as "mk,kn->mn", whose result has the accumulator's type."""
    graph = a.graph
    left, right, out = equation.replace("->", ",").split(",")
    loops = list(dict.fromkeys(out + left + right))
    extents = [
        graph.extent(a, left.index(loop)) if loop in left else graph.extent(b, right.index(loop))
        for loop in out
    ]
    init = graph.init(extents, accumulator(a.element), fill=0)
    name = generic([a, b], init, [left, right, out], loops, contraction_body(a, b, init.element))

    def reference(x: Array, y: Array) -> Array:
        wide = np.float64 if is_float(a.element) else np.int64
        return np.asarray(np.einsum(equation, x.astype(wide), y.astype(wide), optimize=True))

    return graph.define(name, extents, init.element, [a, b], reference)


REDUCERS: dict[str, np.ufunc] = {
    "addf": np.add,
    "addi": np.add,
    "maximumf": np.maximum,
    "maxnumf": np.fmax,
    "minimumf": np.minimum,
    "minnumf": np.fmin,
    "maxsi": np.maximum,
    "ori": np.logical_or,
}


def reduce(x: Tensor, axes: Sequence[int], operation: str, seed: float) -> Tensor:
    """Reduces with `arith.<operation>`, keeping `axes` with size 1."""
    graph, loops = x.graph, _loops(x.rank)
    reduced = tuple(axis % x.rank for axis in axes)
    extents = [1 if axis in reduced else graph.extent(x, axis) for axis in range(x.rank)]
    kept = ["0" if axis in reduced else loops[axis] for axis in range(x.rank)]
    body = f"%r = arith.{operation} %a, %out : {x.element}"
    name = generic([x], graph.init(extents, x.element, seed), [loops, kept], loops, body)

    def reference(a: Array) -> Array:
        return np.asarray(REDUCERS[operation].reduce(a, reduced, keepdims=True, initial=seed))

    return graph.define(name, extents, x.element, [x], reference)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The named op, linalg.softmax."""
    init = x.graph.init(x.graph.extents(x), x.element)
    name = x.graph.emit(
        f"linalg.softmax dimension({axis % x.rank}) ins({operand_list([x])}) "
        f"outs({operand_list([init])}) -> {x.type}"
    )

    def reference(a: Array) -> Array:
        weights = np.exp(a - a.max(axis, keepdims=True, initial=-np.inf))
        return np.asarray(weights / weights.sum(axis, keepdims=True))

    return x.graph.define(name, x.shape, x.element, [x], reference)


def spelled_softmax(x: Tensor, maximum: str = "maximumf", seed: float = -math.inf) -> Tensor:
    """A softmax over the last axis as the five generics that frontends emit."""
    weights = exp(subtract(x, reduce(x, [-1], maximum, seed)))
    return divide(weights, reduce(weights, [-1], "addf", 0))


def guarded_softmax(x: Tensor) -> Tensor:
    """PyTorch's softmax for attention, which gives zeros for a row that is all -inf."""
    graph = x.graph
    live = pointwise(
        [x],
        f"%r = arith.cmpf une, %a, {graph.scalar(-math.inf, x.element)} : $t",
        lambda a: a != -np.inf,
        "i1",
    )
    return pointwise(
        [spelled_softmax(x), reduce(live, [-1], "ori", 0)],
        f"%r = arith.select %b, %a, {graph.scalar(0, x.element)} : $t",
        lambda a, b: np.where(b, a, 0),
    )


ACTIVATIONS = [relu, silu, gelu, tanh]
SOFTMAXES: list[Callable[[Tensor], Tensor]] = [softmax, spelled_softmax, guarded_softmax]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    factor: float = 0.125,
    mask: Callable[[Tensor], Tensor] = lambda scores: scores,
    normalize: Callable[[Tensor], Tensor] = softmax,
) -> Tensor:
    """Attention over the last two axes, (length, head size), of each operand."""
    batch = "abc"[: q.rank - 2]
    scores = scale(einsum(f"{batch}mk,{batch}lk->{batch}ml", q, k), factor)
    weights = cast(normalize(mask(scores)), v.element)
    return cast(einsum(f"{batch}ml,{batch}ln->{batch}mn", weights, v), v.element)


def _normalize(x: Tensor) -> Tensor:
    """Divides by the root of the mean square over the last axis, which must be static."""
    size = x.shape[-1]
    assert size
    mean_square = scale(reduce(multiply(x, x), [-1], "addf", 0), 1 / size)
    body = f"""%sum = arith.addf %a, {x.graph.scalar(1e-5, x.element)} : $t
        %r = math.rsqrt %sum : $t"""
    return multiply(x, pointwise([mean_square], body, lambda a: 1 / np.sqrt(a + 1e-5)))


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return multiply(_normalize(x), weight)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    assert x.shape[-1]
    mean = scale(reduce(x, [-1], "addf", 0), 1 / x.shape[-1])
    return add(rms_norm(subtract(x, mean), weight), bias)


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    extents = [x.graph.extent(x, axis) for axis in permutation]
    init = x.graph.init(extents, x.element)
    name = x.graph.emit(
        f"linalg.transpose ins({operand_list([x])}) outs({operand_list([init])}) "
        f"permutation = {list(permutation)}"
    )
    return x.graph.define(name, extents, x.element, [x], lambda a: a.transpose(permutation))


def _last_two_grouped(rank: int) -> str:
    return str([*([axis] for axis in range(rank - 2)), [rank - 2, rank - 1]])


def split_last(x: Tensor, parts: int) -> Tensor:
    """Makes two axes of the last, which must be static."""
    assert x.shape[-1]
    inner = (parts, x.shape[-1] // parts)
    extents = [*x.graph.extents(x)[:-1], *inner]
    name = x.graph.emit(
        f"tensor.expand_shape {x.name} {_last_two_grouped(x.rank + 1)} "
        f"output_shape [{', '.join(map(str, extents))}] "
        f": {x.type} into {tensor_type(static_shape(extents), x.element)}"
    )
    return x.graph.define(name, extents, x.element, [x], lambda a: a.reshape(a.shape[:-1] + inner))


def merge_last(x: Tensor) -> Tensor:
    """The inverse of `split_last`."""
    size = math.prod(size or 0 for size in x.shape[-2:])
    shape = (*x.shape[:-2], size)
    name = x.graph.emit(
        f"tensor.collapse_shape {x.name} {_last_two_grouped(x.rank)} "
        f": {x.type} into {tensor_type(shape, x.element)}"
    )
    return x.graph.define(name, shape, x.element, [x], lambda a: a.reshape(*a.shape[:-2], size))


def pad(x: Tensor, amounts: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    if not any(low or high for low, high in amounts):
        return x
    shape = tuple(
        None if size is None else low + size + high
        for size, (low, high) in zip(x.shape, amounts, strict=True)
    )
    name = x.graph.emit(
        f"tensor.pad {x.name} low{[low for low, _ in amounts]} high{[h for _, h in amounts]} {{\n"
        f"  ^bb0({', '.join(f'%{loop}: index' for loop in _loops(x.rank))}):\n"
        f"    %value = arith.constant {literal(value, x.element)} : {x.element}\n"
        f"    tensor.yield %value : {x.element}\n"
        f"  }} : {x.type} to {tensor_type(shape, x.element)}"
    )
    return x.graph.define(
        name, shape, x.element, [x], lambda a: np.pad(a, amounts, constant_values=value)
    )


def corner(x: Tensor, like: Tensor) -> Tensor:
    """The slice at the origin of `x` that has the sizes of `like`."""
    sizes = ", ".join(map(str, x.graph.extents(like)))
    zeros, ones = [0] * x.rank, [1] * x.rank
    name = x.graph.emit(
        f"tensor.extract_slice {x.name}{zeros} [{sizes}] {ones} : {x.type} to {like.type}"
    )
    return x.graph.define(
        name, like.shape, x.element, [x, like], lambda a, b: a[tuple(map(slice, b.shape))]
    )


def slice_at(x: Tensor, axis: int, offset: Tensor, length: int, step: int = 1) -> Tensor:
    """`length` elements along `axis`, from the value of the i64 tensor `offset` on."""
    graph = x.graph
    first = graph.emit(f"tensor.extract {offset.name}[] : {offset.type}")
    # The verifier refuses any static offset into an empty dimension.
    offsets: list[Extent] = [graph.scalar(0, "index") if size == 0 else 0 for size in x.shape]
    sizes, steps = graph.extents(x), [1] * x.rank
    offsets[axis] = graph.emit(f"arith.index_cast {first} : i64 to index")
    sizes[axis], steps[axis] = length, step
    ranges = " ".join(f"[{', '.join(map(str, part))}]" for part in (offsets, sizes, steps))
    type_ = tensor_type(static_shape(sizes), x.element)
    name = graph.emit(f"tensor.extract_slice {x.name}{ranges} : {x.type} to {type_}")
    return graph.define(
        name, sizes, x.element, [x, offset], lambda a, i: a.take(i + step * np.arange(length), axis)
    )


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    sizes = [part.shape[axis] for part in parts]
    shape = list(first.shape)
    shape[axis] = None if None in sizes else sum(size or 0 for size in sizes)
    name = first.graph.emit(
        f"tensor.concat dim({axis}) {', '.join(part.name for part in parts)} : "
        f"({', '.join(part.type for part in parts)}) -> {tensor_type(tuple(shape), first.element)}"
    )
    return first.graph.define(name, shape, first.element, parts, lambda *a: np.concatenate(a, axis))


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """An embedding look-up: `table[indices]` for a matrix and a vector."""
    graph = table.graph
    extents = [graph.extent(indices, 0), graph.extent(table, 1)]
    body = f"""%row = arith.index_cast %a : {indices.element} to index
        %column = linalg.index 1 : index
        %r = tensor.extract {table.name}[%row, %column] : {table.type}"""
    name = generic([indices], graph.init(extents, table.element), ["i", "ij"], "ij", body)
    return graph.define(name, extents, table.element, [table, indices], lambda t, i: t[i])


def _window_extents(x: Tensor, layout: str, span: int, stride: int) -> dict[str, Extent]:
    """The sizes of a windowed op's result, by the letters of `layout`."""
    extents = dict(zip(layout, x.graph.extents(x), strict=True))
    for axis in "hw":
        size = extents[axis]
        extents[axis] = (
            (size - span) // stride + 1
            if isinstance(size, int)
            else x.graph.emit(
                f"affine.apply affine_map<()[s] -> ((s - {span}) floordiv {stride} + 1)>()[{size}]"
            )
        )
    return extents


def _windows(x: Array, layout: str, size: int, stride: int, dilation: int) -> Array:
    """A view of `x` with two more axes, which run over each position's window."""
    span, axes = (size - 1) * dilation + 1, (layout.index("h"), layout.index("w"))
    view = np.lib.stride_tricks.sliding_window_view(x, (span, span), axes)
    steps = (slice(None, None, stride if axis in "hw" else 1) for axis in layout)
    return np.asarray(view[(*steps, slice(None, None, dilation), slice(None, None, dilation))])


def _pad_image(x: Tensor, layout: str, amount: int, value: float) -> Tensor:
    return pad(x, [(amount, amount) if axis in "hw" else (0, 0) for axis in layout], value)


def _named_window_op(op: str, inputs: list[Tensor], init: Tensor, stride: int, step: int) -> str:
    return init.graph.emit(
        f"linalg.{op} {{strides = dense<{stride}> : tensor<2xi64>, "
        f"dilations = dense<{step}> : tensor<2xi64>}}\n"
        f"      ins({operand_list(inputs)}) outs({operand_list([init])}) -> {init.type}"
    )


def conv(
    x: Tensor, weights: Tensor, layout: str, stride: int = 1, padding: int = 0, dilation: int = 1
) -> Tensor:
    """A square convolution of an "nhwc" image by "hwcf" weights, or of "nchw" by "fchw".

    Weights without the "f" axis make it depthwise.
    """
    depthwise = weights.rank == 3
    order = {"nhwc": "hwcf", "nchw": "fchw"}[layout].replace("f", "" if depthwise else "f")
    size = weights.shape[order.index("h")]
    assert size
    x = _pad_image(x, layout, padding, 0)
    extents = _window_extents(x, layout, (size - 1) * dilation + 1, stride)
    if not depthwise:
        extents["c"] = x.graph.extent(weights, order.index("f"))
    init = x.graph.init(list(extents.values()), accumulator(x.element), fill=0)
    op = f"{'depthwise_' if depthwise else ''}conv_2d_{layout}_{order}"
    name = _named_window_op(op, [x, weights], init, stride, dilation)
    out = layout if depthwise else layout.replace("c", "f")
    equation = f"{layout}rs,{order.replace('hw', 'rs')}->{out}"

    def reference(image: Array, w: Array) -> Array:
        windows = _windows(image, layout, size, stride, dilation)
        return np.asarray(np.einsum(equation, windows, w, optimize=True))

    return x.graph.define(name, init.shape, init.element, [x, weights], reference)


def pool(x: Tensor, kind: str, layout: str, size: int, stride: int, padding: int = 0) -> Tensor:
    """Pooling over square windows; `kind` is "max" or "sum"."""
    seed = -math.inf if kind == "max" else 0
    x = _pad_image(x, layout, padding, seed)
    extents = list(_window_extents(x, layout, size, stride).values())
    window = x.graph.init([size, size], x.element)
    init = x.graph.init(extents, x.element, seed)
    name = _named_window_op(f"pooling_{layout}_{kind}", [x, window], init, stride, 1)

    def reference(image: Array) -> Array:
        windows = _windows(image, layout, size, stride, 1)
        return np.asarray(windows.max((-2, -1)) if kind == "max" else windows.sum((-2, -1)))

    return x.graph.define(name, static_shape(extents), x.element, [x], reference)
