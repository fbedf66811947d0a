# REQUIRES: ptxas
# RUN: %python %s 0 18
# RUN: %if slow %{ %python %s 18 240 %}
"""ptxas keeps the pipeline of seeded programs whose every op rounds to 16 bits, as PyTorch's do.

It serialises no wgmma, spills nothing, and leaves a step's exponentials between the wait for its
first product and the wait for the second product of the step before.
"""

import random
import re
import subprocess
import sys
import tempfile

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.kernel import Kernel, assemble


def make_product(r, graph, element):
    """A linear layer, or a gated MLP."""
    rows = r.choice([1, 16, 197, 1000, 4096, 16384, None])
    x = graph.input([rows, r.choice([128, 200, 768, 1023, 4096])], element)
    width = x.shape[1]

    def linear(operand, depth, columns):
        spec, shape = r.choice([("mk,kn->mn", [depth, columns]), ("mk,nk->mn", [columns, depth])])
        return ops.cast(ops.einsum(spec, operand, graph.input(shape, element)), element)

    columns = r.choice([64, 256, 1000, 3072])
    y = linear(x, width, columns)
    if r.random() < 0.6:
        y = ops.add(y, graph.input([columns], element))
    if activation := r.choice([None, ops.relu, ops.gelu, ops.silu]):
        y = ops.cast(activation(ops.cast(y, "f32")), element)
    if r.random() < 0.3:
        y = linear(ops.multiply(y, linear(x, width, columns)), columns, width)
    return ops.add(y, graph.input(y.shape, element)) if rows and r.random() < 0.3 else y


def make_convolutions(r, graph, element):
    side, channels = r.choice([(56, 64), (28, 128), (14, 256), (35, 96), (112, 3)])
    x = graph.input([r.choice([1, 8, 32]), side, side, channels], element)
    for _ in range(r.choice([1, 2])):
        taps, filters = r.choice([1, 3]), r.choice([64, 128, 256])
        weights = graph.input([taps, taps, x.shape[3], filters], element)
        x = ops.conv(x, weights, "nhwc", r.choice([1, 1, 2]), taps // 2)
        x = ops.relu(ops.cast(x, element))
    return x


def make_program(seed):
    r, graph = random.Random(seed), Graph()
    element = r.choice(["f16", "bf16"])
    if seed % 6 in (3, 4):
        return graph.returns(make_product(r, graph, element))
    if seed % 6 == 5:
        return graph.returns(make_convolutions(r, graph, element))
    # An MLP for an odd seed, and attention for an even one.
    batch, m = r.choice([8, 32, 64]), r.choice([512, 1000, 2048])
    length = r.choice([256, 520, 2048, None])
    k, n = r.choice([(64, 64), (64, 64), (128, 128), (80, 80), (96, 96), (32, 64)])
    a, b, d = (graph.input([batch, *x], element) for x in ((m, k), (length, k), (length, n)))
    x = ops.cast(ops.einsum("bmk,blk->bml", a, b), element)
    if seed % 2:
        if r.random() < 0.4:
            x = ops.add(x, graph.input([length], element))
        activation = r.choice([ops.relu, ops.relu, None, ops.silu, ops.gelu])
        if activation:
            x = activation(x if activation is ops.relu else ops.cast(x, "f32"))
    else:
        if r.random() < 0.7:
            x = ops.scale(x, 0.125)
        if r.random() < 0.3:
            x = ops.add(x, graph.input([m, length], element))
        if r.random() < 0.4:
            x = ops.band_mask(x, None, 0)
        x = ops.softmax(x if r.random() < 0.5 else ops.cast(x, "f32"))
    return graph.returns(ops.cast(ops.einsum("bml,bln->bmn", ops.cast(x, element), d), element))


def outline_machine_code(ptx):
    """The first kernel's exponentials as `e`, its products as `p`, and each wait for those as the
    number that it leaves running. The encodings are those that `nvdisasm -hex` shows."""
    with tempfile.NamedTemporaryFile() as cubin:
        subprocess.run(["ptxas", "-arch=sm_90a", "-o", cubin.name, "-"], input=ptx.encode())
        dump = ["llvm-objcopy", "--dump-section=.text.braid_kernel_0=-", cubin.name, "/dev/null"]
        code = subprocess.run(dump, capture_output=True, check=True).stdout
    letters = ""
    for low, high in np.frombuffer(code, "<u8").reshape(-1, 2).tolist():
        if low & 0x1FF == 0x108 and high >> 10 & 15 == 2:  # MUFU.EX2
            letters += "e"
        elif low & 0x1FF == 0x1F0:  # HGMMA
            letters += "p"
        elif low & 0xFFF == 0x9C5 and low >> 47 & 1:  # WARPGROUP.DEPBAR
            letters += str(high >> 8 & 7)
    return letters


pipelined = 0
for seed in range(*map(int, sys.argv[1:])):
    print("seed", seed, flush=True)
    source = make_program(seed).text()
    assemble(Kernel(source, "sm_80").ptx, "sm_80")
    ptx = Kernel(source, "sm_90a").ptx
    assemble(ptx, "sm_90a")
    if seed % 6 in (0, 2) and re.search(r"wgmma.wait_group.sync.aligned\s+1", ptx):
        letters = outline_machine_code(ptx)
        # At least 16 scores for each of a lane's two rows.
        assert "p1" + 32 * "e" in letters, letters
        for rest in letters.split("p1")[1:]:
            assert rest.lstrip("e").startswith("0p"), letters
        pipelined += 1
assert pipelined >= 3
