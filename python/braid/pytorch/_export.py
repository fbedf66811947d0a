"""From a model to a shared library, through `torch.export`."""

import operator
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from braid import _library, _progress, _trace
from braid._program import CompileError, Source
from braid.pytorch import _decompositions, _importer, _partition, _stand_ins
from braid.pytorch._importer import Importer, is_size, traced

aten = torch.ops.aten

# Sizes fit in this, and so does the difference of two.
_MOST_SIZE = 2**62


def export(
    model: torch.nn.Module,
    args: Sequence[Any],
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    target: str = "host",
    skip_padding: bool = False,
    name: str = "forward",
) -> None:
    """Writes `model` as the shared library `path`, with its weights, and a C header beside it.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`. The function
    `braid_<name>` takes the tensors among the arguments, and gives those among the results.
    """
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"name is {name!r}, expected a C identifier")
    args = (args,) if torch.is_tensor(args) else tuple(args)
    with _progress.shown("tracing"), torch.no_grad():
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        text, weights = _Exporter(program).record(name, skip_padding)
    _library.write(Source(text.encode(), f"<{name}>", None, target, None), weights, path)


def _decompose(program: torch.export.ExportedProgram) -> GraphModule:
    """The same ops as `torch.compile` gives the backend."""
    from torch._functorch.aot_autograd import aot_export_module

    module = program.graph_module
    _stand_ins.insert_exported(module)
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    with torch.fx.traceback.preserve_node_meta():
        decomposed, signature = aot_export_module(
            module, inputs, decompositions=_decompositions.table(), trace_joint=False
        )
    if signature.user_inputs_to_mutate or any(
        x.kind is not OutputKind.USER_OUTPUT for x in program.graph_signature.output_specs
    ):
        raise CompileError("cannot export a model that changes its inputs or buffers")
    _stand_ins.remove(decomposed)
    return decomposed


def _is_scalar(node: Node) -> bool:
    """Whether `node` gives a size, or a fact about sizes."""
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool | int)


class _Exporter:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self.program, self.module = program, _decompose(program)
        self.symbols = _partition.find_symbols(self.module.graph)
        self.importer = Importer(self.symbols)
        self.weights: dict[str, Any] = {}

    def refuse_unknown_ops(self, nodes: Sequence[Node]) -> None:
        examiner = _importer.Examiner(self.symbols)
        reasons = Counter(
            f"{node.target}: {reason}"
            for node in nodes
            if node.target is not operator.getitem and (reason := examiner.find_refusal(node))
        )
        if reasons:
            listed = "".join(f"\n  {count} of {reason}" for reason, count in reasons.items())
            raise CompileError(f"cannot export a model with ops that Braid does not take:{listed}")

    def add_input(self, node: Node, name: str, weight: Any = None) -> None:
        if not torch.is_tensor(traced(node)):
            if is_size(node):
                raise CompileError(f"cannot export the dynamic integer '{name}'; pass a tensor")
            return
        if weight is not None and not node.users:
            return
        # A caller from C knows nothing of the example's strides.
        order = list(range(traced(node).ndim)) if weight is None else _importer.dense_order(weight)
        own = self.importer.add_argument(node, name, order)
        if weight is not None:
            self.weights[own] = weight.detach().permute(order).cpu().contiguous()

    def check_sizes(self, inputs: Sequence[tuple[Node, str]]) -> None:
        """The graph holds only for the sizes that `torch.export` has allowed."""
        trace, convert = _trace.current(), self.importer.convert
        for node, name in inputs:
            tensor = self.importer.values[node]
            for axis, size in enumerate(tensor.shape):
                if not isinstance(size, int):
                    message = f"dimension {axis} of argument '{name}' does not fit the other sizes"
                    trace.require_equal(_importer.own_size(tensor, axis), size, message)
        for symbol, (node, own) in self.symbols.items():
            limits = self.program.range_constraints[symbol]
            # PyTorch's bound of 2 only says that it has not told 0 and 1 apart.
            low = int(limits.lower) if limits.lower > 2 else 0
            high = int(limits.upper) if isinstance(limits.upper, sympy.Integer) else _MOST_SIZE
            wanted = f"at least {low}" if high == _MOST_SIZE else f"from {low} to {high}"
            message = f"dimension {own} of argument '{dict(inputs)[node]}' must be {wanted}"
            trace.require_within(convert(symbol), low, high + 1, message)
        if not self.symbols:
            return
        shapes = traced(inputs[0][0]).fake_mode.shape_env
        facts = [x.expr for x in (*shapes.guards, *shapes.deferred_runtime_asserts.get(None, []))]
        for fact in dict.fromkeys(shapes.replace(x) for x in facts):
            self.require(fact)

    def require(self, fact: sympy.Basic) -> None:
        if isinstance(fact, sympy.And):
            for part in fact.args:
                self.require(part)
        elif fact is not sympy.true:
            self.importer.require(fact, f"the sizes differ from those that were exported: {fact}")

    def record(self, name: str, skip_padding: bool) -> tuple[str, dict[str, Any]]:
        graph, program = self.module.graph, self.program
        checks = aten._assert_scalar.default, aten._assert_tensor_metadata.default
        ops = [x for x in graph.nodes if x.op == "call_function"]
        nodes = [x for x in ops if not _is_scalar(x) and x.target not in checks]
        self.refuse_unknown_ops(nodes)
        results = [x for x in graph.output_node().args[0] if isinstance(x, Node)]
        results = [x for x in results if torch.is_tensor(traced(x))]
        if not results:
            raise CompileError("cannot export a model that returns no tensor")

        state = {**program.state_dict, **program.constants}
        specs = zip(
            graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
        )
        inputs = []
        with _trace.Trace().active() as trace:
            for node, spec in specs:
                is_given = spec.kind is InputKind.USER_INPUT
                self.add_input(node, spec.arg.name, None if is_given else state[spec.target])
                if is_given and node in self.importer.values:
                    inputs.append((node, spec.arg.name))
            for node in graph.find_nodes(op="get_attr"):
                self.add_input(node, node.name, getattr(self.module, node.target))
            self.check_sizes(inputs)
            self.importer.arrange_arguments()
            for node in nodes:
                self.importer.add(node)
            values = [self.importer.values[x] for x in results]
            unpadded = range(len(values)) if skip_padding else None
            return trace.text(name, values, unpadded), self.weights
