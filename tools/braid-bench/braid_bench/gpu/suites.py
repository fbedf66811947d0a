"""What is measured, and against what."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from braid_bench.gpu import workloads
from braid_bench.lengths import draw_lengths
from braid_bench.suites import load_suites

# Starts the names of shapes that the emulator and compute-sanitizer can afford. No mean has them.
SMALL = "small"
# Warpgroups take turns only where there are more items than multiprocessors.
_CLUSTER, _ALTERNATE = f"{SMALL}-cluster", f"{SMALL}-alternate"
_TOKENS, _HIDDEN = 16384, 2048


@dataclass(frozen=True)
class Comparison:
    """Braid's speed over the fastest of `peers`, and what it is meant to reach."""

    peers: tuple[str, ...]
    goal: float | None


@dataclass(frozen=True)
class Suite:
    workload: Callable[..., workloads.Workload]
    shapes: Mapping[str, Sequence[Any]]
    comparisons: tuple[Comparison, ...]
    # The shapes that are also timed as compiled for sm_80.
    portable: tuple[str, ...]
    beside: tuple[str, ...] = ()
    # For sm_90a. The planner gives small shapes small blocks, so these name those of timed shapes.
    schedules: Mapping[str, str] = field(default_factory=dict)

    def make(self, shape: str, target: str) -> workloads.Workload:
        workload = self.workload(*self.shapes[shape])
        if target == "sm_90a":
            workload.schedule = self.schedules.get(shape)
        return workload

    @property
    def peers(self) -> list[str]:
        return [*(name for x in self.comparisons for name in x.peers), *self.beside]


def _one_product(rows: int, columns: int, block: str) -> str:
    product = f"<nest = [k = 64], lanes = n, provider = #braid.wgmma<stages = 4, {block}>>"
    return f"<parallel = [m = {rows}, n = {columns}], products = [{product}]>"


def _two_products(groups: int, head: int, block: str = "cluster = 1") -> str:
    provider = f"#braid.wgmma<stages = 3, groups = {groups}, {block}>"
    return (
        f"<parallel = [b = 1, m = {64 * groups}, n = {head}], products = [<nest = [k = {head}], "
        f"lanes = l>, <nest = [l = 64], lanes = n, provider = {provider}>]>"
    )


def make_suites(batches: Mapping[str, Sequence[int]]) -> dict[str, Suite]:
    """`batches` are sequence lengths; without any, seeded ones stand in for the data sets."""
    tables = load_suites()
    chains = tables["attention"].shapes
    drawn = {name: draw_lengths(*x) for name, x in tables["encoder"].shapes.items()}
    lengths = {**(batches or drawn), SMALL: [70, 1, 139, 9]}
    long = {
        f"length-{length}-head-{size}{'-causal' * causal}": [
            *(_TOKENS // length * _HIDDEN // size, length, size, size, length, causal)
        ]
        for size in (64, 128)
        for causal in (False, True)
        for length in (1024, 2048, 4096, 8192, 16384)
    }
    first_batch = (next(iter(lengths)),)
    return {
        "gemm-chain": Suite(
            workloads.GemmChain,
            {**chains, SMALL: [34, 208, 64, 64, 400]},
            (Comparison(("cublas",), 1.5),),
            ("G2", "G12"),
            schedules={SMALL: _two_products(2, 64)},
        ),
        "attention": Suite(
            workloads.Attention,
            {**chains, SMALL: [66, 256, 80, 80, 400], _CLUSTER: [6, 500, 64, 64, 400]},
            (Comparison(("cudnn", "flash"), 1.15),),
            ("G2", "G9"),
            schedules={SMALL: _two_products(2, 80), _CLUSTER: _two_products(2, 64, "cluster = 2")},
        ),
        "gemm": Suite(
            workloads.Gemm,
            {
                "4096": [4096] * 3,
                **{x: [900, 776, 328] for x in (SMALL, _CLUSTER)},
                _ALTERNATE: [2200, 1096, 136],
            },
            (Comparison(("cublas",), 0.9),),
            ("4096",),
            schedules={
                SMALL: _one_product(128, 128, "groups = 2"),
                _CLUSTER: _one_product(128, 256, "groups = 2, cluster = 2"),
                _ALTERNATE: _one_product(64, 128, "groups = 1, alternate = true"),
            },
        ),
        "conv-chain": Suite(
            workloads.ConvChain,
            {**tables["conv-chain"].shapes, SMALL: [32, 19, 19, 64, 80, 2, 1, 3, 1]},
            (Comparison(("cudnn", "cudnn-fused"), 1.5),),
            ("C1",),
        ),
        "ragged-attention": Suite(
            workloads.RaggedAttention, lengths, (Comparison(("flash-varlen",), 1.5),), first_batch
        ),
        "long-attention": Suite(
            workloads.Attention,
            {**long, SMALL: [48, 384, 128, 128, 384, True]},
            (Comparison(("cudnn",), 1.0),),
            ("length-4096-head-128",),
            beside=("flash",),
            schedules={SMALL: _two_products(3, 128)},
        ),
        "encoder": Suite(
            workloads.Encoder,
            lengths,
            (
                Comparison(("pytorch-padded",), 1.8),
                Comparison(("pytorch-packed", "pytorch-nested"), 1.1),
            ),
            first_batch,
        ),
        # Each shape starts with its own workload.
        "fused": Suite(
            operator.call,
            {
                "gated-mlp-128": [workloads.GatedMlp, _TOKENS, 128, 512],
                "gated-mlp-256": [workloads.GatedMlp, _TOKENS, 256, 1024],
                "three-products-64": [workloads.Products, _TOKENS, 64, 64, 64, 64],
                "three-products-128": [workloads.Products, _TOKENS, 128, 128, 512, 128],
                "gemm-bias-gelu": [workloads.GemmBiasGelu, 4096, 4096, 4096],
                "attention-head-80": [workloads.Attention, 128, 2048, 80, 80, 2048],
                "attention-head-96": [workloads.Attention, 128, 2048, 96, 96, 2048],
                SMALL: [workloads.GatedMlp, 200, 64, 208],
                f"{SMALL}-three-products": [workloads.Products, 200, 64, 64, 208, 64],
            },
            (Comparison(("cublas", "cublas-fused", "cudnn", "flash"), None),),
            ("gated-mlp-128",),
        ),
    }
