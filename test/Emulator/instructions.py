# RUN: %emulated PYTHONPATH=%S/Inputs:%braid_source/python %python %s
"""The emulator's results against NumPy and against values worked out from the PTX manual."""

import unittest

import numpy as np
from snippets import check_syntax, run

from braid_testing.elements import decode, encode

RANDOM = np.random.default_rng(0)
NAN, ONE, MINUS_ZERO = 0x7FFFFFFF, 0x3F800000, 0x80000000

# Each leaves its result in %r0.
VALUES = {
    "mul.hi.s32 %r0, -2, 0x40000000": 0xFFFFFFFF,
    "mul.wide.s16 %r0, -3, 300": 2**32 - 900,
    "mul.hi.u64 %d0, -1, 5; cvt.u32.u64 %r0, %d0": 4,
    "rem.s32 %r0, -7, 3": 0xFFFFFFFF,
    "add.cc.u64 %d0, -1, 2; addc.cc.u32 %r0, -1, 0; addc.u32 %r0, %r0, 4": 5,
    "sub.cc.u32 %r0, 1, 2; subc.cc.u32 %r0, 7, 1; subc.u32 %r0, %r0, 1": 4,
    "shr.s32 %r0, -8, 40": 0xFFFFFFFF,
    "shl.b32 %r0, 1, 32": 0,
    "bfe.s32 %r0, 0xA50, 8, 4": 0xFFFFFFFA,
    "bfi.b32 %r0, 0x1F, 0xAAAA, 4, 4": 0xAAFA,
    "prmt.b32 %r0, 0x33221100, 0x77665584, 0xC531": 0xFF553311,
    "shf.l.wrap.b32 %r0, 0x80000000, 1, 33": 3,
    "shf.r.clamp.b32 %r0, 7, 9, 33": 9,
    "clz.b64 %r0, 256": 55,
    "brev.b32 %r0, 6": 0x60000000,
    "mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1": 0xFFFFFF80,
    "cvt.rzi.s32.f32 %r0, 0f4F800000": 0x7FFFFFFF,
    "cvt.rni.s32.f32 %r0, 0f40200000": 2,
    "cvt.rzi.u32.f32 %r0, 0fBF800000": 0,
    "cvt.rz.f32.s32 %r0, 0x7FFFFFFF": 0x4EFFFFFF,
    "cvt.rn.f32.u64 %r0, 0x8000008000000001": 0x5F000001,
    "cvt.rna.tf32.f32 %r0, 0f3F801000": 0x3F802000,
    "cvt.rn.f16x2.f32 %r0, 0f3F800000, 0f47800000": 0x3C007C00,
    "cvt.rz.f16x2.f32 %r0, 0f3F803FFF, 0f47800000": 0x3C017BFF,
    "fma.rm.f32 %r0, 0f3F800000, 0f3F800000, 0fA0000000": 0x3F7FFFFF,
    "max.f32 %r0, 0f7FC00000, 0f3F800000": ONE,
    "max.NaN.f32 %r0, 0f7FC00000, 0f3F800000": NAN,
    "min.f32 %r0, 0f00000000, 0f80000000": MINUS_ZERO,
    "ex2.approx.ftz.f32 %r0, 0fC3020000": 0,
    "ex2.approx.f32 %r0, 0fC3020000": 0x80000,
    "div.approx.f32 %r0, 0f7F000000, 0f7F000000": 0,
    "mov.b32 %r1, 0x3C004000; fma.rn.f16x2 %r0, %r1, %r1, %r1": 0x40004600,
    "mov.b32 %r1, 0x3F804000; mul.rn.bf16x2 %r0, %r1, %r1": 0x3F804080,
    "setp.ltu.f32 %p0|%p1, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p1": 2,
    "setp.lo.u32 %p0, -1, 1; selp.b32 %r0, 1, 2, %p0": 2,
    "setp.gt.u32 %p0, %t, 29; vote.sync.ballot.b32 %r0, %p0, -1": 0xC0000000,
    "ld.shared.u32 %r0, [%smem]": 0xFFFFFFFF,
    "atom.shared.add.u32 %r1, [%smem+4], 2; ld.shared.u32 %r0, [%smem+4]": 63,
}


def each_thread(body, source=None, threads=32, words=1, box=None):
    """The registers from %r0 on, as each thread leaves them."""
    body += f"\nmad.wide.u32 %d3, %t, {4 * words}, %out;"
    body += "".join(f"st.global.b32 [%d3+{4 * i}], %r{i};" for i in range(words))
    check_syntax(body, threads)
    source = np.zeros(1) if source is None else source
    return run(body, source, np.zeros((threads, words), np.uint32), threads, box)


