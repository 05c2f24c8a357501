"""What an install holds besides the programs, tried after it has been moved."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from doubles import gather_doubles
from support import BENCHMARKS, BUILD, TIME_LIMIT, environment, write

ROOT = Path(__file__).resolve().parents[2]
CMAKE = os.environ["TEST_CMAKE"]
PROGRAMS = {
    "nccl": """
        #include <nccl.h>
        #include <stdio.h>
        int main(void) {
            ncclComm_t comm;
            int in = 42, out = 0;
            if (ncclCommInitAll(&comm, 1, NULL)) return 1;
            ncclAllReduce(&in, &out, 1, ncclInt, ncclSum, comm, NULL);
            printf("%d", out);
            return ncclCommDestroy(comm);
        }""",
    "nvshmem": """
        #include <nvshmem.h>
        #include <stdio.h>
        int main(void) {
            nvshmem_init();
            int *cell = nvshmem_malloc(sizeof(int));
            nvshmem_int_p(cell, 42, 0);
            nvshmem_barrier_all();
            printf("%d", *cell);
            nvshmem_finalize();
        }""",
}
PROJECT = """
    cmake_minimum_required(VERSION 3.21)
    project(consumer C)
    find_package(tutti 0.1 REQUIRED)
    add_executable(nccl nccl.c)
    target_link_libraries(nccl tutti::nccl)
    add_executable(nvshmem nvshmem.c)
    target_link_libraries(nvshmem tutti::nvshmem_host tutti::nvshmem_device)
"""
# What is typed before the tab key, and what is then offered.
COMPLETIONS = {
    "tutti do": ["doctor"],
    "tutti help se": ["settings", "setup"],
    "tutti bench all_": ["all_gather", "all_reduce"],
    "tutti bench --np 2 --mem": ["--memory"],
    "tutti bench --memory ": ["auto", "gpu", "host"],
    "tutti bench -d f8": ["f8e4m3", "f8e5m2"],
    "tutti bench link --d": ["--duration"],
    "tutti flags n": ["nccl", "nvshmem"],
    "tutti run -n 2 -- only-progr": ["only-program"],
}


def needs(program):
    return unittest.skipUnless(shutil.which(program), f"needs {program}")


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp(prefix="tutti-")).resolve()
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        cls.output(CMAKE, "--install", BUILD, "--prefix", "old")
        cls.prefix = (cls.folder / "old").rename(cls.folder / "new")
        cls.share = cls.prefix / "share"
        for name, text in PROGRAMS.items():
            (cls.folder / f"{name}.c").write_text(text)
        cls.doubles = gather_doubles(cls.folder / "doubles")
        (cls.folder / "only-program").touch(0o755)

    @classmethod
    def output(cls, *command, **variables):
        env = environment(HOME=cls.folder, PATH=f"{cls.folder}:{os.environ['PATH']}", **variables)
        options = {
            "cwd": cls.folder,
            "env": env,
            "stdin": subprocess.DEVNULL,
            "timeout": TIME_LIMIT,
        }
        run = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert run.returncode == 0, f"{command}\n{run.stdout}\n{run.stderr}"
        return run.stdout

    def assert_virtual_gpus_work(self, prefix):
        self.output("sh", self.doubles / "virtual_gpus.sh", prefix / "bin/tutti")

    def test_virtual_gpus(self):
        self.assert_virtual_gpus_work(self.prefix)

    def test_pkg_config(self):
        for name in PROGRAMS:
            asked = ["pkg-config", "--cflags", "--libs", f"tutti-{name}"]
            flags = self.output(*asked, PKG_CONFIG_PATH=self.prefix / "lib/pkgconfig")
            self.output("cc", f"{name}.c", *shlex.split(flags))
            self.assertEqual(self.output("./a.out"), "42")

    def test_cmake_package(self):
        (self.folder / "CMakeLists.txt").write_text(PROJECT)
        self.output(CMAKE, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.output(CMAKE, "--build", "build")
        for name in PROGRAMS:
            self.assertEqual(self.output(f"build/{name}"), "42")

    def test_pytorch_can_find_the_backend(self):
        code = "import importlib.metadata as m\nfor e in m.distribution('tutti').entry_points:"
        code += "print(e.group, e.load().__name__)"
        site = self.prefix / "lib/python3/dist-packages"
        found = self.output(sys.executable, "-c", code, PYTHONPATH=site).splitlines()
        self.assertEqual(found, ["torch.backends register", "torch.distributed.backends register"])

    def test_manual_has_every_word_of_the_help(self):
        page = (self.share / "man/man1/tutti.1").read_text()
        words = set(re.findall(r"\w+", re.sub(r"\\f.|\\\(..", " ", page)))
        tutti = self.prefix / "bin/tutti"
        for topic in ["settings", *re.findall(r"^  (\w+)  ", self.output(tutti, "help"), re.M)]:
            text = self.output(tutti, "help", topic)
            self.assertEqual(set(re.findall(r"\w+", text)) - words - {"Usage", "Exit"}, set())
            for flag in re.findall(r"^  (?:-., |    )(--\S+)", text, re.MULTILINE):
                self.assertIn(rf"\fB{flag}\fR", page.replace(r"\-", "-"))

    @needs("mandoc")
    def test_manual_is_well_formed(self):
        self.assertEqual(
            self.output("mandoc", "-Tlint", "-Werror", self.share / "man/man1/tutti.1"), ""
        )

    def assert_completes(self, *command):
        for line, expected in COMPLETIONS.items():
            offered = [row.split("\t")[0] for row in self.output(*command, line).splitlines()]
            self.assertEqual(sorted(set(offered)), expected, line)

    def test_bash(self):
        script = """source "$0"; read -ra COMP_WORDS <<<"$1"; [[ $1 == *' ' ]] && COMP_WORDS+=('')
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _tutti; printf '%s\\n' "${COMPREPLY[@]}" """
        self.assert_completes(
            "bash", "-c", script, self.share / "bash-completion/completions/tutti"
        )

    @needs("fish")
    def test_fish(self):
        script = "source $argv[1]; complete -C $argv[2]"
        file = self.share / "fish/vendor_completions.d/tutti.fish"
        self.assert_completes("fish", "--no-config", "-c", script, file)

    @needs("zsh")
    def test_zsh(self):
        driver = Path(__file__).resolve().with_name("complete.zsh")
        self.assert_completes("zsh", "-f", driver, self.share / "zsh/site-functions")

    def test_tree_for_a_wheel(self):
        tree = shutil.copytree(self.prefix, self.folder / "wheel", symlinks=True)
        script, database = ROOT / "packaging/finish_wheel.py", write(self.folder / "database", "")
        self.output(sys.executable, script, tree, BUILD / "bin/tutti", database)
        self.assertEqual([path for path in tree.rglob("*") if path.is_symlink()], [])
        bundled = [path.name for path in (tree / "lib/tutti/bundled").iterdir()]
        self.assertIn("libjansson.so.4", bundled)
        self.assertIn("magic.mgc", bundled)
        self.assertNotIn("libc.so.6", bundled)
        for name in bundled:
            self.assertTrue((tree / "share/doc/tutti/bundled" / name / "ORIGIN").exists())
        for name in BENCHMARKS[:2]:
            out = self.output(tree / f"lib/tutti/bin/{name}_perf", "-b8", "-e8", "-n1")
            self.assertIn(f"starting: {name}_perf", out)
        self.assert_virtual_gpus_work(tree)


if __name__ == "__main__":
    unittest.main()
