"""Traces a repeated layer once.

While the model is traced, one opaque op stands for each layer of a list that has an equal. The
ops of the one that was traced then take its place.
"""

import contextlib
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from braid.pytorch import _decompositions
from braid.pytorch._importer import memory_order, summarize

# With fewer, tracing them all is as quick.
_LEAST_REPEATS = 3

_library = torch.library.Library("braid", "FRAGMENT")
_library.define("layer(int number, Tensor[] tensors, SymInt[] sizes) -> Tensor[]")


@dataclass
class _Layer:
    path: str
    nodes: list[Node]

    def __post_init__(self) -> None:
        own = set(self.nodes)
        read = dict.fromkeys(x for node in self.nodes for x in node.all_input_nodes if x not in own)
        self.inputs = sorted(read, key=lambda x: not torch.is_tensor(_example(x)))
        self.results = [x for x in self.nodes if not own.issuperset(x.users)]

    def describe(self) -> Any:
        """Equal for layers that do the same to arguments of the same kind."""
        numbers = {node: i for i, node in enumerate(self.inputs + self.nodes)}
        return (
            summarize([*map(_example, self.inputs)]),
            tuple(map(numbers.get, self.results)),
            tuple(
                (
                    x.op,
                    x.target,
                    repr(torch.fx.map_arg((x.args, x.kwargs), lambda y: f"%{numbers[y]}")),
                )
                for x in self.nodes
            ),
        )

    def extract(self) -> GraphModule:
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in self.inputs}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[x] for x in self.results))
        return GraphModule({}, graph)


# By the op's number: the layer, the one that was traced for it, and what that gave.
_active: dict[int, tuple[_Layer, _Layer, GraphModule]] = {}
_numbers = itertools.count()


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _like(x: Any) -> Any:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _get_results(traced: GraphModule) -> list[Any]:
    return [x.meta["val"] for x in traced.graph.output_node().args[0]]


def _allocate(number: int, *_: Any) -> list[Any]:
    return [_like(x) for x in _get_results(_active[number][2])]


torch.library.register_fake("braid::layer", _allocate, lib=_library)


def _call(number: int, *arguments: Any) -> Any:
    layer = _active[number][0]
    if summarize(arguments) != summarize([*map(_example, layer.inputs)]):
        return layer.extract()(*arguments)
    count = sum(map(torch.is_tensor, arguments))
    return torch.ops.braid.layer(number, arguments[:count], arguments[count:])


def _find_path(node: Node) -> str | None:
    """The outermost module that ran `node` and is an element of a list."""
    paths = (path for path, _ in node.meta.get("nn_module_stack", {}).values())
    return next((x for x in paths if re.search(r"\b\d+\W*$", x)), None)


def _is_plain(value: Any) -> bool:
    return (
        isinstance(value, torch._subclasses.FakeTensor)
        and value.layout is torch.strided
        and str(value.storage_offset()) == "0"
        and not (value.is_nested or value.is_neg() or value.is_conj())
    )


def _trace(layer: _Layer) -> GraphModule | None:
    """None unless the layer does nothing but compute new tensors from its arguments."""
    from torch._functorch.aot_autograd import aot_export_module

    given, results = ([*map(_example, x)] for x in (layer.inputs, layer.results))
    if not (
        results
        and not any(isinstance(_example(x), torch.SymFloat) for x in layer.nodes)
        and all(_is_plain(x) or isinstance(x, torch.SymInt) for x in given)
        and all(_is_plain(x) and memory_order(x) is not None for x in results)
    ):
        return None
    with torch._guards.TracingContext.get().fake_mode:
        arguments = [_like(x) if torch.is_tensor(x) else x for x in given]
    try:
        traced, signature = aot_export_module(
            layer.extract(), arguments, decompositions=_decompositions.table(), trace_joint=False
        )
    # It takes fewer graphs than `torch.compile`, which reports any real fault.
    except (RuntimeError, AssertionError):
        return None
    values = [x.meta["val"] for x in traced.graph.find_nodes(op="placeholder")]
    values = [*filter(torch.is_tensor, values), *_get_results(traced)]
    is_pure = not signature.user_inputs_to_mutate and not signature.input_tokens
    checks = torch.ops.aten._assert_tensor_metadata.default
    for node in traced.graph.find_nodes(op="call_function", target=checks):
        traced.graph.erase_node(node)
    are_apart = len({x.untyped_storage()._cdata for x in values}) == len(values)
    return traced if is_pure and are_apart else None