def gather_accumulators(words):
    """The matrix that warps hold in f32 fragments of 16 x 8."""
    threads, count = words.shape
    t, i = np.ogrid[:threads, :count]
    matrix = np.zeros((threads // 2, 2 * count))
    rows, columns = t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8, i // 4 * 8 + t % 4 * 2 + i % 2
    matrix[rows, columns] = words.view(np.float32)
    return matrix


class Scalars(unittest.TestCase):
    def test_values(self):
        stores = [f"{x}; st.global.b32 [%out+{4 * i}], %r0;" for i, x in enumerate(VALUES)]
        check_syntax("\n".join(stores))
        results = run("\n".join(stores), np.zeros(1), np.zeros(len(VALUES), np.uint32))
        self.assertEqual(dict(zip(VALUES, results.tolist(), strict=True)), VALUES)

    def test_rounding_to_16_bits(self):
        x = np.ldexp(RANDOM.integers(-8192, 8192, 1024), RANDOM.integers(-40, 6, 1024))
        x = x.astype(np.float32)
        for element in "f16", "bf16":
            body = f"""mad.wide.u32 %d0, %t, 4, %in; ld.global.f32 %f0, [%d0];
                cvt.rn.{element}.f32 %h0, %f0; cvt.f32.{element} %r0, %h0;"""
            result = each_thread(body, x, 1024).view(np.float32)[:, 0]
            np.testing.assert_array_equal(result, decode(encode(x, element), element))

    def test_lanes_meet_again_after_loops_of_their_own(self):
        body = """mov.b32 %r1, 0; mov.b32 %r2, %t; bra test;
            join: activemask.b32 %r1; shfl.sync.bfly.b32 %r0, %r3, 5, 31, -1; bra end;
            loop: add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1;
            test: mov.b32 %r3, %r1; setp.ne.u32 %p0, %r2, 0; @%p0 bra loop; bra join;
            end:"""
        partner = np.arange(32) ^ 5
        np.testing.assert_array_equal(each_thread(body)[:, 0], partner * (partner + 1) // 2)

    def test_shuffles_stay_in_their_segment(self):
        body = """shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1; shfl.sync.down.b32 %r1, %t, 3, 0x181f, -1;
            shfl.sync.idx.b32 %r2, %t, 3, 0x181f, -1;"""
        expected = [
            [t - 3 if t % 8 >= 3 else t, t + 3 if t % 8 < 5 else t, t // 8 * 8 + 3]
            for t in range(32)
        ]
        self.assertEqual(each_thread(body, words=3).tolist(), expected)


class Products(unittest.TestCase):
    def test_mma_of_loaded_matrices(self):
        # Both factors are 16 x 16 and row-major. The last two rows of the second are filled in.
        body = """shl.b32 %r8, %t, 4; add.u32 %r8, %r8, %smem; mad.wide.u32 %d0, %t, 16, %in;
            setp.lt.u32 %p0, %t, 28; selp.b32 %r9, 16, 0, %p0;
            cp.async.cg.shared.global [%r8], [%d0], 16;
            cp.async.cg.shared.global [%r8+512], [%d0+512], 16, %r9;
            cp.async.wait_all; bar.warp.sync -1;
            and.b32 %r8, %t, 15; and.b32 %r9, %t, 16; mad.lo.u32 %r8, %r8, 32, %r9;
            add.u32 %r8, %r8, %smem; mov.f32 %f0, 0f3F800000;
            ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r12, %r13, %r14, %r15}, [%r8];
            ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%r8, %r9, %r10, %r11}, [%r8+512];
            MMA {%r0, %r1, %r2, %r3}, {%r12, %r13, %r14, %r15}, {%r8, %r9}, {%f0, %f0, %f0, %f0};
            MMA {%r4, %r5, %r6, %r7}, {%r12, %r13, %r14, %r15}, {%r10, %r11}, {%f0, %f0, %f0, %f0};"""
        for element in "f16", "bf16":
            rows = RANDOM.integers(-9, 9, (30, 16))
            mma = f"mma.sync.aligned.m16n8k16.row.col.f32.{element}.{element}.f32"
            words = each_thread(body.replace("MMA", mma), encode(rows, element), words=8)
            np.testing.assert_array_equal(
                gather_accumulators(words), rows[:16, :14] @ rows[16:] + 1
            )

    def test_wgmma_of_a_swizzled_box(self):
        # The box overhangs its array on two sides. Both factors are parts of it.
        x = RANDOM.integers(-9, 9, (60, 56))
        box = np.pad(x, [(2, 2), (0, 8)])
        for transposed, step, a, b in (
            (0, 32, box[:, 48:], box[:16, 48:].T),
            (1, 2048, box[48:].T, box[48:, :16]),
        ):
            body = f"""@%first mbarrier.init.shared.b64 [%smem+8192], 1; fence.proxy.async; bar.sync 0;
                @%first mbarrier.arrive.expect_tx.shared.b64 _, [%smem+8192], 8192;
                @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
                    [%smem], [%map, {{0, -2}}], [%smem+8192];
                again: mbarrier.try_wait.parity.shared.b64 %p0, [%smem+8192], 0; @!%p0 bra again;
                add.u32 %r8, %smem, {3 * step}; shr.u32 %r8, %r8, 4; mov.b64 %d0, {{%r8, 0x40000040}};
                wgmma.fence.sync.aligned;
                wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16
                    {{%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}}, %d0, %d0, 0, 1, -1, {transposed}, {transposed};
                wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
            words = each_thread(body, x.astype(np.float16), 128, 8, box=(64, 64))
            np.testing.assert_array_equal(gather_accumulators(words), -a @ b)


if __name__ == "__main__":
    unittest.main()
