"""Runs PyTorch's own OpInfo samples through the backend, and compares with eager PyTorch.

    python -m braid_testing.opinfo                  # a seeded sample, in a minute
    python -m braid_testing.opinfo --full           # every sample of every op that Braid takes
    python -m braid_testing.opinfo --full addmm var --dtypes bfloat16 --dynamic

A sample is taken if Braid lowers or decomposes every ATen op that eager PyTorch runs for it. The
backend leaves a stretch without a product to PyTorch; here each one becomes a kernel, and a kernel
that does not compile or refuses its call is a failure. Many samples share one graph, which
AOTAutograd traces without Dynamo.
"""

import argparse
import copy
import itertools
import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from braid.pytorch import _decompositions, _importer, _partition
from braid.pytorch._lowerings import LOWERINGS

# The relative and the absolute error that a result of each dtype may have.
_TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 2e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}
_DTYPES = (
    "float32",
    "float64",
    "bfloat16",
    "float16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
)
_REPLACED_BY_TRACING = ("empty", "lift_fresh", "native_batch_norm")
_SAMPLES_IN_A_GRAPH = 40
_QUICK_SAMPLES = 160


@dataclass
class Sample:
    info: Any
    label: str
    arguments: Any

    def tensors(self) -> list[Any]:
        return [x for x in pytree.tree_leaves(self.arguments) if torch.is_tensor(x)]

    def run(self, tensors: Iterator[Any]) -> list[Any]:
        """The results on other tensors. They are copied, since a kernel returns no view."""
        leaves, tree = pytree.tree_flatten(self.arguments)
        given = [next(tensors) if torch.is_tensor(x) else x for x in leaves]
        args, kwargs = pytree.tree_unflatten(given, tree)
        return [x.clone() for x in pytree.tree_leaves(self.info.op(*args, **kwargs))]


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.ops: list[Any] = []

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ops.append(op)
        return op(*args, **(kwargs or {}))


def _is_known(op: Any) -> bool:
    # Tracing makes an in-place op functional.
    name, _, overload = op.__name__.partition(".")
    name = name.removesuffix("_")
    lowered = name in LOWERINGS or f"{name}.{overload}" in LOWERINGS
    return lowered or name in _REPLACED_BY_TRACING or op in _decompositions.table()


def _is_taken(sample: Sample) -> bool:
    if any(x.layout is not torch.strided for x in sample.tensors()):
        return False
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, sample.arguments)
    # Unless asked, PyTorch does not keep the order of equal elements.
    is_unstable = sample.info.name in ("sort", "argsort") and not kwargs.get("stable")
    if is_unstable and args[0].unique().numel() < args[0].numel():
        return False
    try:
        with _Recorder() as recorder:
            results = pytree.tree_leaves(sample.info.op(*args, **kwargs))
    except Exception:
        # The database has samples that eager PyTorch is known to fail on.
        return False
    ops = recorder.ops
    return bool(ops and results) and all(map(_is_known, ops)) and all(map(torch.is_tensor, results))


def _name(info: Any) -> str:
    return f"{info.name}.{info.variant_test_name}".rstrip(".")


def _collect(info: Any, dtype: str, reference: bool) -> list[Sample]:
    if "empty" in info.name or not info.supports_dtype(getattr(torch, dtype), "cpu"):
        return []
    # Seeding every device, as the database would for each sample, takes longer than all else.
    torch.default_generator.manual_seed(0)
    generate = (reference and info.reference_inputs_func) or info.sample_inputs_func
    samples = (
        Sample(info, f"{_name(info)} {dtype} #{i}", ((x.input, *x.args), x.kwargs))
        for i, x in enumerate(generate(info, "cpu", getattr(torch, dtype), False))
    )
    return list(filter(_is_taken, samples))


