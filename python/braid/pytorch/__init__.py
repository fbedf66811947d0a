"""The backend of `torch.compile(model, backend="braid")`."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd

from braid._program import CompileError
from braid.pytorch import _decompositions, _padding, _partition, _stand_ins

__all__ = ["backend"]

log = logging.getLogger("braid")


def backend(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles the parts of an inference graph that Braid takes, and leaves the rest to PyTorch.

    The keywords are those of `torch.compile`. PyTorch's modes and `name` change nothing.
    """
    # It raises for a mode that PyTorch does not have.
    torch._inductor.list_mode_options(mode)
    chosen = _read_options(options or {})
    freezing, skip = chosen["freezing"], chosen["skip_padding"]
    skip = skip and _padding.returns_to_caller(graph)
    values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
    needs_gradient = any(getattr(x, "requires_grad", False) for x in values)
    switches_mode = any(x.target is torch._C._set_grad_enabled for x in graph.graph.nodes)
    if needs_gradient and torch.is_grad_enabled() and not switches_mode:
        log.info("a graph stays with PyTorch, as it records gradients; see torch.no_grad()")
        run: Callable[..., Any] = graph.forward
        return run
    _padding.match_eager_encoders(graph, _padding.find_in_frame)
    _stand_ins.insert(graph)
    run = aot_autograd(
        fw_compiler=_leave,
        inference_compiler=functools.partial(_compile, freezing=freezing, skip=skip),
        decompositions=_decompositions.table(),
        keep_inference_input_mutations=False,
    )(graph, inputs)
    return run


def _read_options(given: Mapping[str, Any]) -> dict[str, bool]:
    options = {"freezing": bool(torch._inductor.config.freezing), "skip_padding": False}
    for option, value in given.items():
        if option not in options:
            raise ValueError(f"Braid has no option {option!r}; it has {', '.join(options)}")
        if not isinstance(value, bool):
            raise TypeError(f"option {option!r} is {value!r}, expected True or False")
    return {**options, **given}


def _box(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def boxed(arguments: list[Any]) -> Any:
        return function(*arguments)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _leave(graph: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
    _stand_ins.remove(graph)
    return _box(graph.forward)


def _compile(
    graph: torch.fx.GraphModule, _: Sequence[Any], freezing: bool, skip: bool
) -> Callable[[list[Any]], Any]:
    _stand_ins.remove(graph)
    traced = torch._guards.TracingContext.get().fw_metadata
    fixed = set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices)
    compiled = _partition.rewrite(graph, fixed if freezing else (), range(999) if skip else None)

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
