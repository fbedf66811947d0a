# RUN: %python %s
# RUN: %on_sm_80 %python %s Bytes.test_zero_points_and_a_start Weights
"""Products of bytes, which are exact, and weights that the kernel decodes."""

import itertools
import unittest

import numpy as np

from braid_testing.harness import EMULATED, TARGETS, check_call
from braid_testing.kernel import Kernel
from braid_testing.quantized import byte_product, explain, extremes, function, tensor

random = np.random.default_rng(0)


class Case(unittest.TestCase):
    def check(self, source, cases, element="i32", tolerance=0, steps="gemm"):
        """`cases` has the inputs and the result of each call."""
        for target in TARGETS:
            kernel = Kernel(source, target)
            if not kernel.on_gpu and target == TARGETS[0]:
                self.assertIn(steps, explain(source))
            for inputs, expected in cases:
                check_call(kernel, inputs, [expected], [element], tolerance)


class Bytes(Case):
    def test_extremes_in_each_pair_of_signs(self):
        sizes = [(1, 37, 259), (13, 70, 5), (33, 17, 64), (6, 1, 1027)]
        for signs, (m, n, k) in zip(itertools.product("su", repeat=2), sizes, strict=True):
            with self.subTest(signs=signs):
                self.check(byte_product(m, n, k, signs), extremes(random, m, n, k, signs))

    def test_dynamic_sizes(self):
        sizes = [(1, 1, 1), (2, 3, 0), (0, 4, 4), (7, 33, 2), (19, 50, 131), (70, 9, 7)]
        cases = [case for size in sizes for case in extremes(random, *size, "us")[-2:]]
        self.check(byte_product(None, None, None, "us"), cases)

    def test_sums_wrap_around(self):
        m, n, k = 2, 3, 40_001
        self.check(byte_product(m, n, k, "uu"), extremes(random, m, n, k, "uu"))

    def test_zero_points_and_a_start(self):
        a, b, c = tensor("i8", 2, 9, 35), tensor("i8", 2, 35, 21), tensor("i32", 2, 9, 21)
        body = f"""linalg.quantized_batch_matmul ins(%0, %1, %2, %3 : {a}, {b}, i32, i32)
            outs(%4 : {c}) -> {c}"""
        cases = []
        for zeros in (0, 0), (-128, 127), (1000, -70000):
            x, w = (random.integers(-128, 128, s, np.int8) for s in ((2, 9, 35), (2, 35, 21)))
            start = random.integers(-99, 99, (2, 9, 21), np.int32)
            total = start + (x.astype(int) - zeros[0]) @ (w.astype(int) - zeros[1])
            cases.append(
                ([x, w, *(np.array(z, np.int32) for z in zeros), start], total.astype(np.int32))
            )
        self.check(function([a, b, "i32", "i32", c], c, body), cases)

    def test_convolutions(self):
        x, w = (random.integers(-128, 128, s, np.int8) for s in ((2, 9, 11, 6), (3, 3, 6, 19)))

        def convolve(image, zero, step):
            windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))
            return np.einsum("nhwcrs,rscf->nhwf", windows[:, ::step, ::step], w.astype(int) - zero)

        a, b, c = tensor("i8", *x.shape), tensor("i8", *w.shape), tensor("i32", 2, 4, 5, 19)
        body = f"""%zeros = arith.constant dense<0> : {c}
            linalg.conv_2d_nhwc_hwcf_q {{strides = dense<2> : tensor<2xi64>}}
            ins(%0, %1, %2, %3 : {a}, {b}, i32, i32) outs(%zeros : {c}) -> {c}"""
        inputs = [x, w, np.array(-7, np.int32), np.array(3, np.int32)]
        self.check(
            function([a, b, "i32", "i32"], c, body), [(inputs, convolve(x.astype(int) + 7, 3, 2))]
        )

        b, c, bias = tensor("i8", 19, 3, 3, 6), tensor("i32", 2, 9, 11, 19), tensor("i32", 19)
        body = f"""%low = "tosa.const"() {{values = dense<-128> : tensor<1xi8>}} : () -> tensor<1xi8>
            %none = "tosa.const"() {{values = dense<0> : tensor<1xi8>}} : () -> tensor<1xi8>
            tosa.conv2d %0, %1, %2, %low, %none {{acc_type = i32, dilation = array<i64: 1, 1>,
            pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}}
            : ({a}, {b}, {bias}, tensor<1xi8>, tensor<1xi8>) -> {c}"""
        padded, shifts = (
            np.pad(x.astype(int) + 128, [[0], [1], [1], [0]]),
            np.arange(19, dtype=np.int32),
        )
        inputs = [x, w.transpose(3, 0, 1, 2).copy(), shifts]
        self.check(function([a, b, bias], c, body), [(inputs, convolve(padded, 0, 1) + shifts)])

    def test_tosa_matmul(self):
        a, b, c, zero = (
            tensor("i8", 1, 5, 30),
            tensor("i8", 1, 30, 18),
            tensor("i32", 1, 5, 18),
            "tensor<1xi8>",
        )
        body = f"""%a = "tosa.const"() {{values = dense<127> : {zero}}} : () -> {zero}
            %b = "tosa.const"() {{values = dense<-128> : {zero}}} : () -> {zero}
            tosa.matmul %0, %1, %a, %b : ({a}, {b}, {zero}, {zero}) -> {c}"""
        x, w = np.full((1, 5, 30), -128, np.int8), random.integers(-128, 128, (1, 30, 18), np.int8)
        self.check(
            function([a, b], c, body), [([x, w], (x.astype(int) - 127) @ (w.astype(int) + 128))]
        )


