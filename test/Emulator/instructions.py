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
    "div.full.f32 %r0, 0f7F000000, 0f7F000000": ONE,
    "rcp.approx.ftz.f32 %r0, 0f40800000": 0x3E800000,
    "rcp.approx.ftz.f32 %r0, 0f7F000000": 0,
    "tanh.approx.f32 %r0, 0fFF800000": 0xBF800000,
    "cvt.rn.relu.bf16x2.f32 %r0, 0f3F818000, 0fBF800000": 0x3F820000,
    "atom.global.add.u32 %r1, [%in], 3; ld.global.u32 %r0, [%in]": 96,
    "mov.b32 %r1, 0x3C004000; fma.rn.f16x2 %r0, %r1, %r1, %r1": 0x40004600,
    "mov.b32 %r1, 0x3F804000; mul.rn.bf16x2 %r0, %r1, %r1": 0x3F804080,
    "setp.ltu.f32 %p0|%p1, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p1": 2,
    "setp.lo.u32 %p0, -1, 1; selp.b32 %r0, 1, 2, %p0": 2,
    "setp.gt.u32 %p0, %t, 29; vote.sync.ballot.b32 %r0, %p0, -1": 0xC0000000,
    "ld.shared.u32 %r0, [%smem]": 0xFFFFFFFF,
    "atom.shared.add.u32 %r1, [%smem+4], 2; ld.shared.u32 %r0, [%smem+4]": 63,
}


CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
MBARRIER = "@%first mbarrier.init.shared.b64 [%smem+8192], 1; fence.proxy.async; bar.sync 0;"
AWAIT = "again: mbarrier.try_wait.parity.shared.b64 %p0, [%smem+8192], 0, 1000; @!%p0 bra again;"
LOAD_BOX = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
READ_WORDS = "mad.lo.u32 %r8, %t, 4, %smem; ld.shared.u32 %r0, [%r8];"


def each_thread(body, source=None, threads=32, words=1, box=None, cluster=False, **layout):
    """The registers from %r0 on, as each thread of the grid leaves them."""
    body += f"\nmov.u32 %r15, %ctaid.x; mad.lo.u32 %r15, %r15, {threads}, %t;"
    body += f"mad.wide.u32 %d3, %r15, {4 * words}, %out;"
    body += "".join(f"st.global.b32 [%d3+{4 * i}], %r{i};" for i in range(words))
    check_syntax(body, threads, cluster)
    source = np.zeros(1) if source is None else source
    result = np.zeros(((4 if cluster else 1) * threads, words), np.uint32)
    return run(body, source, result, threads, box, cluster=cluster, **layout)


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.uint16).reshape(shape)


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


