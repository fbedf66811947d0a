# RUN: %python %s
"""Caches that are updated in place, and read where they lie."""

import itertools
import unittest

import numpy as np
from helpers import assert_close, attention, normal

import braid

random = np.random.default_rng(0)


class Assignments(unittest.TestCase):
    def test_as_in_numpy(self):
        rows, columns = np.array([4, -5, 2]), np.array([1, 0, 5], np.int32)
        cases = [
            (lambda i, j: 2, (6, 7)),
            (lambda i, j: (slice(1, 4), -1), (7,)),
            (lambda i, j: (..., slice(5, 99)), ()),
            (lambda i, j: i, (3, 6, 7)),
            (lambda i, j: (i, j), (3, 7)),
            (lambda i, j: (slice(None), j, slice(2, 4)), (5, 3, 1)),
            (lambda i, j: (i, slice(None), j), (3, 6)),
            (lambda i, j: (1, slice(None), j), (3, 6)),
            (lambda i, j: (i[:, None], j), (3, 3, 7)),
        ]
        for number, (index, shape) in enumerate(cases):

            def update(x, i, j, value, index=index):
                before = x.sum(0)
                x[index(i, j)] = value
                return before, x.sum(0)

            with self.subTest(number):
                x, value = normal(5, 6, 7), normal(*shape) if shape else 2.5
                wanted = x.copy()
                expected = update(wanted, rows, columns, value)
                assert_close(braid.jit(update)(x, rows, columns, value), expected)
                np.testing.assert_array_equal(x, wanted)

    def test_bytes_strides_and_no_result(self):
        @braid.jit(dynamic={"x": [0], "at": [0]})
        def bump(x, at):
            x[at] += 200
            x[0] = x[1] >> 1

        x = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
        wanted, at = x.copy(), np.array([1, 3])
        bump.__wrapped__(wanted[:, ::2], at)
        self.assertIsNone(bump(x[:, ::2], at))
        np.testing.assert_array_equal(x, wanted)

    def test_refusals(self):
        x = normal(4, 3)

        def put(x, at):
            x[at] = 0

        self.assertRaisesRegex(ValueError, "out of range", braid.jit(put), x, np.array([0, 4]))
        self.assertTrue(x.all())
        self.assertRaisesRegex(TypeError, "only an argument", braid.jit(put).bind(x=x), at=1)
        for part in lambda x: x[:], lambda x: x + 1, lambda x: x.astype("float32"):
            function = braid.jit(lambda x, part=part: put(part(x), 0))
            self.assertRaisesRegex(TypeError, "only an argument", function, x)
        x.flags.writeable = False
        self.assertRaisesRegex(ValueError, "read-only", braid.jit(put), x, 0)


TIED = """
!cache = tensor<?x4xf32>
func.func @f(%a: !cache {braid.tied = 0}, %b: !cache {braid.tied = 1}, %row: tensor<4xf32>, %at: index)
    -> (!cache, !cache, !cache) {
  %new = tensor.insert_slice %row into %a[%at, 0] [1, 4] [1, 1] : tensor<4xf32> into !cache
  return RESULTS : !cache, !cache, !cache
}"""


class Ties(unittest.TestCase):
    def test_only_an_input_that_is_also_out_changes(self):
        for names in ("new", "b", "b"), ("b", "new", "a"), ("new", "a", "new"):
            kernel = braid.compile(TIED.replace("RESULTS", ", ".join(f"%{x}" for x in names)))
            a, b, row = normal(5, 4), normal(5, 4), normal(4)
            values = {"a": a.copy(), "b": b.copy(), "new": np.concatenate([a[:2], [row], a[3:]])}
            expected = [values[x] for x in names]
            np.testing.assert_array_equal(kernel(a, b, row, 2), expected)
            np.testing.assert_array_equal([a, b], [values["a"], values["b"]])
            np.testing.assert_array_equal(kernel(a, b, row, 2, out=(a, b, normal(5, 4))), expected)

    def test_bad_attributes(self):
        source = TIED.replace("RESULTS", "%a, %a, %a")
        for attribute in "tied = 0", "tied = 3", "tied", "strided = array<i64: 0>", "strided = 1":
            with self.assertRaisesRegex(braid.CompileError, r"<source>:3:\d+: error: 'braid\."):
                braid.compile(source.replace("tied = 1", attribute))


