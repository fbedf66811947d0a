"""The named suites, which suites.toml holds as data."""

import math
import random
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# A drawn product is large if all its sizes are over this.
LARGE = 500
ROUNDS = 10


@dataclass(frozen=True)
class Suite:
    name: str
    summary: str
    workload: str
    shapes: dict[str, list[int]]
    baselines: list[str]
    subjects: list[str] = field(default_factory=lambda: ["braid"])
    beside: list[str] = field(default_factory=list)
    # How long each contender is timed on a shape, and in how many turns.
    seconds: float = 0.25
    rounds: int = ROUNDS
    # Flags of /proc/cpuinfo, of which the CPU must have one.
    needs: list[str] = field(default_factory=list)
    # Whether its shapes are drawn, and so too many to read one by one.
    is_sweep: bool = False
    # Whether its shapes are data sets, which files of lengths can replace.
    takes_lengths: bool = False
    # Whether its peers run on one thread only.
    serial: bool = False
    # The batches that came from such files.
    lengths: dict[str, list[int]] = field(default_factory=dict)


def _draw_products(count: int, largest: int, seed: int) -> dict[str, list[int]]:
    """Log-uniform M, N and K, then whether each operand is stored transposed."""
    draw, shapes = random.Random(seed).random, {}
    for number in range(count):
        sizes = [round(math.exp(draw() * math.log(largest))) for _ in range(3)]
        transposed = divmod(number % 4, 2)
        parts = str(number), "".join("nt"[x] for x in transposed), "x".join(map(str, sizes))
        shapes["-".join(parts) + "-large" * (min(sizes) > LARGE)] = [*sizes, *transposed]
    return shapes


def load_suites() -> dict[str, Suite]:
    data = tomllib.loads(Path(__file__).with_name("suites.toml").read_text())

    def load(name: str, shapes: Any, **fields: Any) -> Suite:
        is_sweep = isinstance(shapes, dict)
        shapes = _draw_products(**shapes) if is_sweep else data["shapes"][shapes]
        return Suite(name, shapes=shapes, is_sweep=is_sweep, **fields)

    return {name: load(name, **fields) for name, fields in data["suites"].items()}
