"""Starts a program under each real launcher, on this host and on loopback alone.

    for name in launchers.NAMES:
        with self.subTest(name):
            result = launchers.run(name, 4, [program, "argument"], env={"NAME": "value"})

A launcher that can't run here raises unittest.SkipTest. TEST_BUILD names the build folder, and
TEST_TORCHRUN a torchrun that is not on PATH. Slurm starts at first use, and stops at exit.
"""

import atexit
import contextlib
import functools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

NAMES = ["tutti", "torchrun", "mpirun", "mpiexec", "srun-pmix", "srun-pmi2", "srun-none"]
# Open MPI 4.1's mpirun now and then crashes or hangs if a job ends while a rank is in a fence.
SAFE_IN_A_FENCE = ["mpiexec", "srun-pmix"]
TIME_LIMIT = 120  # seconds until a job counts as hung
SEARCH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",  # or it wants an ssh, although it would not use it
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
MPICH = {"UCX_TLS": "self,sm"}


def find(*names):
    for name in names:
        if path := shutil.which(name, path=SEARCH):
            return path
    raise unittest.SkipTest(f"{names[0]} is not installed")


@functools.cache
def find_mpi(mark, *names):
    """Each MPI calls its launcher both mpirun and mpiexec."""
    program = find(*names)
    if mark not in subprocess.run([program, "--version"], capture_output=True, text=True).stdout:
        raise unittest.SkipTest(f"{program} is another MPI's")
    return program


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def stop(process):
    """Ends a process that leads its own session. A launcher gets time to end its ranks."""
    for how in signal.SIGTERM, signal.SIGKILL:
        if process.poll() is None:
            os.killpg(process.pid, how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)


