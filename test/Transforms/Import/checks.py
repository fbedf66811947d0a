# RUN: %python %s
# RUN: %on_sm_80 %python %s Checks.test_gathers Checks.test_divisions Checks.test_slices
"""A bad index, offset, size or divisor is an error, and the last good one is not."""

import unittest

import numpy as np

from braid_testing.snippets import Snippet, check_all

X = np.arange(100, 137)
M = X[:30].reshape(5, 6)
FAR, LOWEST, HIGHEST = 2**40, -(2**63), 2**63 - 1
OUTSIDE, DISAGREE, ZERO = "index is out of range", "sizes disagree", "division by zero"


def refusing(snippet, error, **values):
    for name, bad in values.items():
        for value in bad:
            snippet.gives(error, **{name: value})
    return snippet


def both(make):
    """With static sizes and with dynamic ones."""
    snippets = list(make())
    for snippet in make():
        snippet.dynamic = True
        snippets.append(snippet)
    return snippets


def over(like, body):
    """A generic over the elements `%x` of `like`, at `%i`, whose body gives `%v`."""
    return f"""%r = linalg.generic {{iterator_types = ["parallel"],
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}}
      ins(%{like} : ${like}) outs(%{like} : ${like}) {{
  ^bb0(%x: i64, %old: i64):
    %i = linalg.index 0 : index
    {body}
    linalg.yield %v : i64
  }} -> $r"""


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


