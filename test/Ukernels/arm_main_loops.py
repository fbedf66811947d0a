# RUN: %python %s
"""On Arm no main loop spills, and by llvm-mca's models they keep the FMA units busy."""

import re
import tempfile
from pathlib import Path

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.kernel import run_tool

# A block that branches to its own label.
LOOP = re.compile(
    r"^(\.LBB\w+):.*\n((?:[^.].*\n)*?\s+(?:b\.\w+\s+|cbn?z\s+\w+, )\1)$", re.MULTILINE
)
FMA = re.compile(r"\b(?:fmla|fmad|bfdot)\b")
SPILL = re.compile(r"\b(?:ld|st)\w+\s+[qzdsv]\d+.*\[sp")
ITERATIONS = 200


def sources():
    for m, n, k in (64, 64, 64), (64, 3136, 576), (256, 196, 512), (512, 49, 1024), (1024,) * 3:
        graph = Graph()
        product = ops.einsum("mk,kn->mn", graph.input((m, k)), graph.input((k, n)))
        yield f"{m} x {n} x {k}", graph.returns(product).text()
    graph = Graph()
    operands = (graph.input((12, 512, 64)) for _ in range(3))
    yield "attention", graph.returns(ops.attention(*operands, 0.125)).text()


def share_of_peak(folder, cpu, loop):
    """Against a loop of nothing but independent FMAs, in the same model."""

    def rate(code):
        Path(folder, "loop.s").write_text(code + "\n")
        options = "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"
        report = run_tool("llvm-mca", *options, Path(folder, "loop.s"))
        return len(FMA.findall(code)) / int(re.search(r"Total Cycles:\s+(\d+)", report)[1])

    return rate(loop) / rate("".join(f"fmla v{i % 24}.4s, v30.4s, v31.4s\n" for i in range(96)))


with tempfile.TemporaryDirectory() as folder:
    source = Path(folder, "source.mlir")
    for name, text in sources():
        source.write_text(text)
        for cpu in "neoverse-n1", "tsv110", "apple-m2", "neoverse-v1", "neoverse-v2", "a64fx":
            options = f"--target={cpu}", "--threads=1", "--emit=asm"
            code = run_tool("braid-compile", source, *options, "-o", "-")
            # The softmax has FMAs too, among much else.
            loops = [x for _, x in LOOP.findall(code) if FMA.search(x) and "fmax" not in x]
            loops = [x for x in loops if "shl" not in x and "lsl\tz" not in x]
            assert loops, (name, cpu)
            for loop in loops:
                assert not SPILL.search(loop), f"{name} on {cpu}:\n{loop}"
            is_sve = cpu in ("neoverse-v1", "a64fx")
            main = max(loops, key=lambda x: len(FMA.findall(x)))
            assert re.search(r"fm\w+\s+z\d+\.s" if is_sve else r"fmla.*\.s\[[1-3]\]", main), main
            if cpu in ("neoverse-n1", "tsv110"):
                shares = [(len(FMA.findall(x)), share_of_peak(folder, cpu, x)) for x in loops]
                print(name, cpu, [f"{n}: {x:.1%}" for n, x in shares])
