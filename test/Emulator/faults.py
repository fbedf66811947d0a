# RUN: %emulated PYTHONPATH=%S/Inputs:%braid_source/python %python %s
"""Each of the emulator's detectors fires, and is silent once the kernel is mended.

In a kernel, `<<wrong|right>>` marks the difference, and the fault is on its line or on that
of a `//!`.
"""

import os
import re
import tempfile
import unittest
from unittest import mock

import numpy as np
from snippets import SHARED_BYTES, check_module, check_syntax, run, wrap

from braid_testing import cuda

MBARRIER = """@%first mbarrier.init.shared.b64 [%smem+8192], 1;
    fence.proxy.async; bar.sync 0;
"""
LOAD_BOX = """@%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
    [%smem], [%map, {0, 0}], [%smem+8192];
"""
EXPECT = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%smem+8192], 1024;\n"
AWAIT = "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%smem+8192], 0; @!p bra again; }"
DESCRIBE = "shr.u32 %r0, %smem, 4; mov.b64 %d0, {%r0, 0x40000040};\n"
FENCE = "wgmma.fence.sync.aligned;"
PRODUCT = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d0, %d0, 0, 1, 1, 0, 0;"
COMMIT = "wgmma.commit_group.sync.aligned;"
WAIT = "wgmma.wait_group.sync.aligned 0;"
STARTED = f"{DESCRIBE} {FENCE} {PRODUCT} {COMMIT}\n"
STORE_BOX = "@%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [%smem];"
COMMIT_STORE = "cp.async.bulk.commit_group;"
WAIT_STORE = "cp.async.bulk.wait_group.read 0;"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
MULTICAST = (
    "@%leads cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    ".multicast::cluster [%smem], [%map, {0, 0}], [%smem+8192], 3;"
)


def outcome(action):
    """What `action` prints in a process of its own, since a fault ends a context."""
    with tempfile.TemporaryFile("w+") as log:
        if not os.fork():
            os.dup2(log.fileno(), 2)
            try:
                action()
            except Exception as error:
                os.write(2, repr(error).encode())
            os._exit(0)
        _, status = os.wait()
        log.seek(0)
        return log.read() + (f"ended with {status}" if status else "")


class Detectors(unittest.TestCase):
    cluster = False

    def expect(self, cause, body, threads=32, located=True, early=False):
        wrong, right = (re.sub(r"<<(.*?)\|(.*?)>>", rf"\{i}", body) for i in (1, 2))
        check_syntax(right, threads, self.cluster)
        check_syntax(wrong, threads, self.cluster)

        def attempt(text):
            source, result = np.zeros((8, 64), np.float16), np.zeros(33, np.uint8)
            return outcome(lambda: run(text, source, result, threads, (8, 64), early, self.cluster))

        self.assertEqual(attempt(right), "")
        whole = wrap(body, threads)
        line = whole[: whole.index("//!" if "//!" in body else "<<")].count("\n") + 1
        place = f"PTX line {line}: " if located else ""
        self.assertRegex(attempt(wrong), f"(?s)kernel snippet.*{place}.*{cause}.*DriverError")


