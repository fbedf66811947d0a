"""ATen's ops in the expression layer.

Each function takes the type of its result, as PyTorch traced it, and then the op's arguments. For
an op with several results it gives the first or a tuple, and the op is taken only if no other is
used.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from braid import _dtypes, _loops, _pointwise, _products, _reductions, _tensor, _trace, _views
from braid._pointwise import apply, cast, where, widened
from braid._sizes import Extent, Size
from braid._tensor import Tensor, Value, loops, normalize_axis


class Unsupported(Exception):
    """This use of an op stays with PyTorch."""


class Type(NamedTuple):
    shape: tuple[Extent, ...]
    dtype: str


Lowering = TypeVar("Lowering", bound=Callable[..., Tensor | tuple[Tensor, ...]])

# By the name of an op, or of one of its overloads.
LOWERINGS: dict[str, Callable[..., Tensor | tuple[Tensor, ...]]] = {}
# The ops that make a part of a graph worth compiling.
PRODUCTS: set[str] = set()


def lowers(names: str, product: bool = False) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        PRODUCTS.update(names.split() if product else ())
        return function

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def clamp(index: Tensor, size: Extent) -> Tensor:
    return apply("min", apply("max", index, 0), size - 1)


def _require_fit(dtype: str, *values: Value) -> None:
    """Where PyTorch stores a number as `dtype`, one that overflows is an error, which it raises.

    The expression layer refuses integers that do not fit, but rounds floats to infinity.
    """
    if not _dtypes.is_float(dtype):
        return
    largest = torch.finfo(getattr(torch, dtype)).max
    for value in values:
        problem = f"{value} does not fit in {dtype}"
        if isinstance(value, Size) and dtype == "float16":
            _trace.current().require_within(value, -int(largest), int(largest) + 1, problem)
        elif isinstance(value, int | float):
            require(not largest < abs(value) < math.inf, problem)


# Elementwise ops


def _operands(dtype: str, *values: Value) -> list[Value]:
    """As in PyTorch, tensors take the result's dtype, but those of rank 0 count as numbers."""
    return [
        cast(x, dtype if x.ndim else _dtypes.widen(dtype)) if isinstance(x, Tensor) else x
        for x in values
    ]


def _elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda out, *values: function(*_operands(out.dtype, *values))


def _primitive(op: str) -> Callable[..., Tensor]:
    return _elementwise(lambda *values: apply(op, *values))


def _stand_in(value: Value) -> Any:
    """Something that PyTorch promotes as it does `value`."""
    if isinstance(value, Tensor):
        return torch.empty([0] * value.ndim, dtype=getattr(torch, value.dtype), device="meta")
    return 0 if isinstance(value, Size) else value


def _comparison(op: str) -> Callable[..., Tensor]:
    def lower(_: Type, *values: Value) -> Tensor:
        # The result does not tell in which dtype to compare, and the default dtype has a say.
        dtype = _dtypes.name_of(torch.result_type(*map(_stand_in, values)))
        return apply(op, *(cast(x, dtype) if isinstance(x, Tensor) else x for x in values))

    return lower


def _logical(op: str) -> Callable[..., Tensor]:
    return lambda _, a, b: apply(op, cast(a, "bool"), cast(b, "bool"))


for _name in "mul abs exp log sqrt rsqrt tanh erf sin cos div.Tensor div.Scalar".split():  # noqa: SIM905
    LOWERINGS[_name] = _primitive(_name.partition(".")[0])
for _name in ("floor", "ceil", "trunc", "round.default", "exp2", "log2", "log10", "log1p"):
    LOWERINGS[_name] = _primitive(_name.partition(".")[0])
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    LOWERINGS[_name] = _comparison(_name)
for _name in ("and", "or", "xor"):
    LOWERINGS[f"bitwise_{_name}"] = _primitive(_name)
    LOWERINGS[f"logical_{_name}"] = _logical(_name)
for _name, _op in (
    ("__lshift__ bitwise_left_shift", "shl"),
    ("__rshift__ bitwise_right_shift", "shr"),
):
    LOWERINGS.update(dict.fromkeys(_name.split(), _primitive(_op)))