class Checks(unittest.TestCase):
    def test_elements(self):
        def make():
            bad = [-1, 6, FAR, LOWEST]
            to_index = "\n  %r = arith.index_cast %v : i64 to index"
            for body, buffers in [
                ("%v = tensor.extract %a[%c4, %b] : $a", False),
                ("%v = memref.load %a[%c4, %b] : $a", True),
                ("%v = affine.load %a[4, symbol(%b)] : $a", True),
            ]:
                snippet = Snippet(body + to_index, [M, 5], 129, buffers=buffers)
                yield refusing(snippet, OUTSIDE, b=bad)
            insert = "%v = arith.constant 7 : i64\n  %r = tensor.insert %v into %a[%c4, %b] : $a"
            yield refusing(Snippet(insert, [M, 5], changed(M, (4, 5), 7)), OUTSIDE, b=bad)
            for write in (
                "memref.store %c7, %m[%b] : memref<6xindex>",
                "affine.store %c7, %m[symbol(%b)] : memref<6xindex>",
                "%old = memref.atomic_rmw assign %c7, %m[%b] : (index, memref<6xindex>) -> index",
            ):
                body = f"""%m = memref.alloc() : memref<6xindex>
  {write}
  %r = memref.load %m[%c5] : memref<6xindex>"""
                if "atomic" in write:
                    body = body.replace("xindex", "xi64").replace("%c7", "%seven")
                    body = body.replace("(index", "(i64").replace("-> index", "-> i64")
                    body = "%seven = arith.constant 7 : i64\n" + body.replace("%r =", "%v =")
                    body += to_index
                yield refusing(Snippet(body, [M, 5], 7), OUTSIDE, b=bad)
            computed = """%t = tensor.splat %c7[%b] : tensor<?xindex>
  %r = tensor.extract %t[%c5] : tensor<?xindex>"""
            yield refusing(Snippet(computed, [M, 6], 7), OUTSIDE, b=[5, 0])
            yield refusing(Snippet("%r = tensor.dim %a, %b : $a", [M, 1], 6), OUTSIDE, b=[2, -1])

        check_all(both(make))

    def test_gathers(self):
        def make():
            look_up = "\n    %v = tensor.extract %a[%j] : $a"
            at = np.arange(36, 17, -1)
            snippet = Snippet(
                over("b", "%j = arith.index_cast %x : i64 to index" + look_up), [X, at], X[at]
            )
            bad = [changed(at, place, x) for place in (0, 9, 18) for x in (-1, 37, FAR)]
            yield refusing(snippet, OUTSIDE, b=bad)

            # Checked once, before the loop.
            walk = "%s = arith.muli %i, %d : index\n    %j = arith.addi %s, %c : index"
            snippet = Snippet(over("b", walk + look_up), [X, at, 0, 2], X[::2])
            snippet.gives(X[::-2], c=36, d=-2).gives(X[[36] * 19], c=36, d=0)
            yield refusing(snippet, OUTSIDE, c=[1, -1, HIGHEST], d=[3, -1, LOWEST, 2**64 // 18 + 1])

            halved = "%k = arith.addi %i, %c : index\n    %j = arith.divui %k, %c2 : index"
            snippet = Snippet(over("b", halved + look_up), [X, at, 55], X[np.arange(55, 74) // 2])
            yield refusing(snippet, OUTSIDE, c=[56, -1])

            # An access that is not reached is no error.
            guarded = """%inside = arith.cmpi ult, %c, %c37 : index
    %v = scf.if %inside -> i64 {
      %found = tensor.extract %a[%c] : $a
      scf.yield %found : i64
    } else {
      scf.yield %x : i64
    }"""
            yield Snippet(over("b", guarded), [X, at, FAR], at)

            # A float that is out of range is no poison that passes the check.
            rounded = """%f = arith.sitofp %x : i64 to f32
    %square = arith.mulf %f, %f : f32
    %n = arith.fptosi %square : f32 to i8
    %j = arith.index_cast %n : i8 to index"""
            snippet = Snippet(over("b", rounded + look_up), [X, at % 7], X[(at % 7) ** 2])
            yield snippet.gives(OUTSIDE, b=at * 0 + 16)

        snippets = both(make)
        snippets[-4].gives(X[:0], b=X[:0], c=FAR)
        check_all(snippets)

    def test_loops(self):
        def make():
            total = """%zero = arith.constant 0 : i64
  %s = {} iter_args(%sofar = %zero) -> i64 {{
    %v = {}
    %next = arith.addi %sofar, %v : i64
    {}.yield %next : i64
  }}
  %r = arith.index_cast %s : i64 to index""".format
            body = total("scf.for %i = %b to %c step %d", "memref.load %a[%i] : $a", "scf")
            snippet = Snippet(body, [X, 1, 41, 5], int(X[1::5].sum()), buffers=True)
            snippet.gives(0, b=FAR).gives(0, b=-1, c=-1).gives(101, c=FAR, d=FAR)
            snippet.gives("overflows", c=HIGHEST, d=HIGHEST)
            refusing(snippet, "step is not positive", d=[0, -1])
            yield refusing(snippet, OUTSIDE, b=[-1, 2, LOWEST], c=[42, HIGHEST - 5])

            body = total(
                "affine.for %i = %b to %c step 2", "affine.load %a[36 - %i] : $a", "affine"
            )
            snippet = Snippet(body, [X, 0, 38], int(X[::2].sum()), buffers=True)
            yield refusing(snippet, OUTSIDE, b=[-1, 1], c=[39])

            triangle = """%m = memref.alloc() : memref<index>
  memref.store %c0, %m[] : memref<index>
  scf.parallel (%i) = (%c0) to (%b) step (%c1) {
    scf.for %j = %c0 to %i step %c1 {
      %v = memref.load %a[%j, %i] : $a
      %n = arith.index_cast %v : i64 to index
      %sofar = memref.load %m[] : memref<index>
      %next = arith.addi %sofar, %n : index
      memref.store %next, %m[] : memref<index>
    }
  }
  %r = memref.load %m[] : memref<index>"""
            snippet = Snippet(triangle, [M, 6], int(np.triu(M, 1).sum()), buffers=True)
            yield snippet.gives(OUTSIDE, b=7)

        check_all(both(make))

    def test_slices(self):
        def make():
            fixed = "%t = tensor.extract_slice %a[%b] [4] [%c] : $a to tensor<4xi64>"
            snippet = Snippet(
                fixed + "\n  %r = tensor.cast %t : tensor<4xi64> to $r", [X, 33, 1], X[33:]
            )
            snippet.gives(X[33::-11], c=-11)
            yield refusing(snippet, DISAGREE, b=[34, -1, FAR, HIGHEST], c=[2, -12, 2**64 // 3 + 1])
            into = """%t = arith.constant dense<7> : tensor<4xi64>
  %r = tensor.insert_slice %t into %a[%b] [4] [%c] : tensor<4xi64> into $a"""
            snippet = Snippet(into, [X, 33, 1], changed(X, slice(33, None), 7))
            yield refusing(snippet, DISAGREE, b=[34, -1, HIGHEST], c=[2, -12])

        snippets = both(make)
        body = "%r = tensor.extract_slice %a[%b] [%c] [1] : $a to $r"
        snippet = Snippet(body, [X, 30, 7], X[30:], dynamic=True).gives(X[:0], b=37, c=0)
        check_all([*snippets, refusing(snippet, DISAGREE, c=[8, -1, HIGHEST])])

    def test_views(self):
        first = "\n  %v = memref.load %view[%c2] : {}\n  %r = arith.index_cast %v : i64 to index"
        strided = "memref<3xi64, strided<[?], offset: ?>>"
        snippets = []
        for view in (
            "memref.subview %a[%b] [3] [%c] : $a to",
            "memref.reinterpret_cast %a to offset: [%b], sizes: [3], strides: [%c] : $a to",
        ):
            body = f"%view = {view} {strided}" + first.format(strided)
            snippet = Snippet(body, [X, 30, 3], 136, buffers=True)
            snippets.append(refusing(snippet, DISAGREE, b=[31, -1], c=[4, -16, LOWEST]))

        body = "%view = memref.view %a[%b][%c] : $a to memref<?xi64>" + first.format(
            "memref<?xi64>"
        )
        snippet = Snippet(body, [X.view(np.int8), 8, 36], 103, buffers=True)
        snippets.append(refusing(snippet, DISAGREE, b=[16, -8], c=[37, -1, 2**61]))

        rows, flat = "memref<?x?xi64, strided<[?, 1]>>", "memref<?xi64, strided<[?]>>"
        body = f"""%part = memref.subview %a[0, 0] [%b, %c] [1, 1] : $a to {rows}
  %view = memref.collapse_shape %part [[0, 1]] : {rows} into {flat}""" + first.format(flat)
        snippet = Snippet(body, [M, 5, 6], 102, dynamic=True, buffers=True).gives(102, b=1, c=3)
        check_all([*snippets, snippet.gives("contiguous", c=5)])

    def test_vectors(self):
        def read(op, expected, last):
            body = f"""%mask = vector.create_mask %c3 : vector<4xi1>
  %zero = arith.constant 0 : i64
  %zeros = arith.constant dense<0> : vector<4xi64>
  %lanes = arith.constant dense<[0, 2, 4, 99]> : vector<4xi32>
  %v = vector.{op}
  %s = vector.reduction <add>, %v : vector<4xi64> into i64
  %r = arith.index_cast %s : i64 to index"""
            snippet = Snippet(body, [X, last], int(expected.sum()), buffers=True)
            return refusing(
                snippet, OUTSIDE, b=[-1] if "}" not in op and "%zero " in op else [-1, last + 1]
            )

        masked = "%mask, %zeros : $a, vector<4xi1>, vector<4xi64> into vector<4xi64>"
        gather = masked.replace("$a,", "$a, vector<4xi32>,")
        transfer = "transfer_read %a[%b], %zero {} : $a, vector<4xi64>".format
        lane = """%v = arith.constant dense<[5, 6, 7]> : vector<3xindex>
  %r = vector.extract %v[%a] : index from vector<3xindex>"""
        check_all(
            [
                read("load %a[%b] : $a, vector<4xi64>", X[33:], 33),
                read(f"maskedload %a[%b], {masked}", X[34:], 34),
                read(f"expandload %a[%b], {masked}", X[34:], 34),
                read(f"gather %a[%b] [%lanes], {gather}", X[32::2], 32),
                read(transfer("{in_bounds = [true]}"), X[33:], 33),
                read(transfer(""), X[35:], 35),
                refusing(Snippet(lane, [2], 7), OUTSIDE, a=[3, -1]),
            ]
        )

    def test_windows(self):
        def read(subscript, at, too_short):
            body = f"""%r = linalg.generic {{iterator_types = ["parallel", "parallel"],
      indexing_maps = [affine_map<(i, j) -> ({subscript})>, affine_map<(i, j) -> (i, j)>]}}
      ins(%a : $a) outs(%b : $b) {{
  ^bb0(%x: i64, %old: i64):
    linalg.yield %x : i64
  }} -> $r"""
            at = at(*np.indices(M.shape))
            snippet = Snippet(body, [X[: at.max() + 1], M], X[at], dynamic=True)
            snippet.gives(M[:0], a=X[:0], b=M[:0])
            return snippet.gives("must cover", **(too_short or {"a": X[: at.max()]}))

        check_all(
            [
                read("2 * i + 3 * j", lambda i, j: 2 * i + 3 * j, None),
                read("i - j + 5", lambda i, j: i - j + 5, None),
                read("i - j + 5", lambda i, j: i - j + 5, {"b": X[:35].reshape(5, 7)}),
                read("(i + j) floordiv 2", lambda i, j: (i + j) // 2, None),
                read("(2 * j) mod 4 + i", lambda i, j: 2 * j % 4 + i, None),
                read("3", lambda i, j: 3 + 0 * i, None),
            ]
        )

    def test_sizes(self):
        def typed(op, type_):
            return f"%t = {op} {type_}\n  %r = tensor.cast %t : {type_} to $r"

        pad = """tensor.pad %a low[%b] high[1] {
  ^bb0(%i: index):
    %zero = arith.constant 0 : i64
    tensor.yield %zero : i64
  } : $a to"""
        pack = "linalg.pack %a inner_dims_pos = [0] inner_tiles = [%c] into %b : $a -> $r"
        unpack = "linalg.unpack %b inner_dims_pos = [0] inner_tiles = [%c] into %a : $b -> $r"
        expand = "%r = tensor.expand_shape %a [[0, 1]] output_shape [%b, %c] : $a into $r"
        reshape = """%shape = tensor.from_elements %b, %c : tensor<2xindex>
  %r = tensor.reshape %a(%shape) : ($a, tensor<2xindex>) -> $r"""
        splat = "%v = arith.constant 7 : i64\n  %r = tensor.splat %v[%a] : $r"
        flat, wraps = M.ravel(), {"b": 2**32 + 2**31, "c": 2**33}
        cases = [
            (typed(pad, "tensor<40xi64>"), [X, 2], np.pad(X, (2, 1)), [{"b": 3}, {"a": X[1:]}]),
            (f"%r = {pad} $r", [X, 2], np.pad(X, (2, 1)), [{"b": -1}, {"b": HIGHEST}]),
            (
                typed("tensor.concat dim(0) %a, %a : ($a, $a) ->", "tensor<74xi64>"),
                [X],
                np.tile(X, 2),
                [{"a": X[1:]}, {"a": np.tile(X, 2)}],
            ),
            (
                typed("tensor.bitcast %a : $a to", "tensor<37xi64>"),
                [X],
                X,
                [{"a": X[1:]}],
            ),
            (
                f"%r = {pack}",
                [flat, M * 0, 6],
                M,
                [{"a": X}, {"a": X[:29]}, {"c": 5}, {"c": 0}],
            ),
            (f"%r = {unpack}", [flat * 0, M, 6], flat, [{"a": X}, {"c": 7}, {"b": M[:4]}]),
            (expand, [flat, 5, 6], M, [{"b": -5, "c": -6}, dict(a=X[:0], **wraps)]),
            (reshape, [flat, 5, 6], M, [{"b": -5, "c": -6}, dict(a=X[:0], **wraps)]),
            (splat, [3], np.full(3, 7), [{"a": -1}, {"a": HIGHEST}]),
        ]
        snippets = []
        for body, arguments, expected, bad in cases:
            snippets.append(Snippet(body, arguments, expected, dynamic=True))
            for changes in bad:
                snippets[-1].gives(DISAGREE, **changes)
        check_all(snippets)

    def test_unranked(self):
        unranked = "%u = tensor.cast %a : $a to tensor<*xi64>\n  "
        dim = Snippet(unranked + "%r = tensor.dim %u, %b : tensor<*xi64>", [M, 1], 6, dynamic=True)
        body = """%t = tensor.reshape %u(%b) : (tensor<*xi64>, $b) -> tensor<*xi64>
  %r = tensor.dim %t, %c1 : tensor<*xi64>"""
        reshape = Snippet(unranked + body, [M, np.array([3, 10])], 10, dynamic=True)
        reshape.gives(DISAGREE, b=np.array([3, 11])).gives(OUTSIDE, b=np.array([30]))
        check_all([refusing(dim, OUTSIDE, b=[2, -1, FAR]), reshape])

    def test_divisions(self):
        def make():
            x, y = X[:19], X[:19] % 7 + 1
            for op, expected in {
                "divsi": x // y, "divui": x // y, "floordivsi": x // y, "remsi": x % y, "remui": x % y,
                "ceildivsi": -(-x // y), "ceildivui": -(-x // y),
            }.items():  # fmt: skip
                snippet = Snippet(f"%r = arith.{op} %a, %b : $a", [x, y], expected)
                overflow = {"a": changed(x, 18, LOWEST), "b": changed(y, 18, -1)}
                if op.endswith("divsi"):
                    snippet.gives("overflows", **overflow)
                elif op == "remsi":
                    snippet.gives(changed(expected, 18, 0), **overflow)
                yield refusing(snippet, ZERO, b=[changed(y, 0, 0), changed(y, 18, 0)])
            named = "%r = linalg.div ins(%a, %b : $a, $b) outs(%a : $a) -> $r"
            yield Snippet(named, [x, y], x // y).gives(ZERO, b=changed(y, 7, 0))
            scalar = "%n = arith.index_cast %b : index to i64\n    %v = arith.divui %x, %n : i64"
            yield Snippet(over("a", scalar), [x, 3], x // 3).gives(ZERO, b=0)
            for op in "arith.divsi %a, %b : index", "index.divu %a, %b", "index.floordivs %a, %b":
                yield Snippet(f"%r = {op}", [7, 2], 3).gives(ZERO, b=0)
            affine = "%r = affine.apply affine_map<()[a, b] -> (a mod b)>()[%a, %b]"
            yield refusing(Snippet(affine, [7, 4], 3), "not positive", b=[0, -1])
            split = "%q, %r = affine.delinearize_index %a into (%b) : index, index"
            yield Snippet(split, [7, 4], 3).gives("not positive", b=0)

        snippets = both(make)
        snippets[-6].gives(X[:0], a=X[:0], b=0)
        check_all(snippets)

    def test_powers(self):
        body = "%r = math.ipowi %a, %b : $a"
        snippet = Snippet(body, [X % 3, X % 4], (X % 3) ** (X % 4))
        check_all([snippet.gives("negative power", b=-X)])

    def test_a_division_between_two_products(self):
        a, y = np.eye(20, dtype=np.float32) * 3, np.full((20, 20), 2, np.int32)
        body = """%zeros = arith.constant dense<0.0> : $a
  %p = linalg.matmul ins(%a, %a : $a, $a) outs(%zeros : $a) -> $a
  %n = arith.fptosi %p : $a to $b
  %q = arith.divsi %n, %b : $b
  %f = arith.sitofp %q : $b to $a
  %r = linalg.matmul ins(%f, %a : $a, $a) outs(%zeros : $a) -> $a"""
        snippet = Snippet(body, [a, y], a * 4).gives(ZERO, b=changed(y, (19, 19), 0))
        steps = ["--braid-form-chains", "--braid-plan", "--braid-tile", "--braid-select-ukernels"]
        for count in range(len(steps) + 1):
            with self.subTest(steps[:count]):
                check_all([snippet], passes=steps[:count])

    def test_work_on_constants(self):
        """It runs before the function's body, and so needs the checks too."""
        body = """%table = arith.constant dense<[1, 2, 3, 4, 5]> : tensor<5xi64>
  %ids = arith.constant dense<[{}, 1]> : tensor<2xindex>
  %squares = arith.muli %ids, %ids : tensor<2xindex>
  %zero = arith.constant dense<0> : tensor<index>
  %total = linalg.reduce {{ arith.addi }} ins(%squares : tensor<2xindex>)
      outs(%zero : tensor<index>) dimensions = [0]
  %first = tensor.extract %total[] : tensor<index>
  %part = tensor.extract_slice %table[%first] [3] [1] : tensor<5xi64> to $a
  %twice = arith.addi %part, %part : $a
  %r = arith.addi %a, %twice : $a""".format
        check_all([Snippet(body(1), [X[:3]], X[:3] + np.array([6, 8, 10]))])
        with self.assertRaisesRegex(AssertionError, "must cover the slice"):
            check_all([Snippet(body(2**20), [X[:3]], X[:3])])

    def test_the_stack(self):
        body = """%m = memref.alloca(%a) : memref<?xindex>
  linalg.fill ins(%c7 : index) outs(%m : memref<?xindex>)
  %r = memref.load %m[%b] : memref<?xindex>"""
        large = Snippet(body, [2**22, 5], 7).gives("cannot allocate", a=2**56)
        body = """%r = scf.for %i = %c0 to %a step %c1 iter_args(%sofar = %c0) -> index {
    %m = memref.alloca() : memref<64xindex>
    %j = arith.andi %i, %c63 : index
    linalg.fill ins(%c1 : index) outs(%m : memref<64xindex>)
    memref.store %c2, %m[%b] : memref<64xindex>
    %v = memref.load %m[%j] : memref<64xindex>
    %next = arith.addi %sofar, %v : index
    scf.yield %next : index
  }"""
        repeated = Snippet(body, [64 * 1000, 3], 65 * 1000)
        body = """%done = arith.cmpi eq, %a, %c0 : index
  %r = scf.if %done -> index {
    scf.yield %c1 : index
  } else {
    %less = arith.subi %a, %c1 : index
    %inner = func.call @f0(%less) : (index) -> index
    %rest = arith.remui %inner, %c5 : index
    %next = arith.addi %rest, %c1 : index
    scf.yield %next : index
  }"""
        recursive = Snippet(body, [1002], 3).gives("recursion is too deep", a=2**32)
        check_all([recursive, large, repeated])

    def test_a_promise_of_alignment(self):
        body = """%m = memref.assume_alignment %a, 64 : $a
  %v = vector.load %m[%c0] {alignment = 64} : $a, vector<32xi64>
  %s = vector.reduction <add>, %v : vector<32xi64> into i64
  %r = arith.index_cast %s : i64 to index"""
        check_all([Snippet(body, [X], int(X[:32].sum()), buffers=True)])


if __name__ == "__main__":
    unittest.main()
