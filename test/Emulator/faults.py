# RUN: %emulated PYTHONPATH=%S/Inputs:%braid_source/python %python %s
"""Each of the emulator's detectors fires, and is silent once the kernel is mended.

In a kernel, `<<wrong|right>>` marks the difference, and the fault is on its line or on that
of a `//!`.
"""

import os
import re
import tempfile
import unittest

import numpy as np
from snippets import SHARED_BYTES, check_syntax, run, wrap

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


class Faults(unittest.TestCase):
    def expect(self, cause, body, threads=32, located=True, early=False):
        wrong, right = (re.sub(r"<<(.*?)\|(.*?)>>", rf"\{i}", body) for i in (1, 2))
        check_syntax(right, threads)

        def attempt(text):
            source, result = np.zeros((8, 64), np.float16), np.zeros(33, np.uint8)
            return outcome(lambda: run(text, source, result, threads, box=(8, 64), early=early))

        self.assertEqual(attempt(right), "")
        whole = wrap(body, threads)
        line = whole[: whole.index("//!" if "//!" in body else "<<")].count("\n") + 1
        place = f"PTX line {line}: " if located else ""
        self.assertRegex(attempt(wrong), f"(?s)kernel snippet.*{place}.*{cause}.*DriverError")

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

    def test_an_early_start_must_wait(self):
        wait = "<<|griddepcontrol.wait;>>"
        self.expect("global memory before", f"{wait} ld.global.u32 %r0, [%in];", early=True)
        self.expect("copies before", f"{MBARRIER}{EXPECT}{wait}{LOAD_BOX}{AWAIT}", early=True)
        self.expect("exits before", f"{wait} ret;", early=True)

    def test_unknown_instructions(self):
        self.expect("unknown instruction 'sad.u32'", "<<sad.u32 %r0, %t, %t, %t;|>>")
        self.expect("unknown instruction 'add.sat.s32'", "add<<.sat|>>.s32 %r0, %t, %t;")


class Driver(unittest.TestCase):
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
