# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""CUDA arrays, of a library that offers DLPack's C exchange table as PyTorch does."""

import ctypes
import unittest
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_void_p, py_object

import numpy as np
from helpers import attention, normal, ragged_attention

import braid
from braid_testing import cuda

CUDA, CODES = 2, {"i": 0, "f": 2}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", ctypes.c_uint64),
    )


# Braid only hands an allocated tensor back, so here it is just a place in this list.
allocated = [None]


@CFUNCTYPE(c_int, POINTER(Tensor), POINTER(c_void_p), c_void_p, c_void_p)
def allocate(prototype, result, _context, _set_error):
    like = prototype[0]
    result[0] = len(allocated)
    allocated.append(Array(np.zeros(like.shape[: like.rank], f"f{like.bits // 8}")))
    return 0


@CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))
def to_object(place, result):
    ctypes.pythonapi.Py_IncRef(py_object(allocated[place]))
    result[0] = id(allocated[place])
    return 0


@CFUNCTYPE(c_int, py_object, POINTER(Tensor))
def describe(array, result):
    result[0] = array.tensor
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def get_stream(_type, _device, result):
    result[0] = Array.stream
    return 0


FUNCTIONS = allocate, None, to_object, describe, get_stream
TABLE = (c_void_p * 7)(1, None, *(ctypes.cast(x, c_void_p) for x in FUNCTIONS))
NAME = b"dlpack_exchange_api"
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Array:
    __dlpack_c_exchange_api__ = new_capsule(TABLE, NAME, None)
    stream = 0

    def __init__(self, host):
        self.copy, vector = cuda.DeviceArray(host), c_int64 * host.ndim
        layout = vector(*host.shape), vector(*(x // host.itemsize for x in host.strides))
        element = CODES[host.dtype.kind], 8 * host.itemsize, 1
        self.tensor = Tensor(self.copy.address, (CUDA, 0), host.ndim, *element, *layout)

    def __dlpack__(self, **_):
        raise NotImplementedError

    def numpy(self):
        cuda.call("cuCtxSynchronize")
        return self.copy.download()


class DeviceArrays(unittest.TestCase):
    def test_attention(self):
        operands = [normal(2, 3, 37, 16).astype(np.float16) for _ in range(3)]
        result = braid.attention(*map(Array, operands))
        np.testing.assert_allclose(result.numpy(), attention(*operands), atol=5e-3)

    def test_ragged_attention(self):
        x, offsets = normal(50, 2, 16), np.array([0, 7, 7, 50])
        batch = braid.Ragged(Array(x), Array(offsets))
        result = braid.attention(batch, batch, batch).values
        expected = ragged_attention(x, x, x, offsets)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)

    def test_norms_of_equal_elements(self):
        norm = braid.jit(lambda x: braid.layer_norm(x, eps=1e-12))
        self.assertFalse(norm(Array(np.full((3, 1500), 3.3, np.float32))).numpy().any())

    def test_rounded_weights(self):
        function = braid.jit(lambda q, v: braid.softmax(q @ v).astype(np.float16) @ v)
        result = function(Array(np.zeros((20, 3), np.float32)), Array(np.eye(3, dtype=np.float32)))
        np.testing.assert_array_equal(result.numpy(), np.float16(1 / 3))

    def test_attention_with_dynamic_groups(self):
        function = braid.jit(braid.attention, dynamic=dict.fromkeys("qkv", (0, 1)))
        operands = [normal(heads, 9, 16).astype(np.float16) for heads in (6, 2, 2)]
        result = function(*map(Array, operands))
        np.testing.assert_allclose(result.numpy(), attention(*operands), atol=5e-3)

    def test_work_goes_to_the_current_stream_or_the_given_one(self):
        a, b = normal(9, 20), normal(11, 20).T
        operands = Array(a), Array(b)
        kernel = braid.jit(lambda a, b: a @ b).compile(*operands)
        current, given = cuda.create_stream(), cuda.create_stream()
        Array.stream = current
        self.addCleanup(setattr, Array, "stream", 0)
        for stream, options in (current, {}), (given, {"stream": given}):
            out = Array(np.zeros((9, 11), np.float32))
            with cuda.capture(stream) as replay:
                kernel(*operands, out=out, **options)
            self.assertFalse(out.numpy().any())
            replay()
            np.testing.assert_allclose(out.numpy(), a @ b, atol=1e-4)

    def test_an_array_on_the_host_is_named(self):
        a = normal(4, 4)
        kernel = braid.jit(lambda a, b: a @ b).compile(Array(a), Array(a))
        with self.assertRaisesRegex(ValueError, "argument 'b' is on cpu"):
            kernel(Array(a), a)


if __name__ == "__main__":
    unittest.main()
