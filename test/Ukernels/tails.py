# RUN: %python %s
"""No kernel touches memory past an operand, whatever is left over of its rows, lanes and sum."""

import itertools
import unittest

import numpy as np

from braid_testing.elements import decode
from braid_testing.harness import EMULATED, TARGETS, check_call, random_array
from braid_testing.kernel import Kernel, run_tool


def product(name, sizes, schedule="", element="f32", lhs="mk"):
    """A function for A B, under `schedule` if one is given. None is a dynamic size."""
    size = {loop: "?" if x is None else x for loop, x in zip("mnk", sizes, strict=True)}
    out = "f64" if element == "f64" else "f32"
    a, b = (f"tensor<{size[i]}x{size[j]}x{element}>" for i, j in (lhs, "kn"))
    c = f"tensor<{size['m']}x{size['n']}x{out}>"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({i}, {j})>" for i, j in (lhs, "kn", "mn"))
    x, y = ("%x", "%y") if element == out else ("%wx", "%wy")
    widen = "".join(f"%w{v} = arith.extf %{v} : {element} to {out}\n" for v in "xy")
    return f"""
    func.func @{name}(%a: {a}, %b: {b}) -> {c} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %m = tensor.dim %a, %c{lhs.index("m")} : {a}
      %n = tensor.dim %b, %c1 : {b}
      %empty = tensor.empty({", ".join(f"%{v}" for v in "mn" if size[v] == "?")}) : {c}
      %zero = arith.constant 0.0 : {out}
      %zeros = linalg.fill ins(%zero : {out}) outs(%empty : {c}) -> {c}
      %c = braid.chain loops = [["m", "n", "k"]] {schedule and f"schedule = #braid.schedule<{schedule}>"} -> {c} {{
        %0 = linalg.generic {{indexing_maps = [{maps}],
            iterator_types = ["parallel", "parallel", "reduction"]}}
            ins(%a, %b : {a}, {b}) outs(%zeros : {c}) {{
        ^bb0(%x: {element}, %y: {element}, %sum: {out}):
          {widen * (element != out)}
          %p = arith.mulf {x}, {y} : {out}
          %s = arith.addf %sum, %p : {out}
          linalg.yield %s : {out}
        }} -> {c}
        braid.yield %0 : {c}
      }}
      return %c : {c}
    }}"""


# The operands are read in place, where a load too many would fault.
IN_PLACE = "products = [<lanes = n, rows = m>]"


def lanes_of(target):
    text = run_tool("braid-opt", "/dev/null", f"--braid-attach-target=target={target} every-key")
    return int(text.split('"vector_bytes" = ')[1].split()[0]) // 4


class Tails(unittest.TestCase):
    random = np.random.default_rng(0)

    def check(self, kernel, entry, sizes, element="f32", lhs="mk"):
        m, n, k = sizes
        a, b = (random_array(self.random, shape, element) for shape in ((m, k), (k, n)))
        expected = decode(a, element).astype(float) @ decode(b, element)
        out = "f64" if element == "f64" else "f32"
        with self.subTest(sizes=sizes, element=element, lhs=lhs):
            a = a if lhs == "mk" else np.ascontiguousarray(a.T)
            check_call(kernel, [a, b], [expected], [out], entry=entry)

    def check_static(self, target, shapes, schedule=IN_PLACE, **how):
        shapes = list(shapes)
        kernel = Kernel(
            "".join(product(f"f{i}", x, schedule, **how) for i, x in enumerate(shapes)), target
        )
        for i, sizes in enumerate(shapes):
            self.check(kernel, f"f{i}", sizes, **how)

    def test_every_static_tail(self):
        """Alone and after whole vectors. Rows and steps go through their own tails meanwhile."""
        for target in TARGETS:
            columns = range(1, max(2 * lanes_of(target), 16) + 1)
            self.check_static(target, ((1 + n % 15, n, 1 + n * 5 % 37) for n in columns))

    def test_every_tail_of_a_long_sum(self):
        for target in TARGETS:
            lanes = lanes_of(target)
            shapes = [(1 + i, (1 + i % 3) * lanes + 1 + i % lanes, 64 + i) for i in range(8)]
            self.check_static(target, shapes)
            self.check_static(
                target, shapes[4:], "products = [<nest = [k = 24], lanes = n, rows = m>]"
            )

    def test_other_layouts_and_types(self):
        shapes = [(3, 5, 2), (7, 19, 33), (13, 36, 72)]
        for target in TARGETS:
            self.check_static(target, shapes, lhs="km")
            self.check_static(target, shapes, element="f64")
            self.check_static(target, [*shapes, (2, 1, 1)], element="bf16")
            self.check_static(
                target, shapes[1:], "products = [<lanes = m, rows = n>]", element="bf16"
            )
            self.check_static(target, shapes[1:], "products = [<lanes = k, rows = m>]")

    def test_tall_blocks(self):
        """They have many tiles of bf16, or fetch the next strip of a large operand."""
        for target in TARGETS:
            shapes = [(61, 19, 33), (45, 70, 8), (50, 3, 2), (47, 33, 300)]
            self.check_static(target, shapes, element="bf16")
            self.check_static(
                target,
                shapes[3:],
                "products = [<nest = [k = 77], lanes = n, rows = m>]",
                element="bf16",
            )
            self.check_static(target, [(49, 4099, 67)])

    def test_every_dynamic_tail(self):
        for target, element in itertools.product(TARGETS, ["f32", "bf16"]):
            kernel = Kernel(product("main", [None] * 3, IN_PLACE, element), target)
            # An emulator is slow to start, and the last vector is the same in each panel.
            for n in range(1, 6 * lanes_of(target), 5 if EMULATED else 1):
                self.check(kernel, "main", (n % 16, n, n * 3 % 20), element)

    def test_planned_products(self):
        for target in TARGETS:
            self.check_static(target, [(126, 1, 126), (1, 126, 126), (49, 49, 49)], "")


if __name__ == "__main__":
    unittest.main()