LOWERINGS.update(
    true_divide=_primitive("div"),
    maximum=_primitive("max"),
    minimum=_primitive("min"),
    neg=_elementwise(Tensor.__neg__),
    bitwise_not=_elementwise(Tensor.__invert__),
    logical_not=_elementwise(Tensor.__invert__),
    reciprocal=_elementwise(lambda x: 1 / x),
    relu=_elementwise(_pointwise.relu),
    sigmoid=_elementwise(_pointwise.sigmoid),
    silu=_elementwise(_pointwise.silu),
    sign=lambda _, x: where(x > 0, 1, 0) - where(x < 0, 1, 0),
    isnan=lambda _, x: x != x,
    isinf=lambda _, x: abs(x) == math.inf,
    isposinf=lambda _, x: x == math.inf,
    isneginf=lambda _, x: x == -math.inf,
    _prelu_kernel=lambda _, x, slope: where(x > 0, x, x * slope),
)


@lowers("add")
def _add(out: Type, a: Value, b: Value, alpha: Value = 1, op: str = "add") -> Tensor:
    _require_fit(out.dtype, alpha)
    a, b = _operands(out.dtype, a, b)
    if alpha != 1:
        b = (cast(b, _dtypes.widen(b.dtype)) if isinstance(b, Tensor) else b) * alpha
    return apply(op, a, b)


@lowers("sub")
def _sub(out: Type, a: Value, b: Value, alpha: Value = 1) -> Tensor:
    return _add(out, a, b, alpha, "sub")


@lowers("pow.Tensor_Scalar")
def _pow(out: Type, x: Tensor, exponent: Value) -> Tensor:
    require(_dtypes.is_float(out.dtype), "it is on integers")
    return _pointwise.power(cast(x, out.dtype), exponent)


@lowers("pow.Scalar pow.Tensor_Tensor")
def _pow_of_tensor(out: Type, base: Value, exponent: Tensor) -> Tensor:
    require(_dtypes.is_float(out.dtype), "it is on integers")
    return apply("pow", *_operands(out.dtype, base, exponent))


@lowers("floor_divide")
def _floor_divide(out: Type, a: Tensor, b: Value) -> Tensor:
    require(not _dtypes.is_float(out.dtype), "it is on floats")
    return apply("floordiv", *_operands(out.dtype, a, b))


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide_and_round(out: Type, a: Tensor, b: Value, rounding_mode: str | None) -> Tensor:
    require(rounding_mode == "floor", "it does not round down")
    return _floor_divide(out, a, b)


@lowers("remainder.Scalar remainder.Tensor")
def _remainder(out: Type, a: Tensor, b: Value) -> Tensor:
    a, b = _operands(out.dtype, a, b)
    return apply("sub", a, _floor_divide(out, a, b) * b)


