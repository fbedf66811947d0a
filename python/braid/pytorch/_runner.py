"""Calls the kernel of one part of a graph, and packs its parameters again when they change."""

import logging
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from braid import _kernel, _native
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


@dataclass(frozen=True)
class _Packed:
    kernel: Kernel
    state: tuple[int, list[int]]
    # Their callbacks drop this entry when a parameter is freed.
    watchers: list[weakref.ref[Any]]


class Runner:
    """Dynamo gives one graph to all models of a class, so there is a kernel for each."""

    def __init__(
        self,
        source: Source,
        parameters: Sequence[Argument],
        inputs: Sequence[Argument],
        results: Sequence[Argument],
        device: torch.device,
    ) -> None:
        self._device, self._like = device, None
        self._source, self._parameters = source, parameters
        self._inputs, self._results = inputs, results
        self._packed: dict[tuple[int, ...], _Packed] = {}

    def _find_kernel(self, parameters: Sequence[Any]) -> Kernel:
        # A write through `.data` or NumPy leaves the version alone, hence the fingerprint.
        key = tuple(map(id, parameters))
        state = _native.fingerprint(parameters), [x._version for x in parameters]
        if (packed := self._packed.get(key)) is not None and packed.state == state:
            return packed.kernel

        # The old copy goes first, so that there never are two.
        packed = None
        self._packed.pop(key, None)
        weights = {
            argument.name: argument.arrange(value.detach()).contiguous()
            for argument, value in zip(self._parameters, parameters, strict=True)
        }
        kernel = _kernel.load(self._source, weights)
        log.debug(
            "packing %d parameters of %s\n%s", len(weights), self._source.file_name, kernel.plan
        )
        watchers = [weakref.ref(x, lambda _: self._packed.pop(key, None)) for x in parameters]
        self._packed[key] = _Packed(kernel, state, watchers)
        return kernel

    def __call__(self, parameters: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        kernel = self._find_kernel(parameters)
        if self._like is None:
            self._like = torch.empty(0, dtype=torch.float32, device=self._device)
        try:
            results = kernel(*map(Argument.arrange, self._inputs, inputs), self._like)
        except (TypeError, ValueError) as error:
            raise Refusal(error) from error
        results = results if len(self._results) > 1 else [results]
        return list(map(Argument.arrange, self._results, results))
