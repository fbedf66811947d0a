# RUN: %python %s
# RUN: %on_sm_80 %python %s Large.test_many_layers
"""Programs that are long or deep."""

import re
import tempfile
import unittest

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import DEFAULT_TARGET, BraidError, Kernel, run_tool

ROW = "tensor<?xf32>"


def function(body, result):
    constants = "\n".join(f"%c{i} = arith.constant {i} : index" for i in range(3))
    signature = f"(%x0: {ROW}, %one: {ROW}, %n: index) -> {ROW}"
    return f"func.func @main{signature} {{\n{constants}\n{body}\nreturn {result} : {ROW} }}"


def loop(name, start, argument, body, result, end="%n"):
    header = f"scf.for %i{name} = %c0 to {end} step %c1 iter_args({argument} = {start}) -> {ROW}"
    return f"%{name} = {header} {{\n{body}\nscf.yield {result} : {ROW} }}"


def nest(depth):
    """Adds 8 if `%n` is 1, as three of the loops run twice."""
    body = f"%r{depth} = arith.addf %x{depth}, %one : {ROW}"
    for i in reversed(range(depth)):
        end = "%c2" if i in (0, 5, depth - 1) else "%n"
        body = loop(f"r{i}", f"%x{i}", f"%x{i + 1}", body, f"%r{i + 1}", end)
    return function(body, "%r0")


def run(source, x):
    inputs = [np.array(x, np.float32), np.ones(len(x), np.float32), np.array(1)]
    return Kernel(source).bind(inputs)()[0].tolist()


def find_longest_function(source):
    """In lines of the LLVM dialect."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(source, file=file, flush=True)
        text = run_tool("braid-opt", file.name, f"--braid-cpu-pipeline=target={DEFAULT_TARGET}")
    return max(x.count("\n") for x in re.findall(r"(?s)\n  llvm.func .*?\n  }", text))


class Large(unittest.TestCase):
    def test_many_layers(self):
        graph = Graph()
        x = graph.input([None, None, 8])
        for _ in range(60):
            weights = graph.input([None, 8, 8])
            x = ops.tanh(ops.scale(ops.add(ops.einsum("bmk,bkn->bmn", x, weights), x), 0.25))
            x = ops.rms_norm(x, graph.input([8]))
        source = graph.returns(x).text()
        kernel, shapes = Kernel(source), [(2, 3, 8), *[(2, 8, 8), (8,)] * 60]
        inputs = random_inputs(graph, shapes)
        check(graph, inputs, kernel, tolerance=1e-2)
        inputs[-2] = inputs[-2][:1]
        self.assertRaisesRegex(BraidError, "sizes disagree", kernel.bind, inputs)
        self.assertLess(find_longest_function(source), 5000)

    def test_a_long_run_of_elementwise_ops(self):
        body = (f"%x{i + 1} = arith.addf %x{i}, %one : {ROW}" for i in range(2000))
        self.assertEqual(run(function("\n".join(body), "%x2000"), [0, 5]), [2000, 2005])

    def test_deep_loops(self):
        self.assertEqual(run(nest(60), [0, 5]), [8, 13])

    def test_many_loops_and_branches_in_a_loop(self):
        body = [f"%y0 = tensor.extract_slice %all[0] [%c2] [2] : {ROW} to {ROW}"]
        body.append(f"%ones = tensor.extract_slice %one[0] [%c2] [1] : {ROW} to {ROW}")
        body.append("%taken = arith.cmpi eq, %ir, %n : index")
        for i in range(40):
            add = f"%s{i} = arith.addf %a{i}, %ones : {ROW}"
            body.append(loop(f"l{i}", f"%y{i}", f"%a{i}", add, f"%s{i}"))
            body.append(f"""%y{i + 1} = scf.if %taken -> {ROW} {{
                %t = arith.addf %l{i}, %ones : {ROW}
                scf.yield %t : {ROW} }} else {{ scf.yield %l{i} : {ROW} }}""")
        body.append(f"%next = tensor.insert_slice %y40 into %all[0] [%c2] [2] : {ROW} into {ROW}")
        source = function(loop("r", "%x0", "%all", "\n".join(body), "%next", "%c2"), "%r")
        self.assertEqual(run(source, [1, 2, 3, 4]), [121, 2, 123, 4])

    def test_nesting_has_a_limit(self):
        self.assertRaisesRegex(BraidError, r":261:\d+: error: .*limit is 256", Kernel, nest(257))
        for source in "module {" * 10**5, "#a = " + "[" * 10**5:
            self.assertRaisesRegex(BraidError, r":1:\d+: error: .*limit is 512", Kernel, source)


if __name__ == "__main__":
    unittest.main()
