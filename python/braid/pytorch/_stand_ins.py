"""Replaces the calls in Dynamo's graph that AOTAutograd would trace badly.

It opens `interpolate` up into gathers, whatever the backend's decompositions are. Those are slow,
and can round a position otherwise than eager PyTorch. So an op of Braid's stands in while the graph
is traced, and ATen's then takes its place.

Autocast is off by the time that a fused encoder layer is decomposed, although eager PyTorch narrows
that layer's products. So under autocast it is opened up first.

`flex_attention` would stay one opaque op, with its functions inside.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from braid.pytorch import _decompositions
from braid.pytorch._importer import dense_order, inverse
from braid.pytorch._lowerings import LOWERINGS

_library = torch.library.Library("braid", "FRAGMENT")
_library.define("resize(Tensor x, SymInt[] sizes, float[]? factors, str op, bool? align) -> Tensor")


def _replace(node: torch.fx.Node, other: torch.fx.Node) -> None:
    node.replace_all_uses_with(other, propagate_meta=True)
    node.graph.erase_node(node)


def _allocate(x: Any, sizes: Sequence[Any], *_: Any) -> Any:
    layout = suggest_memory_format(x)
    return torch.empty([*x.shape[:2], *sizes], dtype=x.dtype, device=x.device, memory_format=layout)


torch.library.register_fake("braid::resize", _allocate, lib=_library)


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    # This checks the arguments, and gives the sizes and autocast's dtype. Unused, it is dropped.
    y = functional.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    rank, is_nearest = y.ndim - 2, mode.startswith("nearest")
    op = f"{'_' * (mode == 'nearest-exact')}upsample_{mode.replace('-', '_')}{rank}d"
    if f"{op}.vec" not in LOWERINGS or antialias or y.requires_grad or not y.is_cpu:
        return y
    factors = None
    if scale_factor is not None and not recompute_scale_factor:
        given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        factors = list(map(float, given))
    align = None if is_nearest else bool(align_corners)
    return torch.ops.braid.resize(input.to(y.dtype), y.shape[2:], factors, op, align)


def _encoder_layer(x: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or x.is_nested or not torch.is_autocast_enabled(x.device.type):
        return torch._transformer_encoder_layer_fwd(x, *args, **kwargs)
    # Dynamo has traced what follows with this dtype.
    return _decompositions.encoder_layer(x, *args).to(x.dtype)


def _flex_attention(
    q: Any,
    k: Any,
    v: Any,
    score_mod: Callable[..., Any],
    block_mask: Sequence[Any],
    scale: float,
    _options: Any,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> tuple[Any, ...]:
    """As eager PyTorch defines it, which goes by the block mask's function alone."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    def modify(score: Any, *place: Any) -> Any:
        is_seen = block_mask[-1](*place, *mask_buffers)
        return (
            score_mod(score, *place, *score_buffers)
            .to(score.dtype)
            .masked_fill(~is_seen, -math.inf)
        )

    for axis in reversed(range(4)):
        modify = torch.vmap(modify, (0, *(0 if i == axis else None for i in range(4))))
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (
            x if x.dtype is torch.float64 else x.to(torch.get_autocast_dtype(q.device.type))
            for x in (q, k, v)
        )
    k, v = (
        x.repeat_interleave(q.shape[1] // x.shape[1], 1) if x.shape[1] != q.shape[1] else x
        for x in (k, v)
    )
    wide = torch.promote_types(q.dtype, torch.float32)
    with torch.autocast(q.device.type, enabled=False):
        scores = (q.to(wide) @ k.to(wide).mT) * scale
        with TransformGetItemToIndex():
            scores = modify(scores, *(torch.arange(n, device=q.device) for n in scores.shape))
        result = torch._safe_softmax(scores, -1).to(q.dtype) @ v
    # Dynamo has traced what follows with the order of `q` in memory.
    order = dense_order(q)
    result = result.permute(order).contiguous().permute(inverse(order))
    return result, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


_STAND_INS = {
    torch.ops.higher_order.flex_attention: _flex_attention,
    functional.interpolate: _interpolate,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}


@contextlib.contextmanager
def inserted(module: torch.fx.GraphModule) -> Iterator[None]:
    """Prepares a graph of Dynamo's for tracing, and then makes it one that can run again."""
    originals = {
        node: node.target
        for target in _STAND_INS
        for node in module.graph.find_nodes(op="call_function", target=target)
    }

    def retarget(targets: dict[torch.fx.Node, Any]) -> None:
        for node, target in targets.items():
            node.target = target
        if targets:
            module.recompile()

    retarget({node: _STAND_INS[target] for node, target in originals.items()})
    try:
        yield
    finally:
        retarget(originals)


def insert_exported(module: torch.fx.GraphModule) -> None:
    """Prepares a graph of `torch.export`, in which `interpolate` is ATen's op already."""
    for node in list(module.graph.nodes):
        op, _, overload = getattr(node.target, "__name__", "").partition(".")
        if "upsample" in op and overload == "vec" and f"{op}.vec" in LOWERINGS:
            x, _, *align, factors = node.args
            with module.graph.inserting_after(node):
                resized = module.graph.call_function(_resize_like, (x, x, factors, op, *align))
            node.replace_all_uses_with(resized, propagate_meta=True)
            resized.update_arg(0, node)
    module.recompile()


def _resize_like(y: Any, x: Any, factors: Any, op: str, align: bool | None = None) -> Any:
    return torch.ops.braid.resize(x, y.shape[2:], factors, op, align)


def remove(module: torch.fx.GraphModule) -> None:
    """Makes a traced graph one of ATen's ops again."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.braid.resize.default):
        x, sizes, factors, op, align = node.args
        with module.graph.inserting_before(node):
            args = x, None if factors else sizes, *[align] * (align is not None), factors
            _replace(node, module.graph.call_function(getattr(torch.ops.aten, op).vec, args))
        module.recompile()