class Faults(Detectors):
    def test_global_bounds(self):
        self.expect("offset 33 of .* 33 bytes", "st.global.u8 [%out+<<33|32>>], %t;")
        self.expect("offset 32 of .* 33 bytes", "st.global.<<u16|u8>> [%out+32], %t;")
        self.expect("offset -4 of", "ld.global.u32 %r0, [%in+<<-4|0>>];")

    def test_shared_and_local_bounds(self):
        self.expect("out of bounds", "ld.shared.u32 %r0, [%smem+<<16384|16380>>];")
        self.expect("out of bounds", "st.shared.u32 [%smem+<<-4|0>>], %t;")
        self.expect("of local memory", ".local .align 4 .b8 a[8]; st.local.u32 [a+<<8|4>>], %t;")

    def test_alignment(self):
        self.expect("misaligned", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%in+<<8|16>>];")
        self.expect("misaligned", "st.shared.u32 [%smem+<<2|4>>], %t;")
        self.expect("misaligned", "@%first cp.async.cg.shared.global [%smem], [%in+<<8|0>>], 16;")

    def test_read_before_the_copy_is_waited_for(self):
        copies = """@%first cp.async.ca.shared.global [%smem], [%in], 4; cp.async.commit_group;
            cp.async.commit_group; cp.async.wait_group <<2|1>>;
            @%first ld.shared.u32 %r0, [%smem]; //!"""
        self.expect("before the wait for the asynchronous copy", copies)
        read = f"{MBARRIER}{EXPECT}{LOAD_BOX} <<|{AWAIT}>> ld.shared.u32 %r0, [%smem+1020];"
        self.expect("before the wait for the asynchronous copy", read)

    def test_a_wait_serves_only_its_own_warp(self):
        body = """@%first cp.async.ca.shared.global [%smem], [%in], 4;
            <<bar.sync 0; cp.async.wait_all;|cp.async.wait_all; bar.sync 0;>>
            ld.shared.u32 %r0, [%smem]; //!"""
        self.expect("shared offset 0", body, 64)

    def test_races(self):
        write, read = "@%first st.shared.u16 [%smem+2], %t;", "ld.shared.u32 %r0, [%smem];"
        self.expect("race: reads", f"{write} <<|bar.sync 0;>> {read}", 64)
        late = write.replace("%first", "%p0")
        self.expect(
            "race: overwrites", f"setp.eq.u32 %p0, %t, 32; {read} <<|bar.sync 0;>> {late}", 64
        )
        neighbours = "add.u32 %r0, %smem, <<%lane|%t>>; st.shared.u8 [%r0], %t;"
        self.expect("race: overwrites", neighbours, 64)

    def test_an_arrival_orders_one_way(self):
        body = """setp.eq.u32 %p0, %warp, 0; @!%p0 bra other;
            <<bar.arrive 1, 64; st.shared.u32 [%smem], %t;|st.shared.u32 [%smem], %t; bar.arrive 1, 64;>>
            ret;
            other: bar.sync 1, 64; ld.shared.u32 %r0, [%smem]; //!"""
        self.expect("race", body, 64)

    def test_wgmma_registers(self):
        self.expect("reads a register", f"{STARTED} <<|{WAIT}>> add.f32 %f4, %f0, %f0; {WAIT}", 128)
        self.expect("writes a register", f"{STARTED} <<|{WAIT}>> neg.f32 %f3, %f4; {WAIT}", 128)
        moved = f"{STARTED} mov.f32 %f4, %f0; <<|{WAIT}>> neg.f32 %f5, %f4; {WAIT}"
        self.expect("reads a register", moved, 128)
        unfenced = f"{STARTED} {WAIT} neg.f32 %f0, %f0; <<|{FENCE}>> {PRODUCT} {COMMIT} {WAIT}"
        self.expect("no wgmma.fence", unfenced, 128)

    def test_wgmma_operands(self):
        write = "@%first st.shared.u32 [%smem], %t;"
        self.expect("wait for the wgmma", f"{STARTED} <<|{WAIT}>> bar.sync 0; {write} {WAIT}", 128)
        body = f"{DESCRIBE} {write} <<|fence.proxy.async;>> bar.sync 0; {FENCE} {PRODUCT} {COMMIT} {WAIT}"
        self.expect("no fence.proxy.async", body, 128)

    def test_deadlocks(self):
        self.expect("deadlock", "bar.sync 1, <<96|64>>;", 64, located=False)
        self.expect(
            "deadlock", "@%first bra end; bar.sync 0; ret; end: <<bar.sync 1;|>>", located=False
        )
        short = MBARRIER + EXPECT.replace("1024", "<<2048|1024>>") + LOAD_BOX + AWAIT
        self.expect("deadlock.*lacks 0 arrivals and 1024 bytes", short, located=False)
        greedy = """setp.lt.u32 %p0, %warp, 4; @%p0 bra few;
            setmaxnreg.inc.sync.aligned.u32 <<248|240>>; ret; few: setmaxnreg.dec.sync.aligned.u32 24;"""
        self.expect("deadlock", greedy, 384, located=False)

    def test_exit_during_a_copy(self):
        self.expect("exits before", f"{MBARRIER}{EXPECT}{LOAD_BOX}<<|{AWAIT}>>", located=False)

    def test_bulk_stores(self):
        write, store = "@%first st.shared.u32 [%smem], %t;", f"{STORE_BOX} {COMMIT_STORE}"
        self.expect("no fence.proxy.async", f"{write} <<|fence.proxy.async;>> {store} {WAIT_STORE}")
        late = "wait for the bulk store"
        self.expect(late, f"{store} cp.async.bulk.wait_group.read <<1|0>>; {write}")
        self.expect(late, f"{STORE_BOX} <<|{COMMIT_STORE}>> {WAIT_STORE} {write}")
        # A group belongs to the thread that made it.
        self.expect(late, f"{store} @<<!|>>%first {WAIT_STORE} bar.warp.sync -1; {write}")
        self.expect("exits before", f"{store} <<|{WAIT_STORE}>>", located=False)
        below = store.replace("{0, 0}", "{0, <<-1|0>>}")
        self.expect("cannot start below zero", f"{below} {WAIT_STORE}")

    def test_an_early_start_must_wait(self):
        wait = "<<|griddepcontrol.wait;>>"
        self.expect("global memory before", f"{wait} ld.global.u32 %r0, [%in];", early=True)
        self.expect("copies before", f"{MBARRIER}{EXPECT}{wait}{LOAD_BOX}{AWAIT}", early=True)
        self.expect("exits before", f"{wait} ret;", early=True)

    def test_unknown_instructions(self):
        self.expect("unknown instruction 'sad.u32'", "<<sad.u32 %r0, %t, %t, %t;|>>")
        self.expect("unknown instruction 'add.sat.s32'", "add<<.sat|>>.s32 %r0, %t, %t;")


