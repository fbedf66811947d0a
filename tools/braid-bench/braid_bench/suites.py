"""The named suites, which suites.toml holds as data."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Suite:
    name: str
    summary: str
    workload: str
    shapes: dict[str, list[int]]
    baselines: list[str]
    subject: str = "braid"
    beside: list[str] = field(default_factory=list)
    # Whether its shapes are data sets, which files of lengths can replace.
    takes_lengths: bool = False
    # Whether its peers run on one thread only.
    serial: bool = False
    # The batches that came from such files.
    lengths: dict[str, list[int]] = field(default_factory=dict)


def load_suites() -> dict[str, Suite]:
    data = tomllib.loads(Path(__file__).with_name("suites.toml").read_text())
    return {
        name: Suite(name=name, **{**fields, "shapes": data["shapes"][fields["shapes"]]})
        for name, fields in data["suites"].items()
    }
