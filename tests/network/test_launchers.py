"""A job on two hosts, started by what clusters have. It runs under `hosts.sh 2`."""

import json
import os
import sys
import unittest
from pathlib import Path

from cluster import BUILD, MPIRUN_BETWEEN_HOSTS, NAMESPACES, tool

HERE = Path(__file__).resolve().parent
sys.path.append(os.fspath(HERE.parent / "launchers"))

import launchers  # noqa: E402

BENCH = [BUILD / "bin/tutti", "bench", *"all_reduce -b8 -e2M -f64 -n2 --memory host --json".split()]
LOOPBACK = "export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_HOSTID="


class Launchers(unittest.TestCase):
    def assert_right(self, result):
        self.assertEqual(result.returncode, 0, result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual((report["ranks"], report["hosts"]), (3, 2))
        self.assertEqual({row["out_of_place"]["nwrong"] for row in report["results"]}, {0})

    def launch(self, name, script, **options):
        return launchers.run(name, 3, ["sh", "-c", f'{script} "$@"', "rank", *BENCH], **options)

    def test_mpirun(self):
        if not NAMESPACES:
            script = LOOPBACK + "$((OMPI_COMM_WORLD_RANK % 2)); exec"
            return self.assert_right(self.launch("mpirun", script))
        words, needed = launchers.command("mpirun", 3)
        line = [*words, "--host", "host0:2,host1:1", *BENCH]
        self.assert_right(launchers.finish(launchers.start(line, needed | MPIRUN_BETWEEN_HOSTS)))

    def test_srun_with_pmi2(self):
        script = LOOPBACK + "$SLURM_NODEID; exec"
        if NAMESPACES:
            script = f"exec {tool('ip')} netns exec host$SLURM_NODEID"
        self.assert_right(self.launch("srun-pmi2", script, nodes=2))

    def test_srun_with_pmix(self):
        """Its server listens on its own node's loopback, so the ranks stay there."""
        self.assert_right(self.launch("srun-pmix", LOOPBACK + "$SLURM_NODEID; exec", nodes=2))
