# RUN: %python %s
"""Each op of linalg and tensor runs and matches NumPy, with static sizes and dynamic ones.

The ops are listed from MLIR's own headers, so one that a release adds fails here until it has a
sample.
"""

import dataclasses
import math
import re
import unittest
from pathlib import Path

import numpy as np

from braid_testing.kernel import run_tool
from braid_testing.snippets import Snippet, check_all

RANDOM = np.random.default_rng(0)
SIZES = {
    "n": 2,
    "g": 2,
    "c": 3,
    "f": 5,
    "m": 2,
    "b": 2,
    "i": 5,
    "j": 7,
    "k": 9,
    "x": 2,
    "y": 3,
    "z": 4,
}


def floats(*shape):
    return RANDOM.uniform(0.5, 2.5, shape).astype(np.float32)


def integers(*shape, dtype=np.int32):
    return RANDOM.integers(-100, 100, shape).astype(dtype)


def list_ops(*headers):
    folder = Path(run_tool("llvm-config", "--includedir").strip(), "mlir/Dialect")
    text = "".join((folder / f"{header}.h.inc").read_text() for header in headers)
    return set(re.findall(r'return ::llvm::StringLiteral\("(\w+\.\w+)"\)', text))


LINALG = list_ops(*(f"Linalg/IR/Linalg{kind}Ops" for kind in ("", "Structured", "Relayout")))
TENSOR = list_ops("Tensor/IR/TensorOps")


def named(op, inputs, init, expected, attributes="", scalars=0, result="-> $r"):
    """`scalars` zero points of 3 and -2 follow the inputs."""
    names = "abcd"[: len(inputs)]
    values = [f"%{x}" for x in names] + ["%z0", "%z1"][:scalars]
    types = [f"${x}" for x in names] + ["i32"] * scalars
    out = "abcd"[len(inputs)]
    body = f"""%z0 = arith.constant 3 : i32
  %z1 = arith.constant -2 : i32
  %r = linalg.{op} {attributes} ins({", ".join(values)} : {", ".join(types)})
      outs(%{out} : ${out}) {result}"""
    return Snippet(body, [*inputs, init], np.asarray(expected).astype(init.dtype))


