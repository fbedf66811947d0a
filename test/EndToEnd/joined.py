# RUN: %python %s
"""Norms, pools and gathers, alone and joined with products, under seeded random schedules."""

import math
import random
import sys

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import Kernel

SIZES = [1, 2, 3, 7, 16, 19, 33, 70]


def row_stages(draw, x, width):
    """Some stages that keep the shape of the matrix `x`."""
    graph, element = x.graph, x.element

    def vector():
        return graph.input([width], element)

    kinds = [
        lambda: x,
        lambda: ops.layer_norm(x, vector(), vector()),
        lambda: ops.rms_norm(ops.add(x, vector()), vector()),
        lambda: ops.softmax(x, draw.randrange(2)),
        lambda: ops.gelu(ops.rms_norm(x, vector())),
        lambda: ops.subtract(x, ops.reduce(x, [0], "maximumf", -math.inf)),
    ]
    return draw.choice(kinds)()


def around_a_product(draw):
    graph, element = Graph(), draw.choice(["f32", "f32", "f64"])
    rows, depth, columns = (draw.choice(SIZES) for _ in range(3))
    depth, columns = depth + 2, columns + 2
    x = graph.input([None if draw.random() < 0.3 else rows, depth], element)
    shape = (rows, depth)
    if draw.random() < 0.2:
        x, depth = ops.concatenate([x, ops.relu(x)], 1), 2 * depth
    before = row_stages(draw, x, depth)
    product = ops.einsum("mk,nk->mn", before, graph.input([columns, depth], element))
    after = row_stages(draw, product, columns)
    if draw.random() < 0.3:
        after = ops.reduce(after, draw.choice([[0], [1], [0, 1]]), "addf", 1)
    others = [x for x in (before, product) if x is not after and draw.random() < 0.25]
    return graph.returns(after, *others), shape


def around_a_convolution(draw):
    graph, layout = Graph(), draw.choice(["nhwc", "nchw"])
    side, channels, filters = draw.randrange(9, 24), draw.choice(SIZES[:6]), draw.choice(SIZES[:7])
    shape = (1, side, side + 3, channels) if layout == "nhwc" else (1, channels, side, side + 3)

    def pool(x):
        size, stride = draw.choice([(2, 2), (3, 2), (3, 1), (2, 3)])
        return ops.pool(x, draw.choice(["max", "sum"]), layout, size, stride, draw.randrange(2))

    x = graph.input(shape)
    if draw.random() < 0.3:
        x = pool(x)
    weights = (3, 3, channels, filters) if layout == "nhwc" else (filters, channels, 3, 3)
    image = ops.relu(ops.conv(x, graph.input(weights), layout, 1, padding=1))
    return graph.returns(pool(image), *([image] if draw.random() < 0.2 else [])), shape


first, count = map(int, sys.argv[1:] or (1, 40))
for seed in range(first, first + count):
    draw = random.Random(seed)
    graph, shape = (around_a_product if seed % 4 else around_a_convolution)(draw)
    plan = "fuse-all" if seed % 5 == 0 else f"random-seed={seed}"
    print("seed", seed, flush=True)
    kernel = Kernel(graph.text(), passes=["--braid-form-chains", f"--braid-plan={plan}"])
    shapes = [shape, *(x.shape for x in graph.inputs[1:])]
    check(graph, random_inputs(graph, shapes, seed), kernel)
