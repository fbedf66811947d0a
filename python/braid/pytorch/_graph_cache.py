"""Rewritten graphs on disk, found by Dynamo's graph so that a hit traces nothing.

A graph is stored only if its text says all that it does: it calls nothing but PyTorch's own ops.
"""

import contextlib
import functools
import hashlib
import importlib
import io
import pickle
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx import GraphModule, Node

from braid import _cache, _trace
from braid.pytorch._lowerings import LOWERINGS
from braid.pytorch._runner import Rewritten

_OWN_MODULES = frozenset({"torch", "_operator", "math", "builtins", "braid"})
_PLAIN = (
    *(bool, int, float, str, types.NoneType, types.EllipsisType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_DIGEST_BYTES = hashlib.sha256().digest_size


class _Opaque(Exception):
    """The graph depends on something that has no place in a key."""


@functools.cache
def _identify() -> str:
    files = sorted(x for folder in Path(__file__).parents[:2] for x in folder.glob("*.py"))
    stamps = [(x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in files]
    return repr((torch.__version__, torch.version.git_version, stamps))


def _describe_state() -> list[Any]:
    """The settings that change what ops are traced into."""
    cuda, devices = torch.backends.cuda, ("cpu", "cuda")
    return [
        *map(torch.is_autocast_enabled, devices),
        *map(torch.get_autocast_dtype, devices),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cpu.get_cpu_capability(),
        torch.backends.mkldnn.enabled,
        torch.backends.cudnn.enabled,
        torch.backends.mha.get_fastpath_enabled(),
        cuda.flash_sdp_enabled(),
        cuda.mem_efficient_sdp_enabled(),
        cuda.cudnn_sdp_enabled(),
        cuda.math_sdp_enabled(),
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
        _trace.environment(),
    ]


def _describe_target(node: Node) -> str:
    target = node.target
    if node.op in ("placeholder", "call_method", "output"):
        return str(target)
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if (
            str(target).startswith(("aten.", "prims."))
            or str(target).replace(".", "::") in LOWERINGS
        ):
            return str(target)
    elif node.op == "call_function" and not isinstance(target, torch._ops.OperatorBase):
        module = getattr(target, "__module__", None) or ""
        name = getattr(target, "__qualname__", "<")
        if module.partition(".")[0] in _OWN_MODULES and "<" not in name:
            return f"{module}.{name}"
    raise _Opaque


def _describe_argument(value: Any) -> Any:
    if isinstance(value, Node):
        return f"%{value.name}"
    if not isinstance(value, _PLAIN):
        raise _Opaque
    return repr(value)


def _describe_input(node: Node, real: Any, storages: dict[int, int]) -> Any:
    value = node.meta["example_value"]
    if not torch.is_tensor(value):
        return str(value)
    if type(real) not in (torch.Tensor, torch.nn.Parameter) or real.layout is not torch.strided:
        raise _Opaque
    return (
        str((value.shape, value.stride(), value.storage_offset(), value.dtype, value.device)),
        (type(real).__name__, real.requires_grad, real.is_neg(), real.is_conj()),
        node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"),
        # Which inputs share their memory.
        storages.setdefault(real.untyped_storage()._cdata, len(storages)),
    )


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, torch.nn.Module | torch._subclasses.FakeTensor):
            raise _Opaque
        return NotImplemented


class Entry:
    """The place of one graph, which has not been traced yet."""

    def __init__(
        self, graph: GraphModule, inputs: Sequence[Any], options: Mapping[str, bool]
    ) -> None:
        self._key: str | None = None
        if (context := torch._guards.TracingContext.try_get()) is None:
            return
        self._shapes = context.fake_mode.shape_env
        self._guards_before = len(self._shapes.guards)
        self._symbols = set(self._shapes.var_to_range)
        with contextlib.suppress(_Opaque):
            parts = [_identify(), options, _describe_state(), self._describe(graph, inputs)]
            self._key = hashlib.sha256(repr(parts).encode()).hexdigest()

    def _describe(self, graph: GraphModule, inputs: Sequence[Any]) -> list[Any]:
        shapes = self._shapes
        if any(map(shapes.is_unbacked_symint, self._symbols)):
            raise _Opaque
        storages: dict[int, int] = {}
        given = zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True)
        return [
            [_describe_input(node, real, storages) for node, real in given],
            [
                (
                    node.name,
                    _describe_target(node),
                    torch.fx.node.map_aggregate((node.args, node.kwargs), _describe_argument),
                    [path for path, _ in node.meta.get("nn_module_stack", {}).values()][-1:],
                )
                for node in graph.graph.nodes
            ],
            # Tracing takes these for granted.
            [str(guard.expr) for guard in shapes.guards],
            str(
                (
                    shapes.var_to_range,
                    shapes.replacements,
                    sorted(TensorifyState.force_specializations),
                )
            ),
        ]

    def read(self) -> Rewritten | None:
        """Has the same effect on Dynamo as the tracing had: guards on sizes, or a restart."""
        stored = _cache.read(self._key) if self._key else None
        contents = (stored or b"")[_DIGEST_BYTES:]
        if not stored or not stored.startswith(hashlib.sha256(contents).digest()):
            return None
        found: tuple[list[Any], Rewritten | set[str]] = pickle.loads(contents)
        guards, outcome = found
        if isinstance(outcome, set):
            TensorifyState.force_specializations.update(outcome)
            raise TensorifyScalarRestartAnalysis
        return outcome if all(map(self._shapes.evaluate_expr, guards)) else None

    def write(self, outcome: Rewritten | set[str]) -> None:
        """`outcome` may be the floats that Dynamo has to trace again as constants."""
        if self._key is None or set(self._shapes.var_to_range) != self._symbols:
            return
        guards = [guard.expr for guard in self._shapes.guards[self._guards_before :]]
        stream = io.BytesIO()
        with contextlib.suppress(_Opaque, pickle.PicklingError):
            _Pickler(stream).dump((guards, outcome))
            _cache.write(self._key, hashlib.sha256(stream.getvalue()).digest() + stream.getvalue())
