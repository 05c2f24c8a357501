"""Ranks on the hosts of hosts.sh, or on loopback without it, each told what to do line by line."""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD"]).resolve()
NAMESPACES = int(os.environ.get("TEST_NAMESPACES", 0))
TIME_LIMIT = 90  # seconds until a rank counts as hung
SEARCH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
MPIRUN_BETWEEN_HOSTS = {
    "OMPI_MCA_plm": "rsh",
    "OMPI_MCA_plm_rsh_agent": Path(__file__).resolve().with_name("enter.sh"),
    "OMPI_MCA_oob_tcp_if_include": "10.77.0.0/24",
}


def tool(name):
    return shutil.which(name, path=SEARCH)


def on(host):
    return [tool("ip"), "netns", "exec", f"host{host}"]


def ip(line):
    subprocess.run([tool("ip"), *line.split()], check=True)


@contextmanager
def cut_off(host):
    ip(f"link set port{host} nomaster")
    try:
        yield
    finally:
        ip(f"link set port{host} master switch")
        for each in range(NAMESPACES):
            ip(f"-n host{each} neighbour flush all")


class Rank:
    def __init__(self, host, **variables):
        passed_on = ("SAN_OPTIONS", "LIBRARY_PATH", "UCX_TLS")
        kept = {k: v for k, v in os.environ.items() if k.endswith(passed_on)}
        apart = {"NCCL_HOSTID": f"host{host}", "NCCL_SOCKET_IFNAME": "lo"}
        self.errors = tempfile.TemporaryFile("a+")
        self.process = subprocess.Popen(
            [*(on(host) if NAMESPACES else []), BUILD / "tests/network/scripted_rank"],
            env=kept | ({} if NAMESPACES else apart) | {"NCCL_IB_DISABLE": "1"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            start_new_session=True,  # the kernel may hang up a stopped member of a shared group
        )

    def tell(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def has_answered(self, seconds=0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def answer(self):
        if not self.has_answered(TIME_LIMIT):
            raise AssertionError(f"a rank hangs: {self.log()}")
        return self.process.stdout.readline().decode().strip()

    def ok(self):
        answer = self.answer()
        if not answer.startswith("ok"):
            raise AssertionError(f"a rank said '{answer}': {self.log()}")
        return answer[3:]

    def do(self, line):
        self.tell(line)
        return self.ok()

    def log(self):
        return os.pread(self.errors.fileno(), 1 << 20, 0).decode()

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def listening_ports(self):
        """Its IPv4 addresses and ports."""
        folder = Path(f"/proc/{self.process.pid}")
        own = {os.readlink(fd) for fd in (folder / "fd").iterdir()}
        rows = [line.split() for line in (folder / "net/tcp").read_text().splitlines()[1:]]
        ends = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
        return [(socket.inet_ntoa(bytes.fromhex(a)[::-1]), int(port, 16)) for a, port in ends]

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def close(self):
        self.process.kill()
        self.process.__exit__(None, None, None)
        self.errors.close()


def begin_init(ranks):
    unique = ranks[0].do("id")
    for number, rank in enumerate(ranks):
        rank.tell(f"init {unique} {number} {len(ranks)}")


def connect(ranks):
    begin_init(ranks)
    for rank in ranks:
        rank.ok()


def all_do(ranks, line):
    for rank in ranks:
        rank.tell(line)
    return [rank.ok() for rank in ranks]
