# REQUIRES: ptxas
# RUN: %python %s 0 10
# RUN: %if slow %{ %python %s 10 100 %}
"""ptxas keeps the pipeline of seeded chains whose every op rounds to 16 bits, as PyTorch's do.

It serialises no wgmma, spills nothing, and leaves a step's exponentials between the wait for its
first product and the wait for the second product of the step before.
"""

import random
import subprocess
import sys
import tempfile

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.kernel import Kernel, assemble


def make_chain(seed):
    """An MLP for an odd seed, and attention for an even one."""
    r, graph = random.Random(seed), Graph()
    element = r.choice(["f16", "bf16"])
    batch, m = r.choice([8, 32, 64]), r.choice([512, 1000, 2048])
    length = r.choice([256, 520, 2048, None])
    k, n = r.choice([(64, 64), (64, 64), (128, 128), (80, 80), (32, 64)])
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
    ptx = Kernel(make_chain(seed).text(), "sm_90a").ptx
    assemble(ptx, "sm_90a")
    if seed % 2 == 0 and "wgmma.wait_group.sync.aligned \t1" in ptx:
        letters = outline_machine_code(ptx)
        # At least 16 scores for each of a lane's two rows.
        assert "p1" + 32 * "e" in letters, letters
        for rest in letters.split("p1")[1:]:
            assert rest.lstrip("e").startswith("0p"), letters
        pipelined += 1
assert pipelined >= 3