def decoded_product(m, codes, element, decoding, group, is_constant):
    """x @ w.T, where `decoding` makes %real of %code, and each `group` steps share a scale."""
    n, k = codes.shape
    x, w, y = tensor("f32", m, k), tensor("f32", n, k), tensor("f32", m, n)
    stored, scales = tensor(element, n, k), tensor("f32", n, -(-k // group))
    values = codes.tolist() if "i4" in element else f'"0x{codes.tobytes().hex()}"'
    constant = f"%2 = arith.constant dense<{values}> : {stored}" * is_constant
    body = f"""{constant}
        %empty = tensor.empty() : {w}
        %w = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
            affine_map<(n, k) -> (n, k)>, affine_map<(n, k) -> (n, k floordiv {group})>,
            affine_map<(n, k) -> (n, k)>]}} ins(%2, %1 : {stored}, {scales}) outs(%empty : {w}) {{
        ^bb0(%code: {element}, %scale: f32, %old: f32):
          {decoding}
          %weight = arith.mulf %real, %scale : f32
          linalg.yield %weight : f32
        }} -> {w}
        %zeros = arith.constant dense<0.0> : {y}
        linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
            affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
            ins(%0, %w : {x}, {w}) outs(%zeros : {y}) -> {y}"""
    return function([x, scales, stored][: 3 - is_constant], y, body)


def unsigned(bits):
    return f"""%plain = builtin.unrealized_conversion_cast %code : ui{bits} to i{bits}
        %real = arith.uitofp %plain : i{bits} to f32"""


def e4m3(byte):
    exponent, fraction = byte >> 3 & 15, (byte & 7) / 8
    magnitude = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)
    return np.where(byte < 0, -magnitude, magnitude)


# The decoding, the codes that it is tried on, and the same in NumPy.
FORMATS = {
    "i8": ("%real = arith.sitofp %code : i8 to f32", range(-128, 128), np.positive),
    "ui8": (unsigned(8), range(256), np.positive),
    "i4": ("%real = arith.sitofp %code : i4 to f32", range(-8, 8), np.positive),
    "ui4": (unsigned(4), range(16), np.positive),
    "f8E4M3FN": (
        "%real = arith.extf %code : f8E4M3FN to f32",
        [*range(-128, -1), *range(127)],
        e4m3,
    ),
}


class Weights(Case):
    def test_formats(self):
        sizes = itertools.cycle(
            [(1, 70, 96, 32), (3, 33, 75, 16), (41, 19, 50, 50), (2, 5, 130, 7)]
        )
        cases = list(zip(itertools.product(FORMATS, (True, False)), sizes, strict=False))
        for (element, is_constant), (m, n, k, group) in cases[:: 3 if EMULATED else 1]:
            decoding, values, decode = FORMATS[element]
            codes = random.choice(values, (n, k))
            x, scales = (
                random.standard_normal(s, np.float32) for s in ((m, k), (n, -(-k // group)))
            )
            expected = x @ (decode(codes) * scales.repeat(group, 1)[:, :k]).T
            stored = codes if is_constant and "i4" in element else codes.astype(np.int8)
            source = decoded_product(m, stored, element, decoding, group, is_constant)
            inputs = [x, scales, stored][: 3 - is_constant]
            with self.subTest(element=element, is_constant=is_constant):
                self.check(source, [(inputs, expected)], "f32", 3e-5, "chain of pointwise, product")


if __name__ == "__main__":
    unittest.main()