@functools.cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="tutti-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Slurm:
    """A private cluster with its own munge, whose two nodes are both this host."""

    NODES = ["one", "two"]

    def __init__(self):
        self.programs = {n: find(n) for n in ("munged", "slurmctld", "slurmd", "srun", "sinfo")}
        self.folder = Path(tempfile.mkdtemp(dir=scratch()))
        self.conf = self.folder / "slurm.conf"
        self.env = {"PATH": SEARCH, "SLURM_CONF": str(self.conf)}
        self.daemons = []
        atexit.register(self.close)
        self.configure()
        self.start_munge()
        self.start("slurmctld", "-D", "-c")
        self.wait_for(self.states)
        for node in self.NODES:
            (self.folder / node).mkdir()
            self.start("slurmd", "-D", "-N", node)
        self.wait_for(lambda: self.states() == ["idle"] * len(self.NODES))

    def configure(self):
        control, *ports = free_ports(1 + len(self.NODES))
        folder, user = self.folder, pwd.getpwuid(os.geteuid()).pw_name
        lines = [
            "ClusterName=tutti",
            "SlurmctldHost=localhost(127.0.0.1)",
            f"SlurmctldPort={control}",
            f"SlurmUser={user}",
            f"SlurmdUser={user}",
            f"AuthInfo=socket={folder}/munge",
            f"StateSaveLocation={folder}/state",
            f"SlurmdSpoolDir={folder}/%n",
            f"SlurmctldPidFile={folder}/control.pid",
            f"SlurmdPidFile={folder}/%n.pid",
            f"SlurmdLogFile={folder}/log",
            f"PlugStackConfig={folder}/none",
            f"TmpFS={folder}/%n",
            "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny",
            "MailProg=/bin/true",
            "ProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none",
            "SelectType=select/linear",
            "SlurmdParameters=config_overrides",
            "ReturnToService=2",
            "PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE:16",
        ]
        for node, port in zip(self.NODES, ports):
            address = f"NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}"
            lines.append(f"NodeName={node} {address} CPUs=64")
        self.conf.write_text("\n".join(lines) + "\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")

    def start_munge(self):
        key = self.folder / "key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{name}-file={self.folder}/{name}" for name in ("key", "pid", "seed")]
        self.start("munged", "--foreground", "--force", f"--socket={self.folder}/munge", *files)
        self.wait_for((self.folder / "munge").exists)

    def start(self, name, *arguments):
        with open(self.folder / "log", "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            line = [self.programs[name], *arguments]
            self.daemons.append(
                subprocess.Popen(line, env=self.env, start_new_session=True, **streams)
            )

    def states(self):
        line = [self.programs["sinfo"], "--noheader", "--Node", "--format=%T"]
        return subprocess.run(line, env=self.env, capture_output=True, text=True).stdout.split()

    def wait_for(self, condition):
        deadline = time.monotonic() + TIME_LIMIT / 4
        while not condition():
            if time.monotonic() > deadline or any(d.poll() is not None for d in self.daemons):
                log = (self.folder / "log").read_text()
                raise unittest.SkipTest(f"Slurm does not start here: {log[-600:]}")
            time.sleep(0.05)

    def close(self):
        """A step's daemon, which holds a socket, lingers if it finds nobody to report to."""
        with contextlib.suppress(unittest.SkipTest):
            self.wait_for(lambda: not any(self.folder.glob("*/*_[0-9]*.[0-9]*")))
        for daemon in reversed(self.daemons):
            if daemon.poll() is None:
                os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait()


@functools.cache
def slurm_or_reason():
    try:
        return Slurm()
    except unittest.SkipTest as reason:
        return str(reason)


def srun(ranks, mpi, nodes):
    cluster = slurm_or_reason()
    if isinstance(cluster, str):
        raise unittest.SkipTest(cluster)
    flags = [f"--mpi={mpi}", f"--nodes={nodes}", f"--ntasks={ranks}", "--kill-on-bad-exit"]
    return [cluster.programs["srun"], *flags], cluster.env


def command(name, ranks, nodes=1):
    """The words that go before a program, and the variables they need. Only srun has `nodes`."""
    if name.startswith("srun-"):
        return srun(ranks, name.removeprefix("srun-"), nodes)
    if name == "tutti":
        tutti = Path(os.environ["TEST_BUILD"]).resolve() / "bin/tutti"
        return [tutti, "run", "--no-preload", "-n", ranks, "--"], {}
    if name == "torchrun":
        torchrun = os.environ.get("TEST_TORCHRUN") or find("torchrun")
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
        return [torchrun, *meeting, f"--nproc-per-node={ranks}", "--no-python"], {}
    if name == "mpirun":
        mpirun = find_mpi("Open", "mpirun.openmpi", "mpirun")
        return [mpirun, "--oversubscribe", "--bind-to", "none", "-n", ranks], OPEN_MPI
    if name == "mpiexec":
        mpiexec = find_mpi("HYDRA", "mpiexec.hydra", "mpiexec")
        return [mpiexec, "-launcher", "fork", "-localhost", "127.0.0.1", "-n", ranks], MPICH
    raise ValueError(f"there is no launcher '{name}'")


def environment(*layers):
    """Nothing of the caller's but PATH and the sanitizers' options."""
    merged = {k: v for k, v in os.environ.items() if k == "PATH" or k.endswith("SAN_OPTIONS")}
    merged |= {"HOME": scratch(), "TMPDIR": scratch()}
    for layer in layers:
        merged |= layer or {}
    return {name: str(value) for name, value in merged.items()}


def start(line, env=None, cwd=None):
    return subprocess.Popen(
        list(map(str, line)),
        env=environment(env),
        cwd=cwd or scratch(),
        text=True,
        start_new_session=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process):
    with process:
        try:
            out, err = process.communicate(timeout=TIME_LIMIT)
        finally:
            stop(process)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(name, ranks, program, env=None, cwd=None, nodes=1):
    """Runs `program`, a list of words, to its end. Gives a CompletedProcess with text."""
    words, needed = command(name, ranks, nodes)
    return finish(start([*words, *program], needed | (env or {}), cwd))