class Copies(unittest.TestCase):
    def load(self, source, box, corner, size, **layout):
        """The first `size` bytes of shared memory after a copy of as many."""
        body = f"""{MBARRIER} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%smem+8192], {size};
            @%first {LOAD_BOX} [%smem], [%map, {{{corner}}}], [%smem+8192]; {AWAIT} {READ_WORDS}"""
        return each_thread(body, source, size // 4, box=box, **layout).view(np.uint16)

    def test_swizzles(self):
        # The order of the 16-byte chunks in successive lines of 128 bytes.
        patterns = {
            32: ["01234567", "10325476"] * 2,
            64: ["01234567", "10325476", "23016745", "32107654"],
        }
        for span, lines in patterns.items():
            x = numbered(1024 // span, span // 2)
            chunks = x.reshape(8, 8, 8)
            expected = [chunks[i, list(map(int, line))] for i, line in enumerate(lines * 2)]
            found = self.load(x, x.shape, "0, 0", 1024, swizzle_bytes=span)
            np.testing.assert_array_equal(found.reshape(8, 8, 8), expected)

    def test_element_strides(self):
        # A side of 10 in steps of 3 is four rows. The innermost step is ignored.
        x = numbered(8, 16)
        for start, rows in (-2, [0 * x[0], *x[1::3]]), (3, [*x[3::3], *0 * x[:2]]):
            found = self.load(x, (10, 16), f"0, {start}", 128, swizzle_bytes=0, steps=(3, 2))
            np.testing.assert_array_equal(found.reshape(4, 16), rows)

    def test_a_store_of_matrices_is_clipped(self):
        # Four 8 x 8 matrices lie side by side in a box with a swizzle of 64 bytes.
        body = """mad.lo.u32 %r0, %t, 0x20002, 0x10000; add.u32 %r1, %r0, 0x400040;
            add.u32 %r2, %r1, 0x400040; add.u32 %r3, %r2, 0x400040;
            and.b32 %r8, %t, 7; shr.u32 %r9, %t, 3; shr.u32 %r10, %r8, 1; xor.b32 %r9, %r9, %r10;
            mad.lo.u32 %r8, %r8, 64, %smem; mad.lo.u32 %r8, %r9, 16, %r8;
            stmatrix.sync.aligned.m8n8.x4TRANS.shared.b16 [%r8], {%r0, %r1, %r2, %r3};
            fence.proxy.async.shared::cta; bar.warp.sync -1;
            @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {8, 2}], [%smem];
            @%first cp.async.bulk.commit_group; @%first cp.async.bulk.wait_group 0;"""
        for modifier, axes in ("", (1, 0, 2)), (".trans", (2, 0, 1)):
            whole = np.full((9, 40), 999, np.uint16)
            expected = whole.copy()
            box = np.arange(256).reshape(4, 8, 8).transpose(axes).reshape(8, 32)
            expected[2:7, 8:35] = box[:5, :27]
            layout = {"swizzle_bytes": 64, "shape": (7, 35)}
            each_thread(body.replace("TRANS", modifier), whole, box=(8, 32), **layout)
            np.testing.assert_array_equal(whole, expected)


class Clusters(unittest.TestCase):
    def test_special_registers(self):
        names = ["cluster_ctarank", "cluster_nctarank", "clusterid.x", "nclusterid.x"]
        names += ["cluster_ctaid.x", "cluster_nctaid.y"]
        body = "".join(f"mov.u32 %r{i}, %{name};" for i, name in enumerate(names))
        expected = [[block % 2, 2, block // 2, 2, block % 2, 1] for block in range(4)]
        self.assertEqual(each_thread(body, words=6, cluster=True)[::32].tolist(), expected)

    def test_each_form_of_an_address_reaches_the_other_block(self):
        body = f"""mov.u32 %r8, %ctaid.x; @%first st.shared.u32 [%smem], %r8; {CLUSTER_SYNC}
            ld.shared::cluster.u32 %r0, [%peer];
            xor.b32 %r9, %rank, 1; mov.b64 %d0, memory; mapa.shared::cluster.u64 %d1, %d0, %r9;
            ld.shared::cluster.u32 %r1, [%d1];
            cvta.shared::cluster.u64 %d1, %d1; ld.u32 %r2, [%d1];
            cvta.shared.u64 %d0, %d0; mapa.u64 %d1, %d0, %r9; cvta.to.shared::cluster.u64 %d1, %d1;
            ld.shared::cluster.u32 %r3, [%d1];
            cvta.to.shared::cluster.u64 %d1, %d0; ld.shared::cluster.u32 %r4, [%d1];
            mapa.shared::cluster.u32 %r8, %peer, %rank; ld.shared.u32 %r5, [%r8];
            barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;"""
        expected = [[block ^ 1] * 4 + [block] * 2 for block in range(4)]
        self.assertEqual(each_thread(body, words=6, cluster=True)[::32].tolist(), expected)

    def test_the_barrier_counts_threads_that_have_not_exited(self):
        body = f"""setp.ge.u32 %p0, %t, 40; @%p0 ret;
            @%first bra apart; {CLUSTER_SYNC} bra end;
            apart: st.shared.u32 [%smem], %rank; {CLUSTER_SYNC}
            end: ld.shared::cluster.u32 %r0, [%peer]; {CLUSTER_SYNC}"""
        found = each_thread(body, threads=96, cluster=True).reshape(4, 96)
        np.testing.assert_array_equal(found[:, :40].T, [[1, 0, 1, 0]] * 40)

    def test_each_block_multicasts_half_of_a_tile(self):
        x = numbered(8, 16)
        body = f"""{MBARRIER} {CLUSTER_SYNC}
            @%first mbarrier.arrive.expect_tx.shared.b64 _, [%smem+8192], 256;
            mad.lo.u32 %r8, %rank, 128, %smem; shl.b32 %r9, %rank, 2; mov.b16 %h0, 3;
            @%first {LOAD_BOX}.multicast::cluster [%r8], [%map, {{0, %r9}}], [%smem+8192], %h0;
            {AWAIT} {READ_WORDS}"""
        found = each_thread(body, x, 64, box=(4, 16), cluster=True, swizzle_bytes=0)
        np.testing.assert_array_equal(found.view(np.uint16).reshape(4, 8, 16), [x] * 4)


if __name__ == "__main__":
    unittest.main()
