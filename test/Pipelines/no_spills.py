# RUN: %python %s
"""The sums of a register tile stay in registers, whichever CPU LLVM schedules for."""

import re
import tempfile
from pathlib import Path

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.kernel import run_tool

# A block that branches to its own label.
LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:[^.].*\n)*?)\s+j\w+\s+\1$", re.MULTILINE)
SPILL = re.compile(r"mm\d+, -?\d*\(%rsp\)")


def two_convolutions(channels, filters, window):
    graph = Graph()
    x = graph.input((1, 56, 56, channels))
    x = ops.conv(x, graph.input((window, window, channels, filters)), "nhwc", 1, padding=0)
    x = ops.conv(ops.relu(x), graph.input((1, 1, filters, 64)), "nhwc", 1, padding=0)
    return graph.returns(x).text()


with tempfile.TemporaryDirectory() as folder:
    source, code = Path(folder, "chain.mlir"), Path(folder, "chain.s")
    for shape in (256, 256, 1), (64, 32, 1), (64, 48, 3):
        source.write_text(two_convolutions(*shape))
        for cpu in "haswell", "icelake-server", "sapphirerapids", "znver3", "znver4":
            options = f"--target={cpu}", "--threads=1", "--emit=asm"
            run_tool("braid-compile", source, *options, "-o", code)
            loops = [body for _, body in LOOP.findall(code.read_text()) if "vfmadd" in body]
            assert loops, (shape, cpu)
            for body in loops:
                assert not SPILL.search(body), f"{shape} on {cpu}:\n{body}"