class Strides(unittest.TestCase):
    def test_any_layout_is_right(self):
        source = """!t = tensor<?x3x?x?xf32>
          func.func @f(%x: !t {braid.strided = array<i64: 1, 2, 3>}) -> !t {
            %y = arith.addf %x, %x : !t
            return %y : !t
          }"""
        kernel, whole = braid.compile(source), normal(4, 6, 5, 9)
        parts = [
            slice(None),
            slice(1, 2),
            slice(1, 4),
            slice(None, None, 2),
            slice(None, None, -1),
            slice(0),
        ]
        for a, b, c, d in itertools.product(parts, [slice(2, 5), slice(0, 6, 2)], parts, parts):
            x = whole[a, b, c, d]
            np.testing.assert_array_equal(kernel(x), x + x)
        x = np.broadcast_to(whole[:1, :3], (2, 3, 5, 9))
        np.testing.assert_array_equal(kernel(x), x + x)

    def test_the_start_of_a_cache(self):
        attend = braid.jit(lambda q, k, v: braid.attention(q, k, v), dynamic={"k": [2], "v": [2]})
        for batch, heads, rows in (1, 3, 1), (2, 6, 1), (2, 3, 1), (1, 6, 5):
            q, (keys, values) = normal(batch, heads, rows, 24), normal(2, batch, 3, 99, 24)
            for length in 99, 1, 17, 98:
                k, v = keys[:, :, :length], values[:, :, :length]
                assert_close(attend(q, k, v), attention(q, k, v))
            self.assertIn("braid.strided", attend.mlir(q, k, v))
            stages = [chain.stages for chain in attend.compile(q, k, v).plan.chains]
            self.assertNotIn("pointwise", stages, (batch, heads, rows))


def paginate(lengths, rows):
    """A table whose unused entries are no pages, and pages whose unused rows are NaN."""
    counts = -(-lengths // rows)
    order = iter(random.permutation(counts.sum() + 2))
    table = np.full((len(lengths), counts.max(initial=0) + 1), -77, np.int32)
    pages = np.full((counts.sum() + 2, 2, rows, 2, 24), np.nan, np.float32)
    caches = [normal(2, n, 2, 24) for n in lengths]
    for own, cache in zip(table, caches, strict=True):
        for number, start in enumerate(range(0, cache.shape[1], rows)):
            own[number], part = next(order), cache[:, start : start + rows]
            pages[own[number], :, : part.shape[1]] = part
    return pages, table, caches


class Pages(unittest.TestCase):
    def test_attention(self):
        lengths, offsets = np.array([0, 1, 16, 37, 700, 5]), np.array([0, 2, 3, 3, 12, 31, 36])
        q = normal(36, 6, 24)
        for rows, is_flat in (16, False), (1, True), (7, False):
            pages, table, caches = paginate(lengths, rows)
            starts = np.arange(len(table)) * table.shape[1] if is_flat else None
            table = table.reshape(-1) if is_flat else table
            past = [braid.Paged(pages[:, i], table, lengths, starts) for i in (0, 1)]
            actual = braid.attention(braid.Ragged(q, offsets), *past, causal=True).values
            for (k, v), own in zip(caches, map(slice, offsets[:-1], offsets[1:]), strict=True):
                expected = attention(*(x.swapaxes(0, 1) for x in (q[own], k, v)), causal=True)
                assert_close(actual[own], expected.swapaxes(0, 1))

    def test_decoding_stores_no_rows(self):
        @braid.jit
        def decode(q, k, v):
            return braid.attention(q[braid.segment()][:, None], k.swapaxes(0, 1), v.swapaxes(0, 1))

        for lengths in np.array([3000]), np.array([0, 9, 513, 0]), np.array([], np.int64):
            (pages, table, caches), q = paginate(lengths, 16), normal(len(lengths), 4, 24)
            past = [braid.Paged(pages[:, i].copy(), table, lengths) for i in (0, 1)]
            for own, (k, v), actual in zip(q, caches, decode(q, *past), strict=True):
                assert_close(actual, attention(own[:, None], k.swapaxes(0, 1), v.swapaxes(0, 1)))
            self.assertEqual(len(decode.compile(q, *past).plan.chains), 1)

    def test_bad_tables(self):
        total = braid.jit(lambda x: x.sum(0))
        pages, table = normal(3, 4, 5), np.array([[0, 2], [1, 3]])
        assert_close(
            total(braid.Paged(pages, table, np.array([5, 0]))),
            [pages[0].sum(0) + pages[2, 0], [0] * 5],
        )
        for problem, layout in {
            "page 1 of segment 1 is 3, but there are 3 pages": (table, [8, 5]),
            "page 0 of segment 0 is -1": (table - 1, [1, 0]),
            "length 0 is 9, more than 2 pages of 4 rows": (table, [9, 0]),
            "length 1 is -1": (table, [1, -1]),
            "lists 2 segments, but there are 1 lengths": (table, [1]),
            "length 1 is 5, more than 1 pages": (table[0], [0, 5], [0, 1]),
            "start 0 is -1": (table[0], [1], [-1]),
            "table of 1 dimensions, expected 2": (table[0], [1]),
        }.items():
            with self.assertRaisesRegex(ValueError, problem):
                total(braid.Paged(pages, *map(np.array, layout)))


if __name__ == "__main__":
    unittest.main()
