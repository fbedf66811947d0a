"""The list of what a bundle holds."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from braid_bench.gpu.suites import SMALL, make_suites
from braid_bench.gpu.workloads import Workload

# The top of the checkout, or of the bundle, whose layout is the same.
ROOT = Path(__file__).parents[4]
GPU_TARGETS = ("sm_90a", "sm_80")


@dataclass(frozen=True)
class Plan:
    revision: str
    # Each case is TARGET/SUITE/SHAPE.
    cases: list[str]
    # Each test is TARGET/FILE/NAME, with a file of test/Gpu.
    tests: list[str]
    # Each is SUITE/SHAPE, of braid-bench's suites for a CPU.
    scaling: list[str]
    # The models for torch.compile, and the cases whose candidates are timed.
    models: list[str]
    tuned: list[str]
    batches: dict[str, list[int]]

    @staticmethod
    def load() -> "Plan":
        return Plan(**json.loads((ROOT / "plan.json").read_text()))

    def save(self, bundle: Path) -> None:
        (bundle / "plan.json").write_text(json.dumps(asdict(self)))

    def workload(self, case: str) -> Workload:
        target, name, shape = case.split("/")
        return make_suites(self.batches)[name].make(shape, target)


def is_small(case: str) -> bool:
    return case.rsplit("/", 1)[-1].startswith(SMALL)
