"""src/launcher under the real launchers."""

import ctypes.util
import tempfile
from pathlib import Path

import launchers
from jobs import RANK, TWICE, JobTest

SPOKEN = {"tutti": "tutti run"}


class Real(JobTest):
    def job(self, name, steps, ranks=3, before=(), **options):
        return launchers.run(name, ranks, [*before, RANK, *steps.split()], **options)

    def succeed(self, name, steps, **options):
        result = self.job(name, steps, **options)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def mpi(self, name):
        """The step that loads this launcher's MPI."""
        library = ctypes.util.find_library("mpi_cxx" if name == "mpirun" else "mpich")
        if not library:
            self.skipTest("that MPI's library is not installed")
        return f"load={library}"

    def test_ranks_meet_twice(self):
        for name in launchers.NAMES:
            with self.subTest(name):
                out = self.succeed(name, TWICE + " fork open broadcast=9 close", ranks=4)
                self.assert_said(out, SPOKEN.get(name, name.split("-")[0]), [4])
                self.assert_agree(out, 4, [128, 5, 9])

    def test_two_slurm_nodes(self):
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": launchers.free_ports(1)[0]}
        for name, env in ("srun-pmix", {}), ("srun-pmi2", {}), ("srun-none", master):
            with self.subTest(name):
                out = self.succeed(name, TWICE, nodes=2, env=env)
                self.assert_said(out, "srun", [2, 1])
                self.assert_agree(out, 3, [128, 5])

    def test_two_slurm_nodes_with_no_way_to_meet(self):
        result = self.job("srun-none", "open say", nodes=2)
        self.assertEqual((result.returncode != 0, result.stdout), (True, ""))
        self.assertIn("give srun --mpi=pmix or --mpi=pmi2", result.stderr)

    def test_two_torchrun_agents_and_programs_in_turn(self):
        """The second program leaves a half-filled round. The third takes the store for its own."""
        script = f"""
            "$0" {TWICE}
            if [ $RANK -lt 2 ]; then "$0" open=1 broadcast=9; touch failed$RANK; fi
            until [ -e failed0 ] && [ -e failed1 ]; do sleep 0.05; done
            MASTER_ADDR=127.0.0.2 TORCHELASTIC_USE_AGENT_STORE= "$0" open broadcast=7 close
        """
        words, _ = launchers.command("torchrun", 2)
        with tempfile.TemporaryDirectory() as folder:
            line = ["sh", "-c", script, RANK]
            agents = [
                launchers.start([*words, "--nnodes=2", f"--node-rank={node}", *line], cwd=folder)
                for node in range(2)
            ]
            out = "".join(result.stdout for result in list(map(launchers.finish, agents)))
        self.assert_said(out, "torchrun", [2, 2])
        self.assert_agree(out, 4, [128, 5, 7])

    def test_pmix_alone_gives_the_size(self):
        out = self.succeed("mpirun", TWICE, before=["env", "-u", "OMPI_COMM_WORLD_SIZE"])
        self.assert_said(out, "PMIx", [3])
        self.assert_agree(out, 3, [128, 5])

    def test_beside_an_mpi(self):
        for name in "mpirun", "mpiexec", "srun-pmi2":
            for steps in (
                "MPI_Init open broadcast=8 close MPI_Finalize",
                "open broadcast=4 close MPI_Init open broadcast=8 MPI_Finalize close",
            ):
                with self.subTest(name=name, steps=steps):
                    env = launchers.MPICH
                    out = self.succeed(name, f"{self.mpi(name)} {steps}", ranks=2, env=env)
                    self.assert_agree(out, 2, [8, 4][: steps.count("broadcast")])

    def test_abort_ends_ranks_that_would_never_end(self):
        for name in "tutti", "mpirun", "mpiexec", "srun-pmix", "srun-pmi2":
            with self.subTest(name):
                status = self.job(name, "open broadcast=0 1:abort=7 hang").returncode
                self.assertTrue(status == 7 or (status and "srun" in name), status)

    def test_no_rank_returns_before_all_have_called(self):
        for name in "tutti", "mpirun", "mpiexec":
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                mark = Path(folder) / "mark"
                self.succeed(name, f"open 2:fork 2:touch={mark} broadcast=0 find={mark} close")

    def test_a_rank_that_never_calls_is_not_waited_for_for_ever(self):
        for name in launchers.SAFE_IN_A_FENCE:
            with self.subTest(name):
                result = self.job(name, "open broadcast=0 close open=1 1:hang broadcast=8", ranks=2)
                self.assertNotEqual(result.returncode, 0)
                self.assertRegex(result.stderr, r"for the other ranks: .* 1 s \(TUTTI_TIMEOUT\)")
