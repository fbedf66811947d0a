"""A suite's results as a table, as JSON and as a chart."""

import json
import platform
import re
import statistics
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from braid_bench.measure import Measurement
from braid_bench.suites import LARGE, Suite

# A sweep counts the speedups under this, and lists this many of the lowest.
_FLOOR, _WORST = 0.9, 10


@dataclass(frozen=True)
class Row:
    shape: str
    threads: int
    flops: float | None
    results: dict[str, Measurement]


def describe_cpu(fields: str) -> str:
    match = re.search(rf"(?m)^(?:{fields})\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else ""


def _processor() -> str:
    return describe_cpu("model name") or platform.machine()


@dataclass
class Report:
    suite: Suite
    target: str
    peak_flops: float
    rows: list[Row] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.suite.subjects, *self.suite.baselines, *self.suite.beside]

    def speedup(
        self, row: Row, subject: str, peer: str | None = None
    ) -> tuple[float, float] | None:
        """The median ratio to `peer` or the fastest baseline, and half the quartiles' gap."""
        peers = [peer] if peer else self.suite.baselines
        if not peers:
            return None
        best = min((row.results[x] for x in peers), key=lambda x: x.median_seconds)
        ours = row.results[subject].round_seconds
        ratios = [a / b for a, b in zip(best.round_seconds, ours, strict=True)]
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        return median, (high - low) / 2

    def share_of_peak(self, row: Row, name: str) -> float | None:
        # A masked kernel skips some of the work that `flops` counts.
        if row.flops is None or name.endswith("-causal"):
            return None
        return row.flops / row.results[name].median_seconds / (self.peak_flops * row.threads)

    def _columns(self) -> list[str]:
        times = [f"{name} ms (of peak)" for name in self.names]
        first = "shape".ljust(max(map(len, self.suite.shapes)))
        speedups = [f"{self._label(x)}speedup".rjust(12) for x in self.suite.subjects]
        return [first, "threads", *times, *speedups, "compile s", "extra MiB"]

    def _label(self, subject: str) -> str:
        return f"{subject} " if len(self.suite.subjects) > 1 else ""

    def _line(self, cells: list[str]) -> str:
        padded = (x.rjust(len(title)) for x, title in zip(cells, self._columns(), strict=True))
        return f"| {' | '.join(padded)} |"

    def heading(self) -> str:
        return (
            f"## {self.suite.name}: {self.suite.summary}\n\n"
            f"{_processor()}, target {self.target}, "
            f"FMA peak {self.peak_flops / 1e9:.1f} GFLOP/s a core.\n\n"
            f"{self._line(self._columns())}\n"
            f"{self._line(['-' * (len(title) - 1) + ':' for title in self._columns()])}"
        )

    def format_row(self, row: Row) -> str:
        cells = [row.shape, str(row.threads)]
        for name in self.names:
            share = self.share_of_peak(row, name)
            milliseconds = row.results[name].median_seconds * 1e3
            time = f"{milliseconds:.{3 if milliseconds >= 0.1 else 7}f}"
            cells.append(time if share is None else f"{time} ({share:.0%})")
        for subject in self.suite.subjects:
            speedup = self.speedup(row, subject)
            cells.append(f"{speedup[0]:.2f} ± {speedup[1]:.2f}" if speedup else "")
        ours = row.results[self.suite.subjects[0]]
        cells += [f"{ours.compile_seconds:.2f}", f"{ours.extra_bytes / 2**20:.1f}"]
        return self._line(cells)

    def ranked(self, subject: str, peer: str | None = None) -> dict[int, list[tuple[float, Row]]]:
        """For each thread count the speedups, from the lowest up."""
        found: dict[int, list[tuple[float, Row]]] = {}
        for row in self.rows:
            if speedup := self.speedup(row, subject, peer):
                found.setdefault(row.threads, []).append((speedup[0], row))
        return {threads: sorted(x, key=lambda x: x[0]) for threads, x in found.items()}

    def _sweep_summary(self, subject: str, ranked: list[tuple[float, Row]]) -> list[str]:
        lines = [f"{sum(x < _FLOOR for x, _ in ranked)} of {len(ranked)} are under {_FLOOR}"]
        if large := [x for _, x in ranked if min(self.suite.shapes[x.shape][:3]) > LARGE]:
            share = statistics.mean(self.share_of_peak(x, subject) or 0 for x in large)
            lines.append(f"the {len(large)} with all sizes over {LARGE}: {share:.0%} of the peak")
        worst = ", ".join(f"{row.shape} {x:.2f}" for x, row in ranked[:_WORST])
        return [f"  - {line}" for line in (*lines, f"the worst: {worst}")]

    def summary(self) -> str:
        peers = self.names[len(self.suite.subjects) :]
        lines = []
        for peer in [None, *peers] if len(peers) > 1 else [None]:
            for subject in self.suite.subjects:
                for threads, ranked in self.ranked(subject, peer).items():
                    label = f"{self._label(subject)}{'on ' * bool(self._label(subject))}"
                    lines.append(
                        f"- {label}{threads} thread{'s' * (threads > 1)}"
                        f"{f', against {peer}' if peer else ''}: geometric mean "
                        f"{statistics.geometric_mean(x for x, _ in ranked):.2f}x, "
                        f"lowest {ranked[0][0]:.2f}x"
                    )
                    if self.suite.is_sweep and not peer:
                        lines += self._sweep_summary(subject, ranked)
        return "\n".join(["", *lines, ""])

    def table(self) -> str:
        return "\n".join([self.heading(), *map(self.format_row, self.rows), self.summary()])

    def json(self) -> str:
        first = self.suite.subjects[0]
        rows = [
            {
                "shape": row.shape,
                "sizes": self.suite.shapes[row.shape],
                "threads": row.threads,
                "flops": row.flops,
                "speedup": (self.speedup(row, first) or [None])[0],
                "speedups": {x: (self.speedup(row, x) or [None])[0] for x in self.suite.subjects},
                "results": {
                    name: {"median_seconds": result.median_seconds, **asdict(result)}
                    for name, result in row.results.items()
                },
            }
            for row in self.rows
        ]
        peers = ("torch", "onnxruntime", "openvino")
        report = {
            "suite": self.suite.name,
            "processor": _processor(),
            "target": self.target,
            "versions": {x: str(sys.modules[x].__version__) for x in peers if x in sys.modules},
            "peak_flops_per_core": self.peak_flops,
            "geometric_mean_speedup": {
                threads: statistics.geometric_mean(x for x, _ in ranked)
                for threads, ranked in self.ranked(first).items()
            },
            "rows": rows,
        }
        return json.dumps(report, indent=1) + "\n"

    def draw_chart(self, path: Path) -> None:
        """Bars of each contender's speed, with the first subject's as 1; a sweep's speedups."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        counts = sorted({row.threads for row in self.rows})
        figure = Figure(figsize=(9, 0.6 + 2.4 * len(counts)), layout="constrained")
        figure.suptitle(self.suite.summary)
        width = 0.8 / len(self.names)
        panels = figure.subplots(len(counts), squeeze=False)[:, 0]
        for threads, axes in zip(counts, panels, strict=True):
            axes.set_ylabel(f"relative speed, {threads} thread{'s' * (threads > 1)}")
            if self.suite.is_sweep:
                for name in self.suite.subjects:
                    axes.semilogy([x for x, _ in self.ranked(name).get(threads, [])], label=name)
                continue
            rows = [row for row in self.rows if row.threads == threads]
            for slot, name in enumerate(self.names):
                speeds = [
                    x.results[self.names[0]].median_seconds / x.results[name].median_seconds
                    for x in rows
                ]
                centres = [i - 0.4 + (slot + 0.5) * width for i in range(len(rows))]
                axes.bar(centres, speeds, width, label=name)
            axes.set_xticks(range(len(rows)), [row.shape for row in rows])
        panels[0].legend(loc="upper left", bbox_to_anchor=(1, 1))
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(path, metadata={"Date": None})