def _find_repeats(graph: Graph) -> Iterator[list[_Layer]]:
    kinds = defaultdict(list)
    depth = 0
    for path, group in itertools.groupby(
        (x for x in graph.nodes if x.op != "placeholder"), _find_path
    ):
        layer = _Layer(path or "", list(group))
        names = [getattr(x.target, "__name__", "") for x in layer.nodes]
        switches = any(re.search("autocast|grad|mode", name) for name in names)
        if (
            path
            and not (depth or switches)
            and all(x.op in ("call_function", "call_method") for x in layer.nodes)
        ):
            kinds[layer.describe()].append(layer)
        # A change of mode would not reach a layer that is traced apart.
        depth += sum(x.startswith("_enter") - x.startswith("_exit") for x in names)
        depth += any(x.target is torch._C._set_grad_enabled and x.args[0] for x in layer.nodes)
    return (layers for layers in kinds.values() if len(layers) >= _LEAST_REPEATS)


@contextlib.contextmanager
def outlined(module: GraphModule) -> Iterator[None]:
    """Changes a graph of Dynamo's, which can then be traced until the block ends."""
    graph, own = module.graph, []
    shapes = torch._guards.TracingContext.get().fake_mode.shape_env
    # A size that comes from data has no equal.
    if not torch.is_grad_enabled() and not any(map(shapes.is_unbacked_symint, shapes.var_to_range)):
        for layers in _find_repeats(graph):
            if (traced := _trace(layers[0])) is not None:
                own += [(next(_numbers), (x, layers[0], traced)) for x in layers]
    _active.update(own)
    starts = {layer.nodes[-1]: (number, layer) for number, (layer, *_) in own}
    inside = {node for _, layer in starts.values() for node in layer.nodes}
    shorter = Graph()
    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in starts:
            number, layer = starts[node]
            call = shorter.call_function(_call, (number, *map(copies.get, layer.inputs)))
            for index, result in enumerate(layer.results):
                copies[result] = shorter.call_function(operator.getitem, (call, index))
        elif node not in inside:
            copies[node] = shorter.node_copy(node, copies.__getitem__)
            if hasattr(node, "_dynamo_source"):
                copies[node]._dynamo_source = node._dynamo_source
    if own:
        module.graph = shorter
    try:
        yield
    finally:
        if own:
            module.graph = graph
        for number, _ in own:
            del _active[number]


def _inline(call: Node, arguments: Sequence[Any]) -> None:
    layer, first, traced = _active[call.args[0]]
    copies = dict(zip(traced.graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in traced.graph.nodes:
        if node.op == "get_attr":
            name = f"braid_constant_{id(traced)}_{node.target}"
            setattr(call.graph.owning_module, name, getattr(traced, node.target))
            copies[node] = call.graph.create_node("get_attr", name)
            copies[node].meta = node.meta
        elif node.op == "call_function":
            copies[node] = call.graph.node_copy(node, copies.__getitem__)
            paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
            path = paths[-1].replace(first.path, layer.path, 1) if paths else layer.path
            copies[node].meta["nn_module_stack"] = {"": (path, None)}
    for user in list(call.users):
        user.replace_all_uses_with(copies[traced.graph.output_node().args[0][user.args[1]]])
        call.graph.erase_node(user)
    call.graph.erase_node(call)


def inline(module: GraphModule) -> None:
    """Makes a traced graph one of the layers' own ops."""
    for call in module.graph.find_nodes(op="call_function", target=torch.ops.braid.layer.default):
        with module.graph.inserting_before(call):
            _inline(call, [*call.args[1], *call.args[2]])
