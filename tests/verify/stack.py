"""A machine for verify and tune: the driver's double, the fake NCCL and a mock of nvcc."""

import os
from pathlib import Path

from support import (
    DOUBLE,
    BUILD,
    FAKE_NVIDIA_NCCL,
    ROOT,
    SANITIZED,
    CommandTest,
    JsonReport,
    finding_text,
    write,
)

HERE = Path(__file__).parent.resolve()
MOCKS = BUILD / "tests/verify"
HEADERS = ROOT / "include/tutti"
KERNELS = os.environ["TEST_KERNELS"] == "1"
CC = os.environ["TEST_CC"] + (f" -fsanitize={SANITIZED}" if SANITIZED else "")


def write_program(path, content):
    return write(path, content, 0o755)


class StackTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.scratch = self.folder / "tmp"
        self.scratch.mkdir()
        self.addCleanup(lambda: self.assertEqual(list(self.scratch.iterdir()), []))
        self.tools = self.folder / "tools"
        self.tools.mkdir()
        # No Python and no MPI, whose probes would take most of the time.
        for name in ["as", "ld", "mktemp", "sed"]:
            found = (Path(folder) / name for folder in os.get_exec_path())
            (self.tools / name).symlink_to(next(path for path in found if path.exists()))
        self.env = {
            "PATH": self.tools,
            "CC": CC,
            "LD_LIBRARY_PATH": DOUBLE,
            "TMPDIR": self.scratch,
            "HOME": self.folder,
            "NCCL_SOCKET_IFNAME": "lo",
            "CUDA_HOME": HERE / "toolkit",
            "MOCK_NVCC_LOG": self.folder / "nvcc.log",
            "ASAN_OPTIONS": "verify_asan_link_order=0:intercept_tls_get_addr=0",
        }

    def nccl(self, name="nccl", version="2.28.9"):
        """Installs the fake under that name, with a header, and returns its prefix."""
        image = FAKE_NVIDIA_NCCL.read_bytes().replace(b"2.28.9", version.encode())
        write(self.folder / name / "lib/libnccl.so.2", image)
        header = (HEADERS / "nccl.h").read_text()
        for macro, number in zip(["MINOR 32", "PATCH 3"], version.split(".")[1:]):
            header = header.replace(macro, f"{macro[:5]} {number}")
        write(self.folder / name / "include/nccl.h", header)
        return self.folder / name

    def text(self, line, *arguments, status=0, **env):
        return self.tutti(*line.split(), *arguments, status=status, env=self.env | env).stdout

    def json(self, line, *arguments, **options):
        return JsonReport(self.text(line, *arguments, "--json", **options))

    def assert_finding(self, finding, status, *parts):
        self.assertEqual(finding["status"], status, finding_text(finding))
        for part in parts:
            self.assertIn(part, finding_text(finding))
