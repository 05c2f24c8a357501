"""Help, dispatch and the installed tree."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support import BENCHMARKS, BUILD, CommandTest


class Main(CommandTest):
    def test_every_listed_command_has_help(self):
        names = re.findall(r"^  (\w+)  ", self.tutti("--help").stdout, re.MULTILINE)
        self.assertLessEqual({"run", "bench", "help"}, set(names))
        for name in names:
            with self.subTest(name):
                self.assertIn("usage: tutti", self.tutti("help", name).stdout.lower())

    def test_settings(self):
        self.assertIn("TUTTI_ZERO_COPY=off|on (default on)", self.tutti("help", "settings").stdout)

    def test_version(self):
        self.assertRegex(self.tutti("--version").stdout, r"^tutti \d+\.\d+\.\d+\n$")

    def test_wrong_usage(self):
        self.assertIn("Usage:", self.tutti(status=2).stderr)
        self.refused("no command 'bnech'", "bnech")
        self.refused("no command 'bnech'", "help", "bnech")

    def test_control_characters_stay_inert(self):
        self.refused(r"'é\x1b[2J\x0a\xc2\x9b\xff'", "é\x1b[2J\n\x9b\udcff", encoding="utf-8")
        self.refused(r"'a\xe2\x80\xaeb\xed\xa0\x80'", "a\u202eb\udced\udca0\udc80")

    def test_full_disk_is_an_error(self):
        with open("/dev/full", "w") as full:
            self.refused("No space left", "--version", stdout=full)
            self.refused("No space left", "bench", "reduce", "-b8", "-e8", stdout=full)

    def test_quickstart_configures_until_that_has_worked(self):
        scripts = self.folder / "scripts"
        scripts.mkdir()
        self.program = shutil.copy(Path(__file__).parents[2] / "scripts/quickstart", scripts)
        stubs = 'install_missing() { :; }; build_packages=(a); cmake() { echo "$1"; return 7; }'
        (scripts / "packages.sh").write_text(stubs)
        (self.folder / "build").mkdir()
        for left, step in ("CMakeCache.txt", "--preset\n"), ("build.ninja", "--build\n"):
            (self.folder / "build" / left).touch()
            self.assertEqual(self.tutti(status=7).stdout, step)

    def test_moved_install_answers_to_the_names_of_nccl_tests(self):
        install = [os.environ["TEST_CMAKE"], "--install", BUILD, "--prefix", self.folder / "old"]
        subprocess.run(install, check=True, capture_output=True)
        prefix = (self.folder / "old").rename(self.folder / "new place")
        links = sorted(link.name for link in (prefix / "lib/tutti/bin").iterdir())
        self.assertEqual(links, sorted(f"{name}_perf" for name in BENCHMARKS))
        for link in links:
            self.program = prefix / "lib/tutti/bin" / link
            out = self.tutti("-b1K", "-e1K", "-g2").stdout
            self.assertIn(f"starting: {link}\n", out)
            self.assertIn(f"{prefix}/lib/tutti/libnccl.so.2\n", out)
