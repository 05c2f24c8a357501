"""src/launcher with variables that the test sets."""

import socket
import subprocess
import time

import launchers
from jobs import RANK, TWICE, JobTest

MPIRUN = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3, "OMPI_COMM_WORLD_LOCAL_SIZE": 3}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": 0, "WORLD_SIZE": 1}
SRUN = {"SLURM_PROCID": 9, "SLURM_STEP_NUM_TASKS": 11}
MASTER = {"MASTER_ADDR": "127.0.0.2", "MASTER_PORT": 1}


def start(steps, env):
    return launchers.start([RANK, *steps.split()], env)


def run(steps, env):
    return launchers.finish(start(steps, env))


class Detection(JobTest):
    def test_who_we_are(self):
        nodes = {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": 2, "SLURM_LOCALID": 1}
        lone_task = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1, "PMI_JOBID": "1.0"}
        for env, expected in (
            ({}, "none: rank 0 of 1, local 0 of 1"),
            ({"SLURM_NTASKS": 8, "SLURM_PROCID": 0}, "none: rank 0 of 1"),  # a batch script
            ({"RANK": "major"}, "none: rank 0 of 1"),
            (SRUN | MASTER | nodes, "srun: rank 9 of 11, local 1 of 3"),
            (SRUN | MASTER | {"WORLD_SIZE": 11}, "srun: rank 9 of 11, local 0 of 0"),
            (SRUN | MASTER | {"WORLD_SIZE": 1, "RANK": 0}, "srun: rank 9 of 11"),
            (SRUN | MPIRUN, "mpirun: rank 2 of 3"),
            (SRUN | MPIRUN | TORCHRUN, "torchrun: rank 0 of 1"),
            (lone_task | MASTER | {"RANK": 1, "WORLD_SIZE": 2}, "variables: rank 1 of 2"),
        ):
            with self.subTest(env):
                self.assertIn(expected, run("open say close", env).stdout)

    def test_several_never_become_one(self):
        hydra = {"MPI_LOCALNRANKS": 4, "PMI_RANK": 1, "PMI_SIZE": 4}
        for env, cause in (
            (SRUN, "11 processes (srun): the ranks have no way to meet: give srun --mpi=pmix"),
            ({"RANK": 0, "WORLD_SIZE": 4}, "set MASTER_ADDR and MASTER_PORT"),
            ({"WORLD_SIZE": 4}, "RANK is not set"),
            ({"RANK": 4, "WORLD_SIZE": 4}, "RANK must be a number from 0 to 3"),
            ({"RANK": 0, "WORLD_SIZE": "4x"}, "WORLD_SIZE must be a number"),
            ({"MPI_LOCALNRANKS": 4, "PMI_ID": 1}, "PMI_SIZE is not set"),
            (hydra, "PMI_FD is not set"),
            (hydra | {"PMI_FD": 99}, "(PMI_FD) was not passed on"),
            (MPIRUN | {"OMPI_COMM_WORLD_LOCAL_SIZE": 1}, "PMIX_NAMESPACE is not set"),
        ):
            with self.subTest(env):
                result = run("open say", env)
                self.assertEqual((result.returncode, result.stdout), (1, ""))
                self.assertIn(cause, result.stderr)

    def test_one_rank_keeps_its_bytes_up_to_the_limit(self):
        result = run("open broadcast=128 broadcast=129", {})
        self.assert_agree(result.stdout, 1, [128])
        self.assertIn("128 bytes at most, not 129", result.stderr)


class Abort(JobTest):
    def test_launcher_gets_a_second_to_read_the_last_words(self):
        ours, theirs = socket.socketpair()
        env = {"MPI_LOCALNRANKS": 2, "PMI_RANK": 0, "PMI_SIZE": 2, "PMI_FD": theirs.fileno()}
        with subprocess.Popen(
            [RANK, "open", "say", "abort=3"],
            env=launchers.environment(env),
            stdout=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
        ):
            theirs.close()
            with ours, ours.makefile() as lines:
                start = time.monotonic()
                for answer in "response_to_init rc=0", "my_kvsname kvsname=job":
                    lines.readline()
                    ours.sendall(f"cmd={answer}\n".encode())
                self.assertEqual(lines.readline(), "cmd=abort exitcode=3\n")
                self.assertGreaterEqual(time.monotonic() - start, 1)


class Meeting(JobTest):
    def setUp(self):
        self.port = launchers.free_ports(1)[0]

    def rank(self, rank, size, steps, address="127.0.0.2", **settings):
        """Any address but 127.0.0.1 counts as another host's."""
        env = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": address, "MASTER_PORT": self.port}
        process = start(steps, env | settings)
        self.addCleanup(launchers.stop, process)
        return process

    def outputs(self, processes):
        return "".join(r.stdout + r.stderr for r in list(map(launchers.finish, processes)))

    def connect(self):
        while True:
            try:
                return socket.create_connection(("127.0.0.2", self.port))
            except ConnectionRefusedError:
                time.sleep(0.01)

    def test_many_broadcasts_do_not_mix(self):
        steps = TWICE + " open" + " broadcast=16" * 20
        for address in "127.0.0.1", "127.0.0.2":
            with self.subTest(address):
                out = self.outputs([self.rank(r, 5, steps, address) for r in reversed(range(5))])
                self.assert_agree(out, 5, [128, 5] + [16] * 20)

    def test_one_host_leaves_the_port_alone(self):
        with socket.create_server(("127.0.0.1", self.port)):
            out = self.outputs([self.rank(r, 2, TWICE, "127.0.0.1") for r in range(2)])
        self.assert_said(out, "variables", [2])
        self.assert_agree(out, 2, [128, 5])

    def test_other_clients_do_not_disturb(self):
        first = self.rank(0, 2, "open broadcast=8")
        self.connect().close()
        with self.connect() as client:
            client.sendall(b"GET / HTTP/1.1\r\n" * 20)
        self.assertIn("another job is there", self.outputs([self.rank(1, 3, "open broadcast=8")]))
        self.assert_agree(self.outputs([first, self.rank(1, 2, "open broadcast=8")]), 2, [8])

    def test_the_missing_are_named(self):
        out = self.outputs([self.rank(0, 4, "open=1 broadcast=8")])
        self.assertRegex(out, r"127.0.0.2 port .* 1 s \(TUTTI_TIMEOUT\) in .* for ranks 1-3")
        out = self.outputs([self.rank(1, 4, "open=1 broadcast=8", "127.0.0.1")])
        self.assertRegex(out, r"reach rank 0: rank 1 has waited 1 s \(TUTTI_TIMEOUT\)")

    def test_a_wait_for_the_launcher_is_reported(self):
        first = self.rank(0, 2, "open broadcast=8", TUTTI_STALL_SECONDS=1)
        self.assertRegex(first.stderr.readline(), "stall: rank 0 has waited 1 s in .* for rank 1 ")
        self.assert_agree(self.outputs([self.rank(1, 2, "open broadcast=8"), first]), 2, [8])

    def test_sizes_must_agree(self):
        out = self.outputs([self.rank(r, 2, f"open broadcast={8 + r}") for r in range(2)])
        self.assertIn("rank 0 sent 8 bytes, and rank 1 expected 9", out)

    def test_another_service_on_the_port(self):
        with socket.create_server(("127.0.0.2", self.port)) as server:
            process = self.rank(1, 2, "open broadcast=8")
            with server.accept()[0] as connection:
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n")
                self.assertIn("is no PyTorch store", self.outputs([process]))
