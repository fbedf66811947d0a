"""Small f16 models that go through torch.compile, beside eager PyTorch."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from braid_bench.gpu import package, timing
from braid_bench.gpu.workloads import Peer

_BATCH, _LENGTH, _WIDTH, _INNER, _HEADS = 8, 256, 256, 1024, 4
_CHANNELS, _SIDE = 64, 28
_TOKENS = (_BATCH, _LENGTH, _WIDTH)

# Its layers, how they are applied, and an input.
Parts = tuple[list[Any], Callable[..., Any], Any]


def _mlp(torch: Any) -> Parts:
    def forward(x: Any, up: Any, down: Any) -> Any:
        return down(torch.nn.functional.gelu(up(x)))

    layers = [torch.nn.Linear(_WIDTH, _INNER), torch.nn.Linear(_INNER, _WIDTH)]
    return layers, forward, torch.randn(_TOKENS)


def _gated_mlp(torch: Any) -> Parts:
    def forward(x: Any, gate: Any, up: Any, down: Any) -> Any:
        return down(torch.nn.functional.silu(gate(x)) * up(x))

    sizes = (_WIDTH, _INNER), (_WIDTH, _INNER), (_INNER, _WIDTH)
    return [torch.nn.Linear(*x, bias=False) for x in sizes], forward, torch.randn(_TOKENS)


def _attention(torch: Any) -> Parts:
    def forward(x: Any, query: Any, key: Any, value: Any, out: Any) -> Any:
        q, k, v = (
            f(x).view(_BATCH, _LENGTH, _HEADS, -1).transpose(1, 2) for f in (query, key, value)
        )
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return out(y.transpose(1, 2).reshape(_TOKENS))

    return [torch.nn.Linear(_WIDTH, _WIDTH) for _ in range(4)], forward, torch.randn(_TOKENS)


def _encoder_layer(torch: Any) -> Parts:
    layer = torch.nn.TransformerEncoderLayer(_WIDTH, _HEADS, _INNER, batch_first=True)
    return [layer], lambda x, layer: layer(x), torch.randn(_TOKENS)


def _conv_block(torch: Any) -> Parts:
    def forward(x: Any, first: Any, second: Any) -> Any:
        return (second(first(x).relu()) + x).relu()

    last = torch.channels_last
    layers = [
        torch.nn.Conv2d(_CHANNELS, _CHANNELS, size, padding=size // 2).to(memory_format=last)
        for size in (3, 1)
    ]
    return layers, forward, torch.randn(_BATCH, _CHANNELS, _SIDE, _SIDE).to(memory_format=last)


MODELS: dict[str, Callable[[Any], Parts]] = {
    "mlp": _mlp,
    "gated-mlp": _gated_mlp,
    "attention": _attention,
    "encoder-layer": _encoder_layer,
    "conv-block": _conv_block,
}


def _make(torch: Any, name: str, device: str) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """A call of the compiled model, and one of the eager model."""
    from braid.pytorch import backend

    torch.manual_seed(0)
    torch.compiler.reset()
    layers, forward, x = MODELS[name](torch)
    layers = [layer.to(device, torch.float16).eval() for layer in layers]
    x = x.to(device, torch.float16)
    options = {"freezing": False}
    compiled = torch.compile(forward, backend=backend, dynamic=False, options=options)
    return lambda: compiled(x, *layers), lambda: forward(x, *layers)


@dataclass
class _Log:
    graphs: list[str] = field(default_factory=list)
    # Each says that PyTorch did some of the work, which a right result would not show.
    fallbacks: list[str] = field(default_factory=list)


@contextlib.contextmanager
def _listen() -> Iterator[_Log]:
    log, logger = _Log(), logging.getLogger("braid")

    def take(record: logging.LogRecord) -> bool:
        if (message := record.getMessage()).startswith("func.func"):
            log.graphs.append(message)
        elif "PyTorch" in message:
            log.fallbacks.append(message)
        return False

    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addFilter(take)
    try:
        yield log
    finally:
        logger.removeFilter(take)
        logger.setLevel(level)


def trace(name: str) -> list[str]:
    """The IR that the backend makes of a model on the CPU. It names no device."""
    import torch

    with torch.no_grad(), _listen() as log:
        _make(torch, name, "cpu")[0]()
    if log.fallbacks or not log.graphs:
        raise RuntimeError("\n".join(log.fallbacks) or "the backend took no graph")
    return log.graphs


def measure(name: str) -> Iterator[dict[str, Any]]:
    """Reports before it captures CUDA graphs, since that may end the process."""
    import torch

    import braid

    device, versions = timing.set_up_torch(torch)
    compiled, eager = _make(torch, name, device)
    race, expected, latest = timing.Race(), eager(), [None]
    report: dict[str, Any] = {"versions": versions, "package": braid.__version__}

    def call() -> None:
        latest[0] = compiled()

    def verify() -> None:
        if log.fallbacks or not log.graphs:
            raise RuntimeError("\n".join(log.fallbacks) or "the backend took no graph")
        report["error"] = error = timing.difference(latest[0], expected)
        if not error <= timing.PEER_TOLERANCE:
            raise RuntimeError(f"the result differs from eager PyTorch's by {error:.2g}")

    with _listen() as log:
        call()
        if any(package.MISSING in x for x in log.fallbacks):
            yield {**report, "skipped": package.MISSING, "graphs": log.graphs}
            return
        verify()
        report["kernels"] = len(log.graphs)
        for suffix in ("", "-graph") if device == "cuda" else ("",):
            for who, run in ("braid", call), ("eager", eager):
                peer = Peer(run, capturable=bool(suffix))
                race.enter(who + suffix, timing.record_peer(torch, peer))
            # A kernel that went to another stream than PyTorch's is not in the graph.
            torch.fill_(latest[0], math.nan)
            race.replays["braid" + suffix]()
            verify()
            yield {**report, "seconds": race.run()}
