"""Maps a graph that is written for one sequence over a ragged batch."""

from collections.abc import Sequence

import numpy as np

from braid_testing import ops
from braid_testing.elements import Array
from braid_testing.graph import Graph, Tensor
from braid_testing.sequences import FEED_FORWARD, HEAD_SIZE, HEADS, HIDDEN, segments


def _is_ragged(x: Tensor) -> bool:
    return x.shape[0] is None


def map_text(graph: Graph) -> str:
    """A `main` that takes the graph's inputs and then i32 offsets.

    The offsets cut the result, and each input whose first size is dynamic.
    """
    (result,), cut = graph.results, [x for x in graph.inputs if _is_ragged(x)]

    def batch(x: Tensor) -> str:
        return x.type.replace("tensor", "!braid.ragged")

    arguments = ", ".join(f"{x.name}: {x.type}" for x in graph.inputs)
    operands = ", ".join(f"{x.name}.one" if _is_ragged(x) else x.name for x in graph.inputs)
    return "\n".join(
        [
            graph.text().replace("@main", "private @sequence"),
            f"func.func @main({arguments}, %offsets: tensor<?xi32>) -> {result.type} {{",
            *(
                f"  {x.name}.all = braid.ragged.from_offsets {x.name}, %offsets"
                f" : {x.type}, tensor<?xi32> -> {batch(x)}"
                for x in cut
            ),
            f"  %all = braid.ragged.map ins({', '.join(f'{x.name}.all' for x in cut)}"
            f" : {', '.join(map(batch, cut))}) {{",
            f"  ^bb0(%segment: index, {', '.join(f'{x.name}.one: {x.type}' for x in cut)}):",
            f"    %one = func.call @sequence({operands})"
            f" : ({', '.join(x.type for x in graph.inputs)}) -> {result.type}",
            f"    braid.yield %one : {result.type}",
            f"  }} -> {batch(result)}",
            "  %c0 = arith.constant 0 : index",
            f"  %rows = tensor.dim {cut[0].name}, %c0 : {cut[0].type}",
            "  %result = braid.ragged.to_offsets %all, %offsets sizes(%rows)"
            f" : {batch(result)}, tensor<?xi32> -> {result.type}",
            f"  return %result : {result.type}",
            "}\n",
        ]
    )


def evaluate_sequence(graph: Graph, inputs: Sequence[Array], rows: slice) -> Array:
    pairs = zip(graph.inputs, inputs, strict=False)
    return graph.evaluate([array[rows] if _is_ragged(x) else array for x, array in pairs])[0]


def evaluate_map(graph: Graph, inputs: Sequence[Array]) -> Array:
    """What the function of `map_text` gives, in float64."""
    result = np.zeros([len(inputs[0]) if x is None else x for x in graph.results[0].shape])
    for rows in segments(inputs[-1]):
        result[rows] = evaluate_sequence(graph, inputs, rows)
    return result


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    assert q.shape[2]
    scores = ops.scale(ops.einsum("mhk,lhk->hml", q, k), q.shape[2] ** -0.5)
    weights = ops.softmax(ops.band_mask(scores, None, 0) if causal else scores)
    return ops.cast(ops.einsum("hml,lhn->mhn", ops.cast(weights, v.element), v), v.element)


def attention(
    element: str, heads: int = HEADS, size: int = HEAD_SIZE, causal: bool = False
) -> Graph:
    graph = Graph()
    q, k, v = (graph.input([None, heads, size], element) for _ in range(3))
    return graph.returns(_attend(q, k, v, causal))


def encoder_layer(element: str) -> Graph:
    """The manual's layer, with values of `element` between its steps and sums in f32."""
    graph = Graph()
    x = graph.input([None, HIDDEN], element)

    def wide(*shape: int) -> Tensor:
        return ops.cast(graph.input(shape, element), "f32")

    def linear(rows: Tensor, columns: int) -> Tensor:
        product = ops.einsum("mk,kn->mn", rows, graph.input([rows.shape[1], columns], element))
        return ops.add(product, wide(columns))

    def add_and_norm(y: Tensor, skip: Tensor) -> Tensor:
        total = ops.add(y, ops.cast(skip, "f32"))
        return ops.cast(ops.layer_norm(total, wide(HIDDEN), wide(HIDDEN)), element)

    q, k, v = (ops.split_last(ops.cast(linear(x, HIDDEN), element), HEADS) for _ in range(3))
    h = add_and_norm(linear(ops.merge_last(_attend(q, k, v)), HIDDEN), x)
    inner = ops.cast(ops.relu(linear(h, FEED_FORWARD)), element)
    return graph.returns(add_and_norm(linear(inner, HIDDEN), h))
