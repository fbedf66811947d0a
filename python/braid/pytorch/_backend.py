"""From a graph of Dynamo's to a callable, through the cache or through AOTAutograd."""

import contextlib
import functools
import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx import GraphModule

from braid import _progress
from braid._program import CompileError
from braid.pytorch import _decompositions, _graph_cache, _padding, _partition, _repeats, _stand_ins
from braid.pytorch._runner import Refusal, Rewritten

log = logging.getLogger("braid")


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles the parts of an inference graph that Braid takes, and leaves the rest to PyTorch.

    The keywords are those of `torch.compile`. PyTorch's modes and `name` change nothing.
    """
    if mode is not None:
        # It raises for a mode that PyTorch does not have.
        torch._inductor.list_mode_options(mode)
    chosen = _read_options(options or {})
    values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
    needs_gradient = any(getattr(x, "requires_grad", False) for x in values)
    switches_mode = any(x.target is torch._C._set_grad_enabled for x in graph.graph.nodes)
    if needs_gradient and torch.is_grad_enabled() and not switches_mode:
        _note_gradients()
        forward: Callable[..., Any] = graph.forward
        return forward
    if chosen["skip_padding"] and not _padding.returns_to_caller(graph):
        log.info("a graph keeps its padding, as the model goes on behind a graph break")
        chosen["skip_padding"] = False

    _padding.match_eager_encoders(graph)
    entry = _graph_cache.Entry(graph, inputs, chosen)
    if (rewritten := entry.read()) is not None:
        return _or_else(rewritten.start(), graph)
    with (
        _progress.shown("tracing"),
        _without_collections(),
        _stand_ins.inserted(graph),
        _repeats.outlined(graph),
    ):
        try:
            run, rewritten = _trace(graph, inputs, **chosen)
        except TensorifyScalarRestartAnalysis:
            entry.write(TensorifyState.force_specializations)
            raise
    if rewritten is not None:
        entry.write(rewritten)
    return _or_else(run, graph)


def _read_options(given: Mapping[str, Any]) -> dict[str, bool]:
    options = {"freezing": bool(torch._inductor.config.freezing), "skip_padding": False}
    for option, value in given.items():
        if option not in options:
            raise ValueError(f"Braid has no option {option!r}; it has {', '.join(options)}")
        if not isinstance(value, bool):
            raise TypeError(f"option {option!r} is {value!r}, expected True or False")
    return {**options, **given}


@functools.cache
def _warn_of_gradients() -> None:
    warnings.warn(
        "Braid leaves a model that records gradients to PyTorch. "
        "For inference, call it under torch.no_grad() or torch.inference_mode().",
        stacklevel=1,
    )


def _note_gradients() -> None:
    log.info("a graph stays with PyTorch, as it records gradients")
    _warn_of_gradients()


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Tracing makes many objects that live on, and each collection would walk all of PyTorch's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _or_else(run: Callable[..., Any], graph: GraphModule) -> Callable[..., Any]:
    """PyTorch can start over, as a kernel changes no part of an input that the graph reads."""

    def call(*arguments: Any) -> Any:
        nonlocal run
        try:
            return run(*arguments)
        except CompileError as error:
            log.warning("a graph stays with PyTorch, as Braid cannot compile it: %s", error)
            run = graph.forward
        except Refusal as error:
            log.info("PyTorch repeats a call that a kernel refused: %s", error)
        return graph.forward(*arguments)

    return call


def _box(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def boxed(arguments: list[Any]) -> Any:
        return function(*arguments)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _count_results(module: GraphModule) -> int:
    return len(module.graph.output_node().args[0])


def _stands_alone(traced: GraphModule, graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd's wrapper would only pass the arguments and the results on."""
    facts = torch._guards.TracingContext.get().fw_metadata
    mutates = any(x.mutates_data for x in facts.input_info)
    return (
        len(traced.graph.find_nodes(op="placeholder")) == len(facts.input_info) == len(inputs)
        and _count_results(traced) == _count_results(graph) == len(facts.output_info)
        and not graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        and not (facts.mutated_inp_runtime_indices or facts.tokens)
        and not (mutates and any(x.base_idx is not None for x in facts.output_info))
        and all(
            type(x).__name__ == "PlainTensorMeta"
            for x in (*facts.subclass_inp_meta, *facts.subclass_fw_graph_out_meta)
        )
    )


def _trace(
    graph: GraphModule, inputs: Sequence[Any], freezing: bool, skip_padding: bool
) -> tuple[Callable[..., Any], Rewritten | None]:
    """The callable, and what it consists of if that needs no wrapper."""
    from torch._dynamo.backends.common import aot_autograd

    alone: list[tuple[Callable[..., Any], Rewritten]] = []

    def leave(traced: GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
        _note_gradients()
        _repeats.inline(traced)
        _stand_ins.remove(traced)
        traced.recompile()
        return _box(traced.forward)

    def rewrite(traced: GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
        _repeats.inline(traced)
        _stand_ins.remove(traced)
        facts = torch._guards.TracingContext.get().fw_metadata
        fixed = set(facts.static_input_indices) if freezing else set()
        fixed -= set(facts.mutated_inp_runtime_indices)
        # The results that come first are new values of inputs.
        results = range(len(facts.mutated_inp_runtime_indices), _count_results(traced))
        rewritten = _partition.rewrite(traced, fixed, results if skip_padding else None)
        run = rewritten.start()
        if _stands_alone(traced, graph, inputs):
            alone.append((run, rewritten))
        return _box(run)

    run = aot_autograd(
        fw_compiler=leave,
        inference_compiler=rewrite,
        decompositions=_decompositions.table(),
        keep_inference_input_mutations=True,
    )(graph, inputs)
    return alone[0] if alone else (run, None)
