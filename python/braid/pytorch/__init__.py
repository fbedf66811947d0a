"""The backend of `torch.compile(model, backend="braid")`."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from braid._program import CompileError
from braid.pytorch import _decompositions, _partition

__all__ = ["backend"]

log = logging.getLogger("braid")


def backend(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """Compiles the parts of an inference graph that Braid takes, and leaves the rest to PyTorch."""
    values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
    needs_gradient = any(getattr(x, "requires_grad", False) for x in values)
    switches_mode = any(x.target is torch._C._set_grad_enabled for x in graph.graph.nodes)
    if needs_gradient and torch.is_grad_enabled() and not switches_mode:
        log.info("a graph stays with PyTorch, as it records gradients; see torch.no_grad()")
        run: Callable[..., Any] = graph.forward
        return run
    run = aot_autograd(
        fw_compiler=_leave,
        inference_compiler=functools.partial(_compile, inputs=inputs),
        decompositions=_decompositions.table(),
        keep_inference_input_mutations=False,
    )(graph, inputs)
    return run


def _box(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def boxed(arguments: list[Any]) -> Any:
        return function(*arguments)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _leave(graph: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
    return _box(graph.forward)


def _compile(
    graph: torch.fx.GraphModule, _: Sequence[Any], inputs: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    traced = torch._guards.TracingContext.get().fw_metadata
    fixed = set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices)
    # A tensor that was made in inference mode has no version to tell that it changed.
    if any(i in fixed and torch.is_tensor(x) and x.is_inference() for i, x in enumerate(inputs)):
        log.info("no parameter is packed ahead, as some were made in torch.inference_mode()")
        fixed = set()
    compiled = _partition.rewrite(graph, fixed)

    def run(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled.forward(*arguments)
        except CompileError as error:
            log.warning("a graph stays with PyTorch, as Braid cannot compile it: %s", error)
            compiled = graph
        except _partition.Refusal as error:
            log.info("PyTorch repeats a call that a kernel refused: %s", error)
        # The graph changes no input, so this is safe. A bad index raises what PyTorch raises.
        return graph.forward(*arguments)

    return _box(run)