def elementwise():
    x, y, out = floats(3, 19), floats(3, 19), floats(3, 19)
    unary = {
        "abs": abs,
        "ceil": np.ceil,
        "copy": np.copy,
        "erf": np.vectorize(math.erf),
        "exp": np.exp,
    }
    unary |= {"floor": np.floor, "log": np.log, "negf": np.negative, "reciprocal": np.reciprocal}
    unary |= {"round": np.round, "rsqrt": lambda a: a**-0.5, "sqrt": np.sqrt, "square": np.square}
    for op, function in (unary | {"tanh": np.tanh}).items():
        yield named(op, [x], out, function(x))
    binary = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "powf": np.power,
    }
    for op, function in (binary | {"max": np.maximum, "min": np.minimum}).items():
        yield named(op, [x, y], out, function(x, y))
    i, j = integers(3, 19), abs(integers(3, 19)) + 1
    yield named("div", [i, j], i, np.trunc(i / j))
    yield named("div_unsigned", [i, j], i, i.view(np.uint32) // j.view(np.uint32))
    yield named("select", [x > y, x, y], out, np.maximum(x, y))
    yield named("elementwise", [x, y], out, x - y, "kind=#linalg.elementwise_kind<sub>")
    yield named("map", [x, y], out, x * y, "{ arith.mulf }", result="")
    yield named("transpose", [x], floats(19, 3), x.T, result="permutation = [1, 0]")
    yield named("broadcast", [x[0]], out, x[[0] * 3], result="dimensions = [0]")
    total = out[0] + x.sum(0)
    yield named("reduce", [x], out[0], total, "{ arith.addf }", result="dimensions = [0]")
    yield named("softmax", [x], out, np.exp(x) / np.exp(x).sum(1)[:, None], "dimension(1)")
    yield Snippet(
        "%v = arith.constant 2.0 : f32\n  %r = linalg.fill ins(%v : f32) outs(%a : $a) -> $r",
        [x],
        np.full_like(x, 2),
    )
    yield Snippet(
        """%r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} outs(%a : $a) {
  ^bb0(%old: i32):
    %j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i32
    %sum = arith.addi %old, %n : i32
    linalg.yield %sum : i32
  } -> $r""",
        [i],
        (i + np.arange(19)).astype(np.int32),
    )
    # The generator is C's, stepped once for each index.
    rows, columns = np.indices(x.shape, np.int32)
    step = lambda a: a * np.int32(1103515245) + np.int32(12345)  # noqa: E731
    drawn = (step(columns + step(rows + np.int32(7))) + 2.0**31) * 2.3283064e-10 * 4 - 1
    yield Snippet(
        """%low = arith.constant -1.0 : f64
  %high = arith.constant 3.0 : f64
  %seed = arith.constant 7 : i32
  %r = linalg.fill_rng_2d ins(%low, %high, %seed : f64, f64, i32) outs(%a : $a) -> $r""",
        [x],
        drawn.astype(np.float32),
    )


def products():
    equations = {"matmul": "ik,kj->ij", "batch_matmul": "bik,bkj->bij", "matvec": "ik,k->i"}
    equations |= {"vecmat": "k,kj->j", "batch_matvec": "bik,bk->bi", "batch_vecmat": "bk,bkj->bj"}
    equations |= {"dot": "k,k->", "batch_reduce_matmul": "bik,bkj->ij", "contract": "ik,jk->ji"}
    equations |= {"mmt4d": "ikxz,jkyz->ijxy", "batch_mmt4d": "bikxz,bjkyz->bijxy"}
    equations |= {f"quantized_{op}": equations[op] for op in ("matmul", "batch_matmul")}
    for op, equation in equations.items():
        operands = re.split(",|->", equation)
        shapes = [[SIZES[loop] for loop in loops] for loops in operands]
        if op.startswith("quantized"):
            a, b = (integers(*shape, dtype=np.int8) for shape in shapes[:2])
            out = integers(*shapes[2])
            product = np.einsum(equation, a.astype(int) - 3, b.astype(int) + 2)
            yield named(op, [a, b], out, out + product, scalars=2)
            continue
        a, b, out = (floats(*shape) for shape in shapes)
        maps = ", ".join(f"affine_map<(i, j, k) -> ({', '.join(x)})>" for x in operands)
        attributes = f"indexing_maps = [{maps}]" if op == "contract" else ""
        yield named(op, [a, b], out, out + np.einsum(equation, a, b), attributes)


def windows():
    """Convolutions and pooling, whose names spell out their layouts."""
    for op in sorted(x.removeprefix("linalg.") for x in LINALG if re.search("conv|pooling", x)):
        words = op.removeprefix("depthwise_").split("_")
        pools, is_plain = words[0] == "pooling", len(words) == 2
        image = "dhw"[-int(words[1][0]) :] if is_plain else words[1 if pools else 2]
        space = [axis for axis in image if axis in "dhw"]
        filters = "".join(space) if pools or is_plain else words[3]
        out = image.replace("c", "f") if "f" in filters else image + "m" * ("m" in filters)
        stride, dilation = (1, 1) if is_plain else (2, 3)
        outputs, taps = {"d": 2, "h": 3, "w": 5}, {"d": 2, "h": 2, "w": 3}
        spans = {axis: (taps[axis] - 1) * dilation + 1 for axis in space}
        sizes = {axis: (outputs[axis] - 1) * stride + spans[axis] for axis in space}
        is_integer = words[-1] in ("q", "unsigned")
        make = integers if is_integer else floats
        x, w, init = (
            make(*((SIZES | own)[axis] for axis in layout))
            for layout, own in ((image, sizes), (filters, taps), (out, outputs))
        )
        view = np.lib.stride_tricks.sliding_window_view(
            x, list(spans.values()), [image.index(axis) for axis in space]
        )
        steps = [stride if axis in space else 1 for axis in image] + [dilation] * len(space)
        view = view[tuple(slice(None, None, step) for step in steps)]
        if pools:
            kind = np.uint32 if is_integer else np.float32
            combine = {"max": np.maximum, "min": np.minimum, "sum": np.add}[words[2]]
            pooled = combine.reduce(view.astype(kind), tuple(range(-len(space), 0)))
            expected = combine(init.astype(kind), pooled)
        else:
            inside = str.maketrans("dhw", "DHW")
            equation = f"{image}{''.join(space).upper()},{filters.translate(inside)}->{out}"
            expected = init + np.einsum(equation, view - 3 * is_integer, w + 2 * is_integer)
        type_ = f"tensor<{len(space)}xi64>"
        attributes = f"{{strides = dense<2> : {type_}, dilations = dense<3> : {type_}}}"
        scalars = 2 * (words[-1] == "q")
        yield named(op, [x, w], init, expected, "" if is_plain else attributes, scalars)


def tilings():
    x = floats(7, 6)
    padded = np.pad(x, [(0, 1), (0, 0)], constant_values=1.5)
    tiled = padded.reshape(2, 4, 2, 3).transpose(2, 0, 3, 1)
    layout = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles ="
    for tiles, type_ in ("[3, 4]", "$b"), ("[%c, 4]", "tensor<2x2x?x4xf32>"):
        cast = f"%t = tensor.cast %b : $b to {type_}"
        yield Snippet(
            f"""{cast}
  %p = arith.constant 1.5 : f32
  %packed = linalg.pack %a padding_value(%p : f32) {layout} {tiles} into %t : $a -> {type_}
  %r = tensor.cast %packed : {type_} to $r""".replace("$b", "tensor<2x2x3x4xf32>"),
            [x, tiled * 0, 3],
            tiled,
        )
        yield Snippet(
            f"{cast}\n  %r = linalg.unpack %t {layout} {tiles} into %a : {type_} -> $a",
            [x * 0, tiled, 3],
            x,
        )


def winograd(dynamic):
    """The three transforms around a product are a convolution."""
    for tile, taps in (2, 3), (4, 3), (2, 5):
        side, size = tile + taps - 1, 2 * tile + taps - 1
        x, w = floats(2, size, size, 3) - 1.5, floats(5, taps, taps, 3) - 1.5
        init = floats(2, 2 * tile, 2 * tile, 5) * 10
        view = np.lib.stride_tricks.sliding_window_view(x, (taps, taps), (1, 2))
        n, fmr = "?" if dynamic else 2, f"fmr(F_{tile}_{taps})"
        image, result = (
            f"tensor<{n}x{size}x{size}x3xf32>",
            f"tensor<{n}x{2 * tile}x{2 * tile}x5xf32>",
        )
        filters = f"tensor<{side}x{side}x3x{'?' if dynamic else 5}xf32>"
        weights = f"tensor<{'?' if dynamic else 5}x{taps}x{taps}x3xf32>"
        inputs, outputs = (f"tensor<{side}x{side}x2x2x{n}x{c}xf32>" for c in (3, 5))
        batch = "%c2" if dynamic else ""
        maps = ", ".join(
            f"affine_map<(a, b, h, w, n, f, c) -> (a, b, {x})>"
            for x in ("h, w, n, c", "c, f", "h, w, n, f")
        )
        body = f"""%x = tensor.cast %a : $a to {image}
  %init = tensor.cast %c : $c to {result}
  %f = tensor.cast %b : $b to {weights}
  %e0 = tensor.empty({"%c5" * dynamic}) : {filters}
  %w = linalg.winograd_filter_transform {fmr} ins(%f : {weights})
      outs(%e0 : {filters}) -> {filters}
  %e1 = tensor.empty({batch}) : {inputs}
  %v = linalg.winograd_input_transform {fmr} ins(%x : {image}) outs(%e1 : {inputs}) -> {inputs}
  %zero = arith.constant 0.0 : f32
  %zeros = tensor.splat %zero{f"[{batch}]" * dynamic} : {outputs}
  %m = linalg.contract indexing_maps = [{maps}]
      ins(%v, %w : {inputs}, {filters}) outs(%zeros : {outputs}) -> {outputs}
  %y = linalg.winograd_output_transform {fmr} ins(%m : {outputs}) outs(%init : {result}) -> {result}
  %r = tensor.cast %y : {result} to $r"""
        expected = init + np.einsum("nhwcrs,frsc->nhwf", view, w)
        yield Snippet(body, [x, w, init], expected)


def tensors():
    x, y, i = floats(4, 6), floats(2, 3), RANDOM.integers(0, 99, (4, 6))
    yield Snippet("%r = tensor.bitcast %a : $a to $r", [x], x.view(np.int32))
    yield Snippet(
        "%t = tensor.cast %a : $a to tensor<*xf32>\n  %r = tensor.rank %t : tensor<*xf32>", [x], 2
    )
    yield Snippet("%r = tensor.collapse_shape %a [[0, 1]] : $a into $r", [x], x.ravel())
    yield Snippet("%r = tensor.concat dim(1) %a, %a : ($a, $a) -> $r", [x], np.hstack([x, x]))
    yield Snippet("%r = tensor.dim %a, %b : $a", [x, 1], 6)
    yield Snippet(
        """%flat = tensor.cast %a : $a to tensor<?xf32>
  %t = tensor.expand_shape %flat [[0, 1]] output_shape [%b, %c] : tensor<?xf32> into tensor<?x?xf32>
  %r = tensor.cast %t : tensor<?x?xf32> to $r""",
        [x.ravel(), 4, 6],
        x,
    )
    yield Snippet(
        """%shape = tensor.from_elements %c3, %b : tensor<2xindex>
  %r = tensor.reshape %a(%shape) : ($a, tensor<2xindex>) -> $r""",
        [x, 8],
        x.reshape(3, 8),
    )
    changed = i.copy()
    changed[1, 2] = i[2, 1]
    yield Snippet(
        """%v = tensor.extract %a[%c, %b] : $a
  %r = tensor.insert %v into %a[%b, %c] : $a""",
        [i, 1, 2],
        changed,
    )
    changed = x.copy()
    changed[1:3, 0:6:2] = x[3:1:-1, 1:4]
    yield Snippet(
        """%t = tensor.extract_slice %a[3, %b] [2, 3] [-1, 1] : $a to tensor<2x3xf32>
  %r = tensor.insert_slice %t into %a[%b, 0] [2, 3] [1, 2] : tensor<2x3xf32> into $a""",
        [x, 1],
        changed,
    )
    yield Snippet(
        """%r = scf.forall (%i) in (4) shared_outs(%out = %a) -> $a {
    %j = arith.subi %c3, %i : index
    %row = tensor.extract_slice %a[%j, 0] [1, 6] [1, 1] : $a to tensor<6xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %out[%i, 0] [1, 6] [1, 1] : tensor<6xf32> into $a
    }
  }""",
        [x],
        x[::-1],
    )
    yield Snippet(
        """%t = tensor.generate %b {
  ^bb0(%i: index, %j: index):
    %v = tensor.extract %a[%j, %i] : $a
    tensor.yield %v : f32
  } : tensor<?x4xf32>
  %r = tensor.cast %t : tensor<?x4xf32> to $r""",
        [x, 5],
        x.T[:5],
    )
    pad = """%r = tensor.pad %a low[{}] high[{}] {{
  ^bb0(%i: index, %j: index):
    {}
    tensor.yield %v : f32
  }} : $a to $r""".format
    one = "%v = arith.constant 1.0 : f32"
    padded = np.pad(y, [(1, 0), (2, 1)], constant_values=1)
    yield Snippet(pad("1, %b", "0, 1", one), [y, 2], padded)
    yield Snippet(pad("1, -1", "-1, 1", one), [y], padded[:-1, 3:])
    mirror = "%k = arith.subi %c2, %j : index\n    %v = tensor.extract %a[%i, %k] : $a"
    yield Snippet(pad("0, 2", "0, 0", mirror), [y], np.pad(y, [(0, 0), (2, 0)], "reflect"))


def gathers():
    x, at = floats(4, 5, 6), np.array([[[3, 0], [1, 5], [0, 2]]], np.int32)
    taken = x[at[..., 0], :, at[..., 1]]
    changed = x.copy()
    changed[at[..., 0], :, at[..., 1]] = -taken
    for slices in taken, taken[:, :, None, :, None]:
        static = "tensor<" + "".join(f"{size}x" for size in slices.shape)
        for whole, part in ("tensor<4x5x6x", static), ("tensor<?x?x?x", static.replace("5", "?")):
            whole, part = whole + "f32>", part + "f32>"
            yield Snippet(
                f"""%x = tensor.cast %a : $a to {whole}
  %t = tensor.gather %x[%b] gather_dims([0, 2]) : ({whole}, $b) -> {part}
  %r = tensor.cast %t : {part} to $r""",
                [x, at],
                slices,
            ).gives("out of range", b=at + 1)
            yield Snippet(
                f"""%x = tensor.cast %a : $a to {whole}
  %s = tensor.cast %c : $c to {part}
  %t = tensor.scatter %s into %x[%b] scatter_dims([0, 2]) unique : ({part}, {whole}, $b) -> {whole}
  %r = tensor.cast %t : {whole} to $r""",
                [x, at, -slices],
                changed,
            ).gives("out of range", b=at - 1)


class EveryOp(unittest.TestCase):
    def test_every_op(self):
        samples = [*elementwise(), *products(), *windows(), *tensors()]
        samples += [dataclasses.replace(x, dynamic=True) for x in samples]
        samples += [*tilings(), *winograd(False), *winograd(True), *gathers()]
        used = set(re.findall(r"\w+\.\w+", "\n".join(x.body for x in samples)))
        self.assertGreater(len(LINALG), 90)
        self.assertGreater(len(TENSOR), 15)
        self.assertEqual((LINALG | TENSOR) - used, set())
        check_all(samples)


if __name__ == "__main__":
    unittest.main()
