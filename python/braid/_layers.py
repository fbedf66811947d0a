"""Ready-made chains, written in the expression layer."""

from collections.abc import Callable, Sequence

from braid import _arrays, _dtypes, _pointwise, _products, _segments, _tensor, _trace
from braid._jit import jit
from braid._sizes import Extent
from braid._tensor import Tensor

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": _pointwise.relu,
    "gelu": _pointwise.gelu,
    "gelu_tanh": lambda x: _pointwise.gelu(x, approximate=True),
    "silu": _pointwise.silu,
    "none": lambda x: x,
}


def _check(name: str, x: object, dtype: str | None, last: Sequence["Extent | None"]) -> None:
    """Requires floats, of `dtype` if given, whose shape ends as `last`; None there is any size."""
    if not isinstance(x, Tensor):
        raise TypeError(f"argument '{name}' is a {type(x).__name__}, expected an array")
    if x.dtype != (dtype or x.dtype) or not _dtypes.is_float(x.dtype):
        raise TypeError(f"argument '{name}' is {x.dtype}, expected {dtype or 'floats'}")
    if x.ndim < len(last) or any(
        wanted is not None and _tensor.agree(size, wanted) is None
        for size, wanted in zip(x.shape[::-1], last[::-1], strict=False)
    ):
        given, expected = map(_arrays.format_shape, (x.shape, ["...", *last]))
        raise ValueError(f"argument '{name}' has shape {given}, expected {expected}")


def _broadcast(
    name: str, x: Tensor, own: Sequence[Extent], others: Sequence[Extent]
) -> _trace.Shape:
    try:
        return _tensor.broadcast_shape(own, others)
    except ValueError:
        shape, wanted = map(_arrays.format_shape, (x.shape, others))
        raise ValueError(
            f"argument '{name}' has shape {shape}, which does not fit {wanted}"
        ) from None


@jit
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(scale * q @ k.mT + mask) @ v`, on [..., heads, length, size].

    `k` and `v` may have fewer heads than `q`. A boolean mask is true for the keys that count.
    With `causal`, the last query sees the last key. A query that sees no key gives zeros.
    Ragged values may also be [rows, heads, size].
    """
    for name, x in ("q", q), ("k", k), ("v", v):
        _check(name, x, getattr(q, "dtype", None), [None, None])
    rows_first = [x.ndim == 3 and _segments.varies(x.shape[0]) for x in (q, k, v)]
    q, k, v = (x.swapaxes(0, 1) if any(rows_first) and x.ndim == 3 else x for x in (q, k, v))
    _check("k", k, None, [q.shape[-1]])
    _check("v", v, None, [k.shape[-2], None])
    batch = q.shape[:-2]
    for name, x in ("k", k), ("v", v):
        heads = [1] * (x.ndim > 2 and q.ndim > 2)
        batch = _broadcast(name, x, [*x.shape[: x.ndim - 2 - len(heads)], *heads], batch)
    if mask is not None:
        if getattr(mask, "dtype", None) != "bool":
            _check("mask", mask, None, [])
        _broadcast("mask", mask, mask.shape, [*batch, q.shape[-2], k.shape[-2]])
    y = _products.attend(q, k, v, mask, k.shape[-2] - q.shape[-2] if causal else None, scale)
    return y.swapaxes(0, 1) if any(rows_first) else y


@jit
def mlp(
    x: Tensor,
    up: Tensor,
    down: Tensor,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate: Tensor | None = None,
    *,
    activation: str | Callable[[Tensor], Tensor] = "gelu",
) -> Tensor:
    """`activation(x @ up + up_bias) @ down + down_bias`.

    With `gate`, the hidden layer is `activation(x @ gate) * (x @ up + up_bias)`.
    """
    activate = activation if callable(activation) else _ACTIVATIONS.get(activation)
    if activate is None:
        raise ValueError(
            f"argument 'activation' is {activation!r}, expected a function or one of "
            + ", ".join(_ACTIVATIONS)
        )
    _check("x", x, None, [None])
    _check("up", up, x.dtype, [x.shape[-1], None])
    _check("down", down, x.dtype, [up.shape[-1], None])
    for name, optional, shape in (
        ("up_bias", up_bias, up.shape[-1:]),
        ("down_bias", down_bias, down.shape[-1:]),
        ("gate", gate, up.shape[-2:]),
    ):
        if optional is not None:
            _check(name, optional, x.dtype, shape)
    hidden = _products.linear(x, up, up_bias)
    hidden = activate(hidden) if gate is None else activate(x @ gate) * hidden
    return _products.linear(hidden, down, down_bias)


@jit
def grouped_matmul(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Segment `i` of the ragged `x` times `weights[i]`, plus `bias[i]`."""
    _check("x", x, None, [None, None])
    if not _segments.varies(x.shape[0]):
        raise TypeError("argument 'x' must be a braid.Ragged or a jagged tensor")
    _check("weights", weights, x.dtype, [None, x.shape[-1], None])
    if bias is not None:
        _check("bias", bias, x.dtype, [weights.shape[0], weights.shape[-1]])
    trace, group = _trace.current(), _segments.segment()
    trace.require_equal(
        weights.shape[0],
        trace.scopes[-1].count,
        "argument 'weights' must have one matrix for each group of 'x'",
    )
    return _products.linear(x, weights[group], None if bias is None else bias[group])
