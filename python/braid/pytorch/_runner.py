"""Calls the kernel of one part of a graph, and packs frozen parameters again when they change."""

import itertools
import logging
import operator
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from braid import _kernel, _weights
from braid._kernel import Kernel
from braid._program import Source

log = logging.getLogger("braid")


class Refusal(Exception):
    """A kernel did not take its arguments, or a check in it failed."""


@dataclass(frozen=True)
class Argument:
    name: str
    # How to permute a tensor into the layout that the kernel takes, if it is not in it.
    order: list[int] | None

    def arrange(self, value: Any) -> Any:
        return value if self.order is None else value.permute(self.order)


_version = operator.attrgetter("_version")


def _state(parameters: Sequence[Any], versioned: Sequence[bool]) -> list[int]:
    """What is sure to show a change. Each call takes this of hundreds, so no bytecode loops."""
    versions = map(_version, itertools.compress(parameters, versioned))
    return [*map(torch.Tensor.data_ptr, parameters), *versions]


def _dense(parameter: Any) -> Any:
    """Kernels share the packed copy of what they read at one address."""
    return parameter if parameter.is_contiguous() else _weights.snapshot("a parameter", parameter)


@dataclass(frozen=True)
class _Packed:
    kernel: Kernel
    # A tensor that was made in inference mode has no version.
    versioned: list[bool]
    state: list[int]
    # Their callbacks drop this entry when a parameter is freed.
    parameters: list[weakref.ref[Any]]

    def is_stale(self) -> bool:
        alive = [parameter() for parameter in self.parameters]
        return any(x is None for x in alive) or _state(alive, self.versioned) != self.state


_runners: "weakref.WeakSet[Runner]" = weakref.WeakSet()


class Runner:
    """Dynamo gives one graph to all models of a class, so each frozen one has its own kernel."""

    def __init__(
        self,
        source: Source,
        parameters: Sequence[Argument],
        inputs: Sequence[Argument],
        results: Sequence[Argument],
        device: torch.device,
    ) -> None:
        log.debug("%s", source.contents.decode())
        self._device, self._like = device, None
        self._source, self._parameters = source, parameters
        self._inputs, self._results = inputs, results
        self._packed: dict[tuple[int, ...], _Packed] = {}
        _runners.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._source, self._parameters, self._inputs, self._results, self._device)

    def _drop_stale(self) -> None:
        for key, packed in list(self._packed.items()):
            if packed.is_stale():
                self._packed.pop(key, None)

    def _find_kernel(self, parameters: Sequence[Any]) -> Kernel:
        packed = self._packed.get(key := tuple(map(id, parameters)))
        if packed is not None and _state(parameters, packed.versioned) == packed.state:
            return packed.kernel

        # The old copies go first, those of other graphs too, so that there never are two.
        packed = None
        for runner in list(_runners):
            runner._drop_stale()
        versioned = [not x.is_inference() for x in parameters]
        state = _state(parameters, versioned)
        weights = {
            argument.name: _dense(argument.arrange(value.detach()))
            for argument, value in zip(self._parameters, parameters, strict=True)
        }
        kernel = _kernel.load(self._source, weights)
        log.debug(
            "packing %d parameters of %s\n%s", len(weights), self._source.file_name, kernel.plan
        )
        watchers = [weakref.ref(x, lambda _: self._packed.pop(key, None)) for x in parameters]
        self._packed[key] = _Packed(kernel, versioned, state, watchers)
        return kernel

    def __call__(self, parameters: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        kernel = self._find_kernel(parameters)
        if self._like is None:
            self._like = torch.empty(0, dtype=torch.float32, device=self._device)
        try:
            results = kernel(*map(Argument.arrange, self._inputs, inputs), self._like)
        except (TypeError, ValueError) as error:
            raise Refusal(error) from error
        results = [results] if len(self._results) == 1 else results or []
        # Autograd forbids some in-place ops on a view, which a result in PyTorch would not be.
        return [
            x if result.order is None else result.arrange(x).detach()
            for result, x in zip(self._results, results, strict=True)
        ]


@dataclass(frozen=True)
class Rewritten:
    """A graph in which runners stand for stretches, as Python code."""

    code: str
    names: dict[str, Any]
    # The runners and the constants, which the code reads from `self`.
    attributes: dict[str, Any]
    # What stayed with PyTorch, and why.
    notes: list[str]

    def start(self) -> Callable[..., Any]:
        for note in self.notes:
            log.info("%s", note)
        names = dict(self.names)
        exec(compile(self.code, "<braid>", "exec"), names)
        forward = types.MethodType(names["forward"], types.SimpleNamespace(**self.attributes))
        if not torch._C._is_any_autocast_enabled():
            return forward

        def without_autocast(*arguments: Any) -> Any:
            """The casts are in the graph."""
            with torch._C._DisableAutocast():
                return forward(*arguments)

        return without_autocast