class ClusterFaults(Detectors):
    cluster = True

    def test_a_multicast_before_the_other_mbarrier_is_ready(self):
        start = "@%first mbarrier.init.shared.b64 [%smem+8192], 1;"
        rest = f"{MULTICAST} {EXPECT.strip()} {AWAIT}"
        missing = "no mbarrier has been initialised at shared offset 8192 of the other block"
        self.expect(missing, f"{start} <<bar.sync 0;|{CLUSTER_SYNC}>> {rest}")
        relaxed = "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
        fence = "fence.mbarrier_init.release.cluster;"
        self.expect("race: uses the mbarrier", f"{start} <<|{fence}>> {relaxed} {rest}")

    def test_a_relaxed_arrival_orders_only_what_is_fenced(self):
        body = f"""@%first st.shared.u32 [%smem], %t; fence.<<mbarrier_init.release|acq_rel>>.cluster;
            barrier.cluster.arrive.relaxed; barrier.cluster.wait;
            ld.shared::cluster.u32 %r0, [%peer]; {CLUSTER_SYNC} //!"""
        self.expect("race: reads shared offset 0 of the other block", body)

    def test_a_multicast_into_a_tile_that_the_other_block_reads(self):
        # Each block's first thread gives the tile back on an mbarrier of rank 0.
        def refill(use):
            release = "@%first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r9+8200];"
            return f"""@%first mbarrier.init.shared.b64 [%smem+8200], 2; {MBARRIER} {CLUSTER_SYNC}
                mapa.shared::cluster.u32 %r9, %smem, 0; setp.eq.u32 %p1, %rank, 0;
                {EXPECT} {MULTICAST} {AWAIT}
                @%p1 bra own; <<bar.sync 0; {release} {use}|{use} bar.sync 0; {release}>> bra go;
                own: bar.sync 0; {release} {AWAIT.replace("8192", "8200")}
                go: {MULTICAST} //!
                bar.sync 0; {EXPECT} {AWAIT.replace("], 0", "], 1")}"""

        read = "ld.shared.u32 %r0, [%smem];"
        self.expect("race: overwrites .* warp 0 of the other block read", refill(read))
        # With no stride between its groups of rows, each operand is the 1 KiB tile.
        describe = (
            "and.b32 %r0, %smem, 0x3ffff; shr.u32 %r0, %r0, 4; mov.b64 %d0, {%r0, 0x40000000};"
        )
        product = f"{describe} {FENCE} {PRODUCT} {COMMIT} {WAIT}"
        self.expect("of the other block before the wait for the wgmma", refill(product), 128)

    def test_a_multicast_is_waited_for_in_each_block(self):
        start = f"{MBARRIER} {CLUSTER_SYNC} {EXPECT} {MULTICAST} setp.eq.u32 %p1, %rank, 1;"
        skip = f"<<@%p1 bra end;|>> {AWAIT} end: {CLUSTER_SYNC}"
        self.expect("exits before the wait", start + skip, located=False)
        early = f"{start} {CLUSTER_SYNC} @%p1 ld.shared.u32 %r0, [%smem<<|+1024>>]; {AWAIT}"
        self.expect("asynchronous copy", early)

    def test_a_copy_must_follow_the_other_mbarriers_last_phase(self):
        body = f"""{MBARRIER} {CLUSTER_SYNC} setp.eq.u32 %p1, %rank, 0;
            @%first mbarrier.arrive.shared.b64 _, [%smem+8192]; {AWAIT}
            barrier.cluster.arrive<<.relaxed|>>; barrier.cluster.wait; {MULTICAST}
            {EXPECT} {AWAIT.replace("], 0", "], 1")}"""
        self.expect("may count towards phase 0", body)

    def test_a_block_that_has_exited(self):
        start = f"{MBARRIER} {CLUSTER_SYNC} setp.eq.and.u32 %p1, %rank, RANK, %first;"
        for use in (
            "ld.shared::cluster.u32 %r0, [%peer];",
            "st.shared::cluster.u32 [%peer], %t;",
            "mbarrier.arrive.shared::cluster.b64 _, [%peer+8192];",
        ):
            # Whichever block the emulator happens to end first.
            for rank in "01":
                body = f"{start.replace('RANK', rank)} @%p1 {use} <<|{CLUSTER_SYNC}>>"
                self.expect("(has|may have) exited", body, located=False)
        arrive = "@%first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%peer+8192];"
        body = f"{MBARRIER} {CLUSTER_SYNC} {arrive} <<|{AWAIT}>>"
        self.expect("exited", body, located=False)

    def test_what_cannot_reach_the_other_block(self):
        start, end = f"{MBARRIER} {CLUSTER_SYNC}", CLUSTER_SYNC
        self.expect("own shared memory", f"{start} ld.shared<<|::cluster>>.u32 %r0, [%peer]; {end}")
        test = "mbarrier.test_wait.parity.shared.b64 %p0, [<<%peer|%smem>>+8192], 0;"
        self.expect("cannot reach", f"{start} {test} {end}")
        generic = "cvt.u64.u32 %d0, %peer; cvta.shared::cluster.u64 %d0, %d0;"
        arrive = "@%first mbarrier.arrive.b64 <<%d1|_>>, [%d0+8192];"
        self.expect("cannot return a state", f"{start} {generic} {arrive} {end}")
        load = LOAD_BOX.replace("\n", "").replace("[%smem]", "[%peer]")
        load = load.replace("%smem+", "<<%smem|%peer>>+")
        self.expect("in the block that it writes to", f"{start} {load} {EXPECT} {AWAIT}")

    def test_ranks_must_exist(self):
        self.expect("no rank 2", "mapa.shared::cluster.u32 %r0, %smem, <<2|1>>;")
        wide = MULTICAST.replace(", 3;", ", <<7|3>>;")
        self.expect(
            "mask of a multicast is 7", f"{MBARRIER} {CLUSTER_SYNC} {wide} {EXPECT} {AWAIT}"
        )

    def test_the_barrier(self):
        arrive, wait = "barrier.cluster.arrive;", "barrier.cluster.wait;"
        self.expect("again before waiting", f"{arrive} <<|{wait}>> {arrive} {wait}")
        self.expect("without having arrived", f"<<|{arrive}>> {wait}")
        stuck = f"setp.eq.u32 %p0, %rank, 1; @%p0 bar.sync 1, <<64|32>>; {CLUSTER_SYNC}"
        self.expect("deadlock.*rank 0, warp 0.*rank 1, warp 0", stuck, located=False)


