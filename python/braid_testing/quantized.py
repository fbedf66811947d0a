"""Sources and inputs for products of bytes."""

import itertools
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing.elements import Array
from braid_testing.kernel import DEFAULT_TARGET

_RANGES = {"s": (-128, 127), "u": (0, 255)}


def tensor(element: str, *shape: int | None) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape).replace('None', '?')}{element}>"


def function(arguments: Sequence[str], result: str, body: str) -> str:
    """The arguments are %0, %1 and so on. It returns the op that has no name."""
    lines = body.split("\n")
    last = next(i for i, line in enumerate(lines) if re.match(r" *(tosa|linalg)\.(?!yield)", line))
    lines[last] = f"%result = {lines[last]}"
    declared = ", ".join(f"%{i}: {type_}" for i, type_ in enumerate(arguments))
    return "\n".join(
        [f"func.func @main({declared}) -> {result} {{", *lines, f"return %result : {result}", "}"]
    )


def explain(source: str) -> str:
    """The plans that compiling `source` reports."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "source.mlir")).write_text(source)
        command = [
            "braid-compile",
            str(path),
            "--target",
            DEFAULT_TARGET,
            "--explain",
            "-o",
            f"{path}.o",
        ]
        done = subprocess.run(command, text=True, capture_output=True, check=False)
    return done.stdout + done.stderr


def byte_product(m: int | None, n: int | None, k: int | None, signs: Sequence[str]) -> str:
    """`signs` has "s" or "u" for each side. The sizes are all static or all None."""
    a, b, c = tensor("i8", m, k), tensor("i8", k, n), tensor("i32", m, n)
    body = f"""%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %m = tensor.dim %0, %c0 : {a}
        %n = tensor.dim %1, %c1 : {b}
        %zero = arith.constant 0 : i32
        %empty = tensor.empty({"%m, %n" * (m is None)}) : {c}
        %zeros = linalg.fill ins(%zero : i32) outs(%empty : {c}) -> {c}
        linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
            affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
            affine_map<(m, n, k) -> (m, n)>]}} ins(%0, %1 : {a}, {b}) outs(%zeros : {c}) {{
        ^bb0(%a: i8, %b: i8, %sum: i32):
          %x = arith.ext{signs[0]}i %a : i8 to i32
          %y = arith.ext{signs[1]}i %b : i8 to i32
          %term = arith.muli %x, %y : i32
          %next = arith.addi %sum, %term : i32
          linalg.yield %next : i32
        }} -> {c}"""
    return function([a, b], c, body)


def extremes(
    random: np.random.Generator, m: int, n: int, k: int, signs: Sequence[str]
) -> list[tuple[list[Array], Array]]:
    """Operands and their product: each end of the range by each, and then random ones."""
    shapes, ranges = ((m, k), (k, n)), [_RANGES[sign] for sign in signs]
    pairs = [list(map(np.full, shapes, ends)) for ends in itertools.product(*ranges)]
    pairs.append(
        [random.integers(low, high + 1, s) for (low, high), s in zip(ranges, shapes, strict=True)]
    )
    return [([a.astype(np.int8), b.astype(np.int8)], (a @ b).astype(np.int32)) for a, b in pairs]
