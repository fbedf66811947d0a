# RUN: %python %s
# REQUIRES: torch
"""The example for torch.distributed, with two processes on loopback."""

import os
import re
import socket
import subprocess
import sys
import unittest

from helpers import EXAMPLES


class Ranks(unittest.TestCase):
    def test_two_ranks(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
        processes = []
        for rank in "01":
            environment = dict(os.environ, **shared, RANK=rank, WORLD_SIZE="2", OMP_NUM_THREADS="1")
            command = [sys.executable, EXAMPLES / "distributed.py"]
            processes.append(
                subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            )
            self.addCleanup(processes[-1].kill)
        printed, _ = (process.communicate(timeout=300)[0] for process in processes)
        self.assertEqual([process.returncode for process in processes], [0, 0])
        self.assertIn("all 62 results match", printed)

        shares = re.findall(r"(\d+) sequences, (\d+) tokens, ([\d.]+) ms", printed)
        counts, tokens, costs = ([float(x) for x in column] for column in zip(*shares, strict=True))
        self.assertEqual(sum(counts), 62)
        self.assertAlmostEqual(costs[0] / costs[1], 1, delta=0.02)
        # The first has the long sequence, whose tokens cost more.
        self.assertLess(tokens[0], 0.8 * tokens[1])


if __name__ == "__main__":
    unittest.main()