def _compare(sample: Sample, results: Sequence[Any]) -> None:
    expected = sample.run(x.clone() for x in sample.tensors())
    for number, (actual, eager) in enumerate(zip(results, expected, strict=True)):
        tolerance = _TOLERANCES.get(eager.dtype, 0)
        try:
            torch.testing.assert_close(
                actual, eager, rtol=tolerance, atol=tolerance, equal_nan=True
            )
        except AssertionError:
            if not tolerance or (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
                raise
            # Two orders of rounding differ. Braid's must then be about as good as PyTorch's.
            wide = (x.double() if x.is_floating_point() else x for x in sample.tensors())
            exact = sample.run(x.clone() for x in wide)[number].double()
            error = (eager - exact).nan_to_num(0, 0, 0).abs().max().item()
            torch.testing.assert_close(
                actual.double(), exact, rtol=tolerance, atol=tolerance + 4 * error, equal_nan=True
            )


@dataclass
class Run:
    dynamic: bool
    # How many samples ended in each way.
    counts: Counter[str] = field(default_factory=Counter)
    # Why ops stayed with PyTorch, and the lowerings that went into kernels.
    reasons: Counter[str] = field(default_factory=Counter)
    lowered: set[str | None] = field(default_factory=set)

    def _execute(self, samples: Sequence[Sample]) -> tuple[list[list[Any]], list[Any], Any]:
        """The results of each sample, the graph's node for each result, and what was refused."""
        outputs: list[Any] = []
        refusals: dict[Any, str | None] = {}
        refuse = _importer.Examiner.find_refusal

        def record(examiner: Any, node: Any) -> str | None:
            return refusals.setdefault(node, refuse(examiner, node))

        def compile_graph(module: Any, _: Any) -> Any:
            outputs.extend(module.graph.output_node().args[0])
            with (
                mock.patch.object(_importer.Examiner, "find_refusal", record),
                mock.patch.object(_importer, "is_product", lambda _: True),
            ):
                return make_boxed_func(_partition.rewrite(module, set(), None).start())

        def function(*tensors: Any) -> list[list[Any]]:
            given = iter(tensors)
            return [sample.run(given) for sample in samples]

        table = _decompositions.table()
        compiled = aot_function(function, compile_graph, decompositions=table, dynamic=self.dynamic)
        # Samples share tensors, and some change them. Unlike a clone, a copy keeps any strides.
        results = compiled(*(copy.deepcopy(x.detach()) for each in samples for x in each.tensors()))
        # The new values of inputs that the graph changes come first.
        return results, outputs[len(outputs) - sum(map(len, results)) :], refusals

    def _fail(self, sample: Sample, kind: str, error: Exception) -> None:
        self.counts[kind] += 1
        shown = pytree.tree_map_only(
            torch.Tensor, lambda x: f"{x.dtype}{[*x.shape]}", sample.arguments
        )
        print(f"{kind}: {sample.label} {shown}\n{type(error).__name__}: {error}"[:1500], flush=True)

    def check(self, samples: Sequence[Sample]) -> None:
        try:
            results, outputs, refusals = self._execute(samples)
        except Exception as error:
            if len(samples) > 1:
                self.check(samples[: len(samples) // 2])
                self.check(samples[len(samples) // 2 :])
            elif _is_traceable(samples[0], self.dynamic):
                self._fail(samples[0], "crashed", error)
            else:
                print(f"not traced by PyTorch: {samples[0].label}")
                self.counts["not traced by PyTorch"] += 1
            return
        nodes = iter(outputs)
        for sample, own in zip(samples, results, strict=True):
            used = _ancestors(list(itertools.islice(nodes, len(own)))) & refusals.keys()
            try:
                _compare(sample, own)
            except AssertionError as error:
                self._fail(sample, "wrong", error)
                continue
            kept = {f"{x.target}: {refusals[x]}" for x in used if refusals[x] is not None}
            self.reasons.update(kept)
            self.lowered.update(_importer.lowering_name(x) for x in used if refusals[x] is None)
            self.counts["right, with ops left to PyTorch" if kept else "right, all in Braid"] += 1


def _ancestors(pending: list[Any]) -> set[Any]:
    found = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending.extend(node.all_input_nodes)
    return found


class _TypeChecker(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if torch.is_tensor(value) and value.dtype != node.meta["val"].dtype:
            raise TypeError(f"{node} is {value.dtype}, but was not traced so")
        return value


def _is_traceable(sample: Sample, dynamic: bool) -> bool:
    """Whether the sample runs as AOTAutograd traces it, with nothing of Braid's."""
    try:
        aot_function(
            lambda *tensors: sample.run(iter(tensors)),
            lambda module, _: make_boxed_func(_TypeChecker(module).run),
            dynamic=dynamic,
        )(*(copy.deepcopy(x.detach()) for x in sample.tensors()))
    except Exception:
        return False
    return True


def _choose_some(infos: list[Any], options: argparse.Namespace) -> list[Sample]:
    """One sample of each op, in a random dtype, until there are enough."""
    chooser = random.Random(options.seed)
    groups = (
        _collect(info, chooser.choice(options.dtypes), options.reference)
        for info in chooser.sample(infos, len(infos))
    )
    return list(itertools.islice((chooser.choice(x) for x in groups if x), _QUICK_SAMPLES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", help="names in op_db; by default all")
    parser.add_argument("--full", action="store_true", help="run every sample")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples without --full")
    parser.add_argument("--dtypes", nargs="+", choices=_DTYPES, default=_DTYPES)
    parser.add_argument("--dynamic", action="store_true", help="make all sizes symbolic")
    parser.add_argument("--reference", action="store_true", help="take op_db's larger set")
    options = parser.parse_args()
    if unknown := set(options.ops) - {x.name for x in op_db}:
        parser.error(f"op_db has no op '{min(unknown)}'")
    infos = [x for x in op_db if x.name in options.ops or not options.ops]

    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    samples: Iterator[Sample] = (
        (
            sample
            for dtype in options.dtypes
            for info in infos
            for sample in _collect(info, dtype, options.reference)
        )
        if options.full
        else iter(_choose_some(infos, options))
    )
    run = Run(options.dynamic)
    while batch := list(itertools.islice(samples, _SAMPLES_IN_A_GRAPH)):
        run.check(batch)
        print(f"{run.counts.total()} samples, to {batch[-1].label}", file=sys.stderr)

    for reason, count in sorted(run.reasons.items()):
        print(f"left to PyTorch in {count}: {reason}")
    if options.full and not options.ops:
        print("lowerings that no sample reached:", *sorted(LOWERINGS.keys() - run.lowered))
    print(", ".join(f"{count} {kind}" for kind, count in run.counts.most_common()))
    sys.exit(bool(run.counts["wrong"] or run.counts["crashed"] or not run.lowered))


if __name__ == "__main__":
    main()
