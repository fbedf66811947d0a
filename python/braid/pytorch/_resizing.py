"""Keeps `interpolate` whole while AOTAutograd traces.

PyTorch opens it up into gathers whatever the backend's decompositions are. Those are slow, and can
round a position otherwise than eager PyTorch. So an op of Braid's stands in while the graph is
traced, and ATen's then takes its place.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from braid.pytorch._lowerings import LOWERINGS

_library = torch.library.Library("braid", "FRAGMENT")
_library.define("resize(Tensor x, SymInt[] sizes, float[]? factors, str op, bool? align) -> Tensor")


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


def hide(module: torch.fx.GraphModule) -> None:
    """Prepares a graph of Dynamo's for tracing."""
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        node.target = _interpolate
    module.recompile()


def restore(module: torch.fx.GraphModule) -> None:
    """Makes a traced graph one of ATen's ops again."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.braid.resize.default):
        x, sizes, factors, op, align = node.args
        with module.graph.inserting_before(node):
            args = x, None if factors else sizes, *[align] * (align is not None), factors
            whole = module.graph.call_function(getattr(torch.ops.aten, op).vec, args)
        node.replace_all_uses_with(whole, propagate_meta=True)
        module.graph.erase_node(node)
    module.recompile()