class Driver(unittest.TestCase):
    def test_clusters_must_fit_the_grid(self):
        def launch(blocks, directive=".reqnctapercluster 2, 1, 1"):
            ptx = wrap("", cluster=True).replace(".reqnctapercluster 2, 1, 1", directive)
            check_module(ptx)
            parameters = [np.uint64(0), np.uint64(0), np.zeros(128, np.uint8)]
            return outcome(lambda: cuda.launch(ptx, "snippet", parameters, blocks))

        self.assertEqual(launch((2, 3)), "")
        self.assertRegex(launch((3, 2)), "(?s)no multiple of a cluster.*INVALID_CLUSTER_SIZE")
        self.assertIn("4 x 1 x 1 blocks are not emulated", launch((4,), ".reqnctapercluster 4"))
        self.assertIn("1 x 2 x 1 blocks are not", launch((2, 2), ".reqnctapercluster 1, 2"))
        self.assertIn("needs the size of a cluster", launch((2,), ""))

    def test_calls_are_refused(self):
        ptx = wrap("call.uni other, ();").replace(".visible", ".extern .func other();\n.visible")
        refusal = outcome(lambda: cuda.query("cuModuleLoadData", ptx.encode()))
        self.assertIn("a call of 'other' is not emulated", refusal)

    def load_through(self, corner, box, **layout):
        """What it prints to load a box of 1 KiB from an 8 x 64 matrix that has a neighbour."""

        def load():
            source, other = (cuda.DeviceArray(np.zeros((8, 64), np.float16)) for _ in range(2))
            parameters = [source, other, cuda.tensor_map(source, box, **layout)]
            cuda.launch(wrap(body), "snippet", parameters, shared_bytes=SHARED_BYTES)

        copy = LOAD_BOX.replace("2d", f"{len(box)}d").replace("0, 0", corner)
        body = MBARRIER + EXPECT + copy + AWAIT
        check_syntax(body)
        return outcome(load)

    def test_a_tensor_map_must_end_in_its_allocation(self):
        self.assertEqual(self.load_through("0, 0", (8, 64), shape=(8, 64)), "")
        self.assertIn("spans 1152 bytes", self.load_through("0, 0", (8, 64), shape=(9, 64)))
        self.assertIn("spans 1026 bytes", self.load_through("0, 0", (8, 64), shape=(8, 65)))
        with mock.patch.dict(os.environ, BRAID_EMULATOR_EXACT_MAPS="0"):
            self.assertEqual(self.load_through("0, 0", (8, 64), shape=(9, 64)), "")
            self.assertIn("out of bounds", self.load_through("0, 1", (8, 64), shape=(9, 64)))

    def test_a_map_that_wraps_around_is_checked_where_it_is_used(self):
        # 2^30 turns along the second axis make 2^64 bytes less 2^30 rows.
        layout = {"shape": (2**31, 2**31, 2**30, 64), "strides": (128, 2**34 - 128, 128, 2)}

        def load(end, turns=2**30):
            return self.load_through(f"0, {2**30 - 8}, {turns}, {end}", (1, 1, 8, 64), **layout)

        self.assertEqual(load(8), "")
        self.assertIn("out of bounds", load(9))
        self.assertIn("out of bounds", load(7))
        # Allocations are 2^38 bytes apart, so this is the start of the neighbour.
        self.assertIn("outside the allocation", load(8 + 16, turns=2**30 + 16))

    def test_tensor_maps_are_checked(self):
        def encode(shape, box, skew=0):
            return outcome(
                lambda: cuda.tensor_map(cuda.DeviceArray(np.zeros(shape, np.float16), skew), box)
            )

        self.assertEqual(encode((3, 8), (256, 64)), "")
        self.assertIn("multiples of 16", encode((3, 12), (8, 64)))
        self.assertIn("from 1 to 256", encode((3, 8), (257, 64)))
        self.assertIn("within the swizzle", encode((3, 8), (8, 128)))
        self.assertIn("aligned to 16", encode((3, 8), (8, 64), skew=8))

    def test_the_base_of_a_tensor_map_must_be_allocated(self):
        def load(shift):
            source = cuda.DeviceArray(np.zeros((8, 64), np.float16))
            source.address += shift
            # The box lies outside the matrix, so the copy itself reads nothing.
            body = MBARRIER + EXPECT + LOAD_BOX.replace("{0, 0}", "{0, 8}") + AWAIT
            parameters = [source, source, cuda.tensor_map(source, (8, 64))]
            cuda.launch(wrap(body), "snippet", parameters, shared_bytes=SHARED_BYTES)

        self.assertEqual(outcome(lambda: load(0)), "")
        self.assertIn("base of the tensor map is in no allocation", outcome(lambda: load(-16)))

    def test_parameters_take_at_most_4_kib(self):
        def load(size):
            ptx = wrap("").replace("map[128]", f"map[{size - 64}]")
            return outcome(lambda: cuda.query("cuModuleLoadData", ptx.encode()))

        self.assertEqual(load(4096), "")
        self.assertIn("more than 4096 bytes", load(4097))

    def test_a_capture_forbids_waits_and_allocations(self):
        def capture(action):
            stream = cuda.create_stream()
            with cuda.capture(stream):
                action(stream)

        self.assertEqual(outcome(lambda: capture(lambda stream: None)), "")
        for action in (
            lambda stream: cuda.call("cuStreamSynchronize", stream),
            lambda stream: cuda.call("cuCtxSynchronize"),
            lambda stream: cuda.query("cuMemAlloc_v2", 8),
        ):
            self.assertIn("CAPTURE_INVALIDATED", outcome(lambda action=action: capture(action)))


if __name__ == "__main__":
    unittest.main()
