"""Runs suites from start to finish."""

import importlib.util
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from braid_bench import measure
from braid_bench.chains import Attention, ConvChain, GemmChain
from braid_bench.gemms import Bf16Gemm, Gemm, compile_ahead
from braid_bench.lengths import draw_lengths
from braid_bench.matrices import Triangular, VariedGemms
from braid_bench.models import Model
from braid_bench.peak import measure_peak
from braid_bench.pretrained import Sentences
from braid_bench.report import Report, Row, describe_cpu
from braid_bench.sequences import Decode, Encoder, MultiHead, RaggedAttention
from braid_bench.suites import Suite
from braid_bench.torch_models import Bf16Model, Int8Model, TorchModel
from braid_bench.workload import Workload, import_torch

_TORCH_MODELS = {"torch_model": TorchModel, "bf16_model": Bf16Model, "int8_model": Int8Model}
_OVER_LENGTHS: dict[str, Callable[[str, Sequence[int]], Workload]] = {
    "encoder": Encoder,
    "multi_head": MultiHead,
    "ragged_attention": RaggedAttention,
    "ragged_decode": Decode,
    "sentences": Sentences,
}


@dataclass(frozen=True)
class Settings:
    threads: list[int]
    target: str
    output: Path
    models: Path


def make_workload(suite: Suite, shape: str, settings: Settings) -> Workload:
    if suite.workload == "model":
        return Model(settings.target, shape, settings.models / shape)
    if model := _TORCH_MODELS.get(suite.workload):
        return model(settings.target, shape, suite.shapes[shape], settings.models)
    if suite.workload in _OVER_LENGTHS:
        lengths = suite.lengths.get(shape) or draw_lengths(*suite.shapes[shape])
        return _OVER_LENGTHS[suite.workload](settings.target, lengths)
    kinds: dict[str, Callable[[str, Sequence[int]], Workload]] = {
        "attention": Attention,
        "gemm_chain": GemmChain,
        "conv_chain": ConvChain,
        "gemm": Gemm,
        "bf16_gemm": Bf16Gemm,
        "varied_gemms": VariedGemms,
        "triangular": Triangular,
    }
    return kinds[suite.workload](settings.target, suite.shapes[shape])


def _run_suite(suite: Suite, settings: Settings) -> Report:
    counts = [1] if suite.serial else settings.threads
    if suite.is_sweep:
        jobs = itertools.product(suite.subjects, suite.shapes.values(), counts)
        compile_ahead(settings.target, jobs)
    report = Report(suite, settings.target, measure_peak(settings.target))
    print(report.heading(), flush=True)
    for shape in suite.shapes:
        workload = make_workload(suite, shape, settings)
        for threads in counts:
            contenders = {name: workload.contender(name, threads) for name in report.names}
            results = {
                name: measure.check(f"{name} on {shape}", contender, workload.tolerance)
                for name, contender in contenders.items()
            }
            entries = [(contenders[x], results[x]) for x in report.names]
            measure.race(entries, suite.seconds, suite.rounds)
            report.rows.append(Row(shape, threads, workload.flops, results))
            print(report.format_row(report.rows[-1]), flush=True)
    print(report.summary(), flush=True)
    return report


def run_suites(suites: list[Suite], settings: Settings) -> None:
    if any(not x.startswith("braid") for suite in suites for x in suite.baselines + suite.beside):
        # Loaded first, PyTorch's OpenMP library is the one pool that everyone uses.
        import_torch(1)
    settings.output.mkdir(parents=True, exist_ok=True)
    for suite in suites:
        if suite.needs and set(suite.needs).isdisjoint(describe_cpu("flags|Features").split()):
            print(f"{suite.name} is skipped, as this CPU lacks {' or '.join(suite.needs)}.")
            continue
        report = _run_suite(suite, settings)
        stem = settings.output / suite.name
        stem.with_suffix(".md").write_text(report.table())
        stem.with_suffix(".json").write_text(report.json())
        if importlib.util.find_spec("matplotlib"):
            report.draw_chart(stem.with_suffix(".svg"))
        else:
            print("no chart: matplotlib is missing, see --install-peers", file=sys.stderr)
    print(f"The results are in {settings.output}.")
