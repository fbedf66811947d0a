# RUN: %python %s
"""braid-run reads every .npy that NumPy writes, and NumPy reads what braid-run writes."""

import io
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing.elements import Array
from braid_testing.kernel import BraidError, run_tool

ELEMENTS = {
    "f16": "f2", "f32": "f4", "f64": "f8", "i1": "?", "i8": "i1", "i16": "i2", "i32": "i4",
    "i64": "i8", "index": "i8", "ui8": "u1", "ui16": "u2", "ui32": "u4", "ui64": "u8",
}  # fmt: skip


def save(array: Array, version: tuple[int, int] | None = None) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def identity(types: Sequence[str], files: Sequence[bytes]) -> list[Array]:
    """Passes each file through a function that returns its arguments."""
    names = [f"%{i}" for i in range(len(types))]
    arguments = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    listed = ", ".join(types)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "f.mlir").write_text(
            f"func.func @f({arguments}) -> ({listed}) {{ return {', '.join(names)} : {listed} }}"
        )
        flags = []
        for i, contents in enumerate(files):
            (folder / f"in {i}.npy").write_bytes(contents)
            flags += [f"--input={folder}/in {i}.npy", f"--output={folder}/out{i}.npy"]
        run_tool("braid-run", folder / "f.mlir", *flags)
        return [np.load(folder / f"out{i}.npy") for i in range(len(files))]


class Reading(unittest.TestCase):
    def assert_kept(self, types: Sequence[str], arrays: Sequence[Array]) -> None:
        for result, array in zip(identity(types, [save(x) for x in arrays]), arrays, strict=True):
            native = array.astype(array.dtype.newbyteorder("="))
            np.testing.assert_array_equal(result, native, strict=True)

    def test_every_type_in_every_order(self) -> None:
        values = np.random.default_rng(0).integers(-(2**14), 2**14, (2, 3, 5)) * (np.arange(5) > 0)
        cases = [
            (f"tensor<2x?x5x{element}>", layout(values.astype(endian + code)))
            for element, code in ELEMENTS.items()
            for endian, layout in (("<", np.ascontiguousarray), (">", np.asfortranarray))
        ]
        self.assert_kept([type_ for type_, _ in cases], [array for _, array in cases])

    def test_scalars_and_empty_arrays(self) -> None:
        self.assert_kept(
            ["tensor<f32>", "f64", "tensor<?xi32>", "tensor<3x0x?xf32>"],
            [
                np.array(1.5, "f4"),
                np.array(-0.1, ">f8"),
                np.zeros(0, "i4"),
                np.zeros((3, 0, 2), "f4"),
            ],
        )

    def test_format_versions(self) -> None:
        x = np.arange(6, dtype="f4").reshape(2, 3)
        for result in identity(["tensor<2x3xf32>"] * 3, [save(x, (v, 0)) for v in (1, 2, 3)]):
            np.testing.assert_array_equal(result, x)

    def test_bf16_is_rounded_from_f32(self) -> None:
        # The first two are ties, which go to the even neighbour.
        x = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, np.nan, -np.inf, 3.4e38], ">f4")
        rounded = np.array([1, 1 + 2**-6, 1 + 2**-7, np.nan, -np.inf, np.inf], "f4")
        (result,) = identity(["tensor<6xbf16>"], [save(x)])
        np.testing.assert_array_equal(result, rounded, strict=True)


class Refusals(unittest.TestCase):
    def test_each_names_its_cause(self) -> None:
        good = save(np.zeros((2, 3), "f4"))
        archive = io.BytesIO()
        np.savez(archive, x=np.zeros((2, 3), "f4"))
        huge = good.replace(b"(2, 3), }" + b" " * 18, b"(2, 4611686018427387904), }")
        for contents, cause in [
            (b"", "the file is empty"),
            (good[:3], "cut short"),
            (good[:40], "cut short in its header"),
            (good[:-1], "cut short: it has 23 of 24 bytes"),
            (huge, "cut short"),
            (b"1,2,3\n4,5,6\n", "not a .npy file"),
            (archive.getvalue(), "is a zip archive"),
            (good[:6] + b"\x09" + good[7:], "unknown .npy version 9"),
            (good.replace(b"shape", b"shake"), "header is damaged"),
            (save(np.zeros((2, 3))), r"it holds float64, but 2x\?xf32 takes float32"),
            (save(np.zeros((2, 3), "f4,f4")), "not plain numbers"),
            (save(np.zeros((2, 3), object)), "not plain numbers"),
            (save(np.zeros((3, 2), "f4")), r"shape \(3, 2\), but the function takes 2x\?xf32"),
            (save(np.zeros(6, "f4")), r"shape \(6,\)"),
        ]:
            message = f"status 1:\nerror: input 0, '.*in 0.npy': .*{cause}"
            with self.subTest(cause), self.assertRaisesRegex(BraidError, message):
                identity(["tensor<2x?xf32>"], [contents])


if __name__ == "__main__":
    unittest.main()