def _series(x: Tensor, coefficient: Callable[[int], float]) -> Tensor:
    """A power series whose terms shrink at least ninefold on average, to the precision of `x`.

    The compiler's own `log1p` and `expm1` call the C library for each lane.
    """
    *rest, second, last = map(coefficient, range(_dtypes.DTYPES[x.dtype].bits // 4))
    return functools.reduce(lambda total, term: total * x + term, reversed(rest), x * last + second)


def _softened(x: Tensor) -> Tensor:
    """log(1 + exp(x)), with log(1 + u) as 2 atanh(u / (2 + u))."""
    u = _pointwise.exp(-abs(x))
    z = u / (2 + u)
    return _pointwise.relu(x) + z * _series(z * z, lambda n: 2 / (2 * n + 1))


@lowers("softplus")
def _softplus(_: Type, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    x = widened(x)[0]
    return where(x * beta > threshold, x, _softened(x * beta) / beta)


LOWERINGS["log_sigmoid_forward"] = lambda _, x: -_softened(-widened(x)[0])


@lowers("mish")
def _mish(_: Type, x: Tensor) -> Tensor:
    # tanh(log(1 + u)) is n / (n + 2). From here on that is 1, and n must not overflow.
    u = _pointwise.exp(apply("min", widened(x)[0], 40))
    n = u * (u + 2)
    return x * (n / (n + 2))


@lowers("expm1")
def _expm1(out: Type, x: Tensor) -> Tensor:
    x = widened(cast(x, out.dtype))[0]
    near = x * _series(x, lambda n: 1 / math.factorial(n + 1))
    return where(abs(x) < 0.5, near, _pointwise.exp(x) - 1)


@lowers("gelu")
def _gelu(_: Type, x: Tensor, approximate: str = "none") -> Tensor:
    return _pointwise.gelu(x, approximate == "tanh")


@lowers("clamp clamp_min")
def _clamp(out: Type, x: Tensor, min: Value = None, max: Value = None) -> Tensor:
    _require_fit(out.dtype, min, max)
    x, low, high = _operands(out.dtype, x, min, max)
    x = x if low is None else apply("max", x, low)
    return x if high is None else apply("min", x, high)


LOWERINGS["clamp_max"] = lambda out, x, max: _clamp(out, x, None, max)


@lowers("masked_fill")
def _masked_fill(out: Type, x: Tensor, mask: Tensor, value: Value) -> Tensor:
    _require_fit(out.dtype, value)
    return where(mask, cast(value, out.dtype), x)


@lowers("where.self")
def _where(out: Type, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(condition, cast(a, out.dtype), cast(b, out.dtype))


# Copies and new tensors. The result's dtype and strides are applied by the caller.


@lowers("alias clone detach _to_copy lift_fresh_copy convert_element_type")
def _same(out: Type, x: Tensor, *_others: Any, **_options: Any) -> Tensor:
    # What is too large for it becomes NaN or the largest number, by the version of PyTorch.
    require(out.dtype != "float8_e4m3fn" or x.dtype == out.dtype, "it may overflow")
    return x


@lowers("copy")
def _copy(out: Type, _: Tensor, source: Tensor, _non_blocking: bool = False) -> Tensor:
    return _views.broadcast(_same(out, source), out.shape)


@lowers("full full_like fill.Scalar")
def _full(out: Type, _: Any, value: Value, **_options: Any) -> Tensor:
    _require_fit(out.dtype, value)
    return _tensor.full(out.shape, value, out.dtype)


@lowers("scalar_tensor")
def _scalar(out: Type, value: Value, **_options: Any) -> Tensor:
    return _tensor.full(out.shape, value, out.dtype)


LOWERINGS["zeros_like"] = lambda out, *_, **__: _scalar(out, 0)
LOWERINGS["ones_like"] = lambda out, *_, **__: _scalar(out, 1)
# As the destination of copies.
LOWERINGS["new_empty"] = LOWERINGS["empty_like"] = LOWERINGS["zeros_like"]


@lowers("arange")
def _arange(out: Type, *bounds: Value, **_options: Any) -> Tensor:
    require(not any(isinstance(x, float) for x in bounds), "its bounds are floats")
    numbers = _pointwise.arange(out.shape[0])
    numbers = numbers * bounds[2] if bounds[2:] not in ((), (1,)) else numbers
    return numbers + bounds[0] if len(bounds) > 1 and bounds[0] != 0 else numbers


# Views and gathers


@lowers("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
def _reshape(out: Type, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(out.shape)


LOWERINGS["view.dtype"] = lambda out, x, _: _pointwise.reinterpret(x, out.dtype)
LOWERINGS["t"] = lambda _, x: x.T
LOWERINGS["transpose"] = lambda _, x, first, second: x.swapaxes(first, second)
LOWERINGS["permute"] = lambda _, x, order: _views.permute(x, order)
LOWERINGS["expand"] = lambda out, x, *_, **__: _views.broadcast(x, out.shape)


@lowers("slice.Tensor")
def _slice(
    out: Type, x: Tensor, dim: int = 0, start: Value = None, _end: Value = None, step: int = 1
) -> Tensor:
    require(isinstance(step, int), "its step is dynamic")
    axis = normalize_axis(dim, x.ndim)
    start = 0 if start is None else _views.clamp_bound(start, x.shape[axis])
    return _views.narrow(x, axis, start, out.shape[axis], step)


@lowers("select.int")
def _select(_: Type, x: Tensor, dim: int, index: Extent) -> Tensor:
    return _views.select(x, normalize_axis(dim, x.ndim), index)


@lowers("slice_scatter")
def _slice_scatter(
    _: Type,
    x: Tensor,
    part: Tensor,
    dim: int = 0,
    start: Value = None,
    _end: Value = None,
    step: int = 1,
) -> Tensor:
    require(isinstance(step, int), "its step is dynamic")
    axis = normalize_axis(dim, x.ndim)
    start = 0 if start is None else _views.clamp_bound(start, x.shape[axis])
    return _overwrite(x, cast(part, x.dtype), axis, start, step)


@lowers("select_scatter")
def _select_scatter(_: Type, x: Tensor, part: Tensor, dim: int, index: Extent) -> Tensor:
    require(isinstance(index, int), "its index is dynamic")
    axis = normalize_axis(dim, x.ndim)
    part = cast(part, x.dtype).reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return _overwrite(x, part, axis, _views.clamp_bound(index, x.shape[axis]), 1)


def _overwrite(x: Tensor, part: Tensor, axis: int, start: Extent, step: int) -> Tensor:
    count, size = part.shape[axis], x.shape[axis]
    if count == 0:
        return x
    if step == 1:
        after = _views.narrow(x, axis, start + count, size - start - count)
        return _views.concat([_views.narrow(x, axis, 0, start), part, after], axis)
    offset = _pointwise.arange(size) - start
    index = clamp(apply("floordiv", offset, step), count)
    written = (index * step == offset).reshape(size, *[1] * (x.ndim - axis - 1))
    return where(written, _views.take(part, axis, [index], wrap=False), x)


@lowers("flip")
def _flip(_: Type, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in (normalize_axis(dim, x.ndim) for dim in dims):
        backwards = (x.shape[axis] - 1) - _pointwise.arange(x.shape[axis])
        x = _views.take(x, axis, [backwards], wrap=False)
    return x


@lowers("roll")
def _roll(out: Type, x: Tensor, shifts: Sequence[Extent], dims: Sequence[int] = ()) -> Tensor:
    require(0 not in x.shape, "it is empty")
    x = x if dims else x.reshape(-1)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        size = x.shape[axis := normalize_axis(dim, x.ndim)]
        wrapped = shift - shift // size * size
        end = _views.narrow(x, axis, size - wrapped, wrapped)
        x = _views.concat([end, _views.narrow(x, axis, 0, size - wrapped)], axis)
    return x.reshape(out.shape)


@lowers("repeat")
def _repeat(out: Type, x: Tensor, counts: Sequence[Extent]) -> Tensor:
    sizes = [1] * (len(counts) - x.ndim) + list(x.shape)
    # A count of 1 gets no axis, as each one is a loop of whatever reads the result.
    pairs = [([count] * (count != 1), size) for count, size in zip(counts, sizes, strict=True)]
    x = x.reshape([n for count, size in pairs for n in (*[1] * len(count), size)])
    return _views.broadcast(x, [n for count, size in pairs for n in (*count, size)]).reshape(
        out.shape
    )


@lowers("unfold")
def _unfold(out: Type, x: Tensor, dim: int, _width: Extent, step: int) -> Tensor:
    require(isinstance(step, int), "its step is dynamic")
    axis, (*subscripts, tap) = normalize_axis(dim, x.ndim), loops(x.ndim + 1)
    subscripts[axis] = f"d{axis} * {step} + {tap}"
    return _views.copy(x, subscripts, out.shape)


@lowers("cat")
def _cat(out: Type, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # PyTorch lets an empty vector join tensors of any rank.
    return _views.concat([cast(x, out.dtype) for x in tensors if x.shape != (0,)], dim)


@lowers("constant_pad_nd")
def _pad(_: Type, x: Tensor, widths: Sequence[Extent], value: float = 0) -> Tensor:
    known = [width for width in widths if isinstance(width, int)]
    require(len(known) == len(widths), "a width is dynamic")
    _require_fit(x.dtype, value)
    known += [0] * (2 * x.ndim - len(known))
    return _views.pad(x, known[::2][::-1], known[1::2][::-1], value)


@lowers("embedding")
def _embedding(_: Type, table: Tensor, indices: Tensor, *_for_gradients: Any) -> Tensor:
    return _views.take(table, 0, [indices], wrap=False)


@lowers("index_select")
def _index_select(_: Type, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return _views.take(x, normalize_axis(dim, x.ndim), [indices], wrap=False)


@lowers("index.Tensor _unsafe_index")
def _index(_: Type, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(max(given) - min(given) < len(given), "its indices are not neighbours")
    require(all(index.dtype != "uint8" for index in given.values()), "it is by a mask")
    return _views.take(x, min(given), list(given.values()))


@lowers("gather")
def _gather(out: Type, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    axis = normalize_axis(dim, x.ndim)
    subscripts = [(index, loops(x.ndim)) if i == axis else i for i in range(x.ndim)]
    return _views.gather(x, out.shape, subscripts, wrap=False)


# Reductions


def _reduction(op: str, is_logical: bool = False) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
        require(x.ndim, "it reduces a scalar")
        axes = None if dim == [] else dim
        require(x.dtype != "uint8" or not is_logical, "it is on bytes")
        if op == "mean":
            return cast(x, out.dtype).mean(axes, keepdim)
        return _reductions.reduce(op, cast(x, out.dtype), axes, keepdim)

    return lower


for _name, _op in {
    "sum": "add",
    "mean": "mean",
    "amax": "max",
    "amin": "min",
    "max.default": "max",
    "min.default": "min",
    "any.dim": "max",
    "any.default": "max",
    "all.dim": "min",
    "all.default": "min",
}.items():
    LOWERINGS[_name] = _reduction(_op, is_logical=_name.startswith(("any", "all")))


@lowers("var.correction")
def _var(
    _: Type, x: Tensor, dim: Any = None, correction: Value = None, keepdim: bool = False
) -> Tensor:
    wide, _dtype = widened(x)
    axes = None if dim == [] else dim
    count = cast(_reductions.count(x, axes), "float64")
    freedom = _pointwise.relu(count - (1 if correction is None else correction))
    return (_reductions.centre(wide, axes) ** 2).sum(axes, keepdim) / cast(freedom, wide.dtype)


def _position(op: str) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        x = x.reshape(-1) if dim is None else x
        size = x.shape[axis := normalize_axis(dim or 0, x.ndim)]
        # A NaN wins, and of equal elements the first.
        wins = (x == _reductions.reduce(op, x, axis, keepdims=True)) | (x != x)
        places = _pointwise.arange(size).reshape(size, *[1] * (x.ndim - axis - 1))
        return _reductions.reduce("min", where(wins, places, size), axis, False).reshape(out.shape)

    return lower


def _extreme(op: str) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda *args, **kwargs: (_reduction(op)(*args, **kwargs), _position(op)(*args, **kwargs))


LOWERINGS.update(argmax=_position("max"), argmin=_position("min"))
LOWERINGS.update({"max.dim": _extreme("max"), "min.dim": _extreme("min")})


@lowers("linalg_vector_norm")
def _norm(
    out: Type, x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **_: Any
) -> Tensor:
    require(x.ndim and 0 not in x.shape, "it is of a scalar or of nothing")
    x, axes = widened(cast(x, out.dtype))[0], dim or None
    if math.isinf(ord):
        return _reductions.reduce("max" if ord > 0 else "min", abs(x), axes, keepdim)
    if ord == 2:
        return _pointwise.sqrt((x * x).sum(axes, keepdim))
    if ord in (0, 1):
        return (abs(x) if ord else x != 0).sum(axes, keepdim)
    return (abs(x) ** ord).sum(axes, keepdim) ** (1 / ord)


@lowers("cumsum")
def _cumsum(out: Type, x: Tensor, dim: int, **_: Any) -> Tensor:
    size = x.shape[axis := normalize_axis(dim, x.ndim)]
    x = cast(x, out.dtype)
    # As in PyTorch.
    x = cast(x, "float64" if x.dtype == "float32" else _dtypes.widen(x.dtype))
    if not isinstance(size, int):
        lines = x.reshape(_views.count(x.shape[:axis]), size, _views.count(x.shape[axis + 1 :]))
        return _loops.running_sum(lines).reshape(x.shape)
    # Each pass doubles the number of terms in a sum.
    for step in (1 << n for n in range(max(size - 1, 0).bit_length())):
        low = [step * (i == axis) for i in range(x.ndim)]
        x = x + _views.pad(_views.narrow(x, axis, 0, size - step), low, [0] * x.ndim, 0)
    return x


@lowers("_softmax")
def _softmax(out: Type, x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    return _reductions.normalize_exponentials(x, dim, out.dtype, zero_masked_rows=False)


@lowers("_safe_softmax")
def _safe_softmax(out: Type, x: Tensor, dim: int, _dtype: Any = None) -> Tensor:
    scores = cast(x, out.dtype)
    return _reductions.normalize_exponentials(scores, dim, out.dtype, zero_masked_rows=True)


@lowers("native_layer_norm")
def _layer_norm(
    _: Type, x: Tensor, shape: Sequence[Extent], weight: Value, bias: Value, eps: float
) -> Tensor:
    return _reductions.layer_norm(x, weight, bias, eps, range(-len(shape), 0))


@lowers("native_group_norm")
def _group_norm(
    _: Type,
    x: Tensor,
    weight: Value,
    bias: Value,
    images: Extent,
    channels: Extent,
    _pixels: Extent,
    groups: int,
    eps: float,
) -> Tensor:
    y = widened(x)[0].reshape(images, groups, channels // groups, *x.shape[2:])
    y = _reductions.layer_norm(y, eps=eps, axis=range(2, y.ndim)).reshape(x.shape)
    each = [-1] + [1] * (x.ndim - 2)
    y = y if weight is None else y * weight.reshape(each)
    return y if bias is None else y + bias.reshape(each)


@lowers("_native_batch_norm_legit.no_stats")
def _instance_norm(
    _: Type, x: Tensor, weight: Value, bias: Value, training: bool, _momentum: float, eps: float
) -> Tensor:
    require(training, "it has no statistics")
    each = [None if y is None else y.reshape([-1] + [1] * (x.ndim - 2)) for y in (weight, bias)]
    return _reductions.layer_norm(x, each[0], each[1], eps, [0, *range(2, x.ndim)])


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    _: Type,
    x: Tensor,
    weight: Value,
    bias: Value,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> Tensor:
    # Both vectors come from parameters alone, so they are computed once.
    scale = apply("rsqrt", widened(variance)[0] + eps)
    scale = scale if weight is None else scale * weight
    shift = (0 if bias is None else bias) - mean * scale
    channels = [-1] + [1] * (x.ndim - 2)
    return x * scale.reshape(channels) + shift.reshape(channels)


# Products


@lowers("mm.default bmm.default mv.default", product=True)
def _matmul(_: Type, a: Tensor, b: Tensor) -> Tensor:
    require(_dtypes.is_float(a.dtype), "it is on integers")
    return a @ b


@lowers("addmm.default baddbmm.default addmv.default", product=True)
def _addmm(
    _: Type, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    require(_dtypes.is_float(a.dtype), "it is on integers")
    # A factor of zero hides its term's NaNs. For `alpha`, that depends on PyTorch's kernel.
    require(not isinstance(alpha, Size) and not isinstance(beta, Size), "a factor is dynamic")
    require(alpha != 0, "its product does not count")
    y = _products.multiply(a, b)
    y = y if alpha == 1 else y * alpha
    return y if beta == 0 else y + (bias if beta == 1 else widened(bias)[0] * beta)


@lowers("_scaled_dot_product_flash_attention_for_cpu", product=True)
def _attention(
    _: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    require(dropout == 0, "it has dropout")
    return _products.attend(q, k, v, attn_mask, 0 if causal else None, scale)


@lowers("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention", product=True)
def _biased_attention(
    out: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    _log_sum_exp: bool,
    dropout: float = 0,
    causal: bool = False,
    _debug_mask: bool = False,
    scale: float | None = None,
) -> Tensor:
    return _attention(out, q, k, v, dropout, causal, bias, scale)


@lowers("_scaled_dot_product_flash_attention.default", product=True)
def _flash_attention(
    out: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    causal: bool = False,
    _debug_mask: bool = False,
    scale: float | None = None,
) -> Tensor:
    require(not causal or q.shape[-2] == k.shape[-2], "its causal mask is not square")
    return _attention(out, q, k, v, dropout, causal, None, scale)
