"""Replaces the stretches of a graph that Braid takes by calls of kernels.

Views and arithmetic on sizes belong to no stretch. Each reader computes them for itself, so what
is a view in PyTorch stays one, and a transposed weight is still a weight.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from braid import _arrays, _tensor, _trace, _views
from braid._program import Source
from braid.pytorch import _importer, _in_place
from braid.pytorch._importer import Importer, is_size, traced
from braid.pytorch._runner import Argument, Rewritten, Runner


@dataclass(eq=False)
class _Stretch:
    nodes: list[Node] = field(default_factory=list)


def find_symbols(graph: Graph) -> dict[Any, tuple[Node, int | None]]:
    """For each symbol, an input of the graph that is it, or that has it as the size of an axis."""
    symbols: dict[Any, tuple[Node, int | None]] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        for axis, size in enumerate(value.shape) if torch.is_tensor(value) else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and size.node.hint:
                symbols.setdefault(size.node.expr, (node, axis))
    return symbols


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _permutation(order: list[int] | None) -> list[int] | None:
    return None if order is None or order == sorted(order) else order


class _Rewriter:
    def __init__(
        self, module: GraphModule, fixed: Collection[int], unpadded: Collection[int] | None
    ) -> None:
        self.module, self.graph, self.unpadded = module, Graph(), unpadded
        self.symbols = find_symbols(module.graph)
        inputs = module.graph.find_nodes(op="placeholder")
        self.parameters = {
            node
            for node in (inputs[index] for index in fixed)
            if torch.is_tensor(value := traced(node))
            and value.is_cpu
            and all(isinstance(size, int) for size in value.shape)
        }
        self.parameters -= {x.args[0] for x in module.graph.nodes if _mutates(x)}
        self.updates = _in_place.find_updates(module.graph)
        self.refusals: dict[Node, str] = {}
        self.attributes: dict[str, Any] = {}
        self.taken: set[Node] = set()
        # For each view or size, the other nodes that it comes from.
        self.derived: dict[Node, list[Node]] = {}
        self.owners: dict[Node, _Stretch] = {}
        self.copies: dict[Node, Node] = {}

    def sources(self, node: Node) -> Iterator[Node]:
        for operand in node.all_input_nodes:
            # A kernel works its sizes out from symbols.
            if not (is_size(operand) and node in self.owners):
                yield from self.derived.get(operand, [operand])

    def classify(self) -> None:
        examiner = _importer.Examiner(self.symbols)
        for node in self.module.graph.nodes:
            if node.op != "call_function":
                continue
            if node.target is operator.getitem:
                reason = None if node.args[0] in self.taken else ""
            elif is_size(node):
                reason = ""
            elif (reason := examiner.find_refusal(node)) is not None:
                self.refusals[node] = f"{node.target}: {reason}"
            if reason is None:
                self.taken.add(node)
            known_size = is_size(node) and node.meta["val"].node.hint is not None
            if known_size or (reason is None and _importer.is_view(node)):
                self.derived[node] = list(dict.fromkeys(self.sources(node)))

    def schedule(self) -> list[Node | _Stretch]:
        """PyTorch's nodes keep their order. One ends a stretch only if it needs its results."""
        steps: list[Node | _Stretch] = []
        stretch = _Stretch()

        def close() -> None:
            nonlocal stretch
            if any(map(_importer.is_product, stretch.nodes)):
                steps.append(stretch)
            else:
                steps.extend(stretch.nodes)
                for node in stretch.nodes:
                    del self.owners[node]
            stretch = _Stretch()

        for node in self.module.graph.nodes:
            if node in self.derived:
                continue
            if node not in self.taken:
                if (
                    node.op == "output"
                    or _mutates(node)
                    or any(self.owners.get(x) is stretch for x in self.sources(node))
                ):
                    close()
                steps.append(node)
                continue
            if stretch.nodes and traced(stretch.nodes[0]).device != traced(node).device:
                close()
            stretch.nodes.append(node)
            self.owners[node] = stretch
        return steps

    def copy(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = self.graph.node_copy(node, self.copy)
        return self.copies[node]

    def pass_symbol(self, symbol: Any) -> Node:
        node, axis = self.symbols[symbol]
        return (
            self.copy(node)
            if axis is None
            else self.graph.call_method("size", (self.copy(node), axis))
        )

    def updates_in(self, stretch: _Stretch) -> list[_in_place.Update]:
        return [x for x in self.updates if self.owners.get(x.steps[-1]) is stretch]

    def record(self, stretch: _Stretch, results: list[Node], importer: Importer) -> str:
        def add_view(node: Node) -> None:
            if node not in importer.values and not is_size(node):
                for operand in node.all_input_nodes:
                    add_view(operand)
                importer.add(node)

        def bases(node: Node) -> Iterator[Node]:
            for operand in node.all_input_nodes:
                if not is_size(operand):
                    yield from bases(operand) if operand in self.derived else [operand]

        with _trace.Trace().active() as trace:
            for base in dict.fromkeys(x for node in stretch.nodes for x in bases(node)):
                if self.owners.get(base) is not stretch:
                    importer.add_argument(base)
            updates = self.updates_in(stretch)
            names = [importer.values[x.target]._name[1:] for x in updates]
            importer.in_place = {step for x in updates for step in x.steps}
            importer.arrange_arguments()
            for node in stretch.nodes:
                add_view(node)
            for name, update in zip(names, updates, strict=True):
                order = _importer.dense_order(traced(update.target))
                trace.updates[name] = _views.permute(
                    importer.values[update.steps[-1]], order
                )._value
            laid_out = [
                _views.permute(importer.values[x], _importer.dense_order(traced(x)))
                for x in results
            ]
            # An empty tensor makes the results PyTorch's, whatever the other arguments are.
            _tensor.argument("like", [0], "float32")
            unpadded = None
            if self.unpadded is not None:
                unpadded = [i for i, x in enumerate(results) if self.is_only_returned(x, stretch)]
            return trace.text("forward", laid_out, unpadded)

    def is_only_returned(self, node: Node, stretch: _Stretch) -> bool:
        """Whether nothing outside `stretch` could read the padding of `node`."""
        for user in node.users:
            if user.op == "output":
                if any(
                    x is node and i not in (self.unpadded or ()) for i, x in enumerate(user.args[0])
                ):
                    return False
            elif user in self.derived:
                if not (is_size(user) or self.is_only_returned(user, stretch)):
                    return False
            elif self.owners.get(user) is not stretch:
                return False
        return True

    def call(self, stretch: _Stretch, results: list[Node]) -> None:
        importer = Importer(self.symbols)
        text = self.record(stretch, results, importer)
        parameters: dict[Node, Argument] = {}
        inputs: list[tuple[Node, Argument]] = []
        for node, order in importer.arguments:
            argument = Argument(node.name, _permutation(order))
            if order is None:
                inputs.append((self.pass_symbol(node), argument))
            elif node in self.parameters:
                parameters[self.copy(node)] = argument
            else:
                inputs.append((self.copy(node), argument))

        device = traced(stretch.nodes[0]).device
        target = (
            _arrays.choose_target(_arrays.CUDA, device.index) if device.type == "cuda" else "host"
        )
        orders = [_importer.inverse(_importer.dense_order(traced(x))) for x in results]
        runner = Runner(
            Source(text.encode(), "<graph>", None, target, torch.get_num_threads()),
            list(parameters.values()),
            [argument for _, argument in inputs],
            [Argument("", _permutation(order)) for order in orders],
            device,
        )
        self.attributes[name := f"braid_kernel_{len(self.attributes)}"] = runner
        arguments = self.graph.get_attr(name), list(parameters), [x for x, _ in inputs]
        call = self.graph.call_method("__call__", arguments)
        for index, node in enumerate(results):
            self.copies[node] = self.graph.call_function(operator.getitem, (call, index))

    def run(self) -> Rewritten:
        self.classify()
        for node in self.module.graph.find_nodes(op="placeholder"):
            self.copy(node)
        steps = self.schedule()
        # One kernel must make the whole update.
        self.updates = [
            x
            for x in self.updates
            if len({self.owners.get(node, node) for node in x.steps}) == 1
            and x.steps[0] in self.owners
        ]
        done = {x.copy for x in self.updates}
        steps = [x for x in steps if x not in done]
        for update in self.updates:
            self.copies[update.copy] = self.copies[update.steps[-1]] = self.copy(update.target)
        needed = {
            source
            for step in steps
            for node in (step.nodes if isinstance(step, _Stretch) else [step])
            for source in self.sources(node)
            if self.owners.get(source) is not step
        }
        for step in steps:
            if isinstance(step, Node):
                self.copy(step)
                continue
            results = [x for x in step.nodes if x in needed and x not in self.copies]
            if results or self.updates_in(step):
                self.call(step, results)
        for node in self.module.graph.find_nodes(op="get_attr"):
            name = node.target.partition(".")[0]
            self.attributes[name] = getattr(self.module, name)
        code = self.graph.python_code("self")
        reasons = Counter(reason for node, reason in self.refusals.items() if node not in done)
        notes = [f"PyTorch keeps {count} of {reason}" for reason, count in reasons.items()]
        return Rewritten(code.src, code.globals, self.attributes, notes)


def rewrite(
    module: GraphModule, fixed: Collection[int], unpadded: Collection[int] | None
) -> Rewritten:
    """`fixed` has the numbers of the inputs that are frozen.

    `unpadded` has those of the results whose padding is unwanted, if the user has asked for that.
    """
    return _Rewriter(module, fixed, unpadded).run()
