"""Builds each package from the last commit, and proves it outside the checkout.

It is slow, fetches from Debian and PyPI, and needs root and debootstrap, so it runs only with
TUTTI_TEST_PACKAGES=1. CMAKE_ARGS goes to every build of a package. TUTTI_TEST_ROOT may name a folder
that keeps the minimal Debian system between runs, and TUTTI_TEST_KEEP one that gets the wheel and the
.deb."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from doubles import gather_doubles

ROOT = Path(__file__).resolve().parents[2]
USES_CCACHE = os.environ.get("CMAKE_C_COMPILER_LAUNCHER") == "ccache"
# The mounts and the processes end with their namespaces, before the folder is removed.
ENTER = """
    mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && mount --rbind /sys "$0/sys" &&
    { [ -z "$2" ] || mount --bind "$2" "$0/mnt"; } &&
    exec env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
        chroot "$0" bash -exc "$1"
"""
INSTALL = "apt-get update -qq; apt-get install -y -qq --no-install-recommends >/dev/null"


def run(*command, **options):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, **options)


class Packages(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tutti-"))
        self.addCleanup(shutil.rmtree, self.folder)
        self.source, self.system = self.folder / "source", self.folder / "debian"
        run("git", "clone", "--quiet", ROOT, self.source)
        os.environ["CCACHE_BASEDIR"] = str(self.folder)

    def make_system(self):
        pristine = Path(os.environ.get("TUTTI_TEST_ROOT", self.system))
        if not pristine.exists():
            run("debootstrap", "--variant=minbase", "bookworm", pristine)
        if pristine != self.system:
            run("cp", "-a", pristine, self.system)
        shutil.copy("/etc/hosts", self.system / "etc")
        gather_doubles(self.system / "doubles")

    def hand_over(self, package):
        for folder in filter(None, [self.system, os.environ.get("TUTTI_TEST_KEEP")]):
            shutil.copy(package, folder)

    def inside(self, script, mounted=""):
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        run(*namespaces, "sh", "-c", ENTER, self.system, script, mounted)

    def environment(self):
        run(sys.executable, "-m", "venv", self.folder / "venv")
        return self.folder / "venv/bin"

    def test_wheel(self):
        options = ["--no-deps", "--config-settings=build-dir=build", "--wheel-dir=dist"]
        run(self.environment() / "pip", "wheel", *options, ".", cwd=self.source)
        (wheel,) = (self.source / "dist").glob("tutti-*-py3-none-linux_*.whl")
        files = [Path(name) for name in zipfile.ZipFile(wheel).namelist()]
        bundled = {path.name for path in files if path.match("lib/tutti/bundled/*")}
        licensed = {path.parent.name for path in files if path.match("bundled/*/copyright")}
        self.assertEqual(bundled, licensed)
        self.make_system()
        self.hand_over(wheel)
        self.inside(f"""
            {INSTALL} python3-venv gcc libc6-dev
            test ! -e /usr/lib/*/libhwloc.so.15
            python3 -m venv /venv
            /venv/bin/pip install --no-index /*.whl
            /venv/bin/tutti verify
            echo 'NCCL WARN Cuda failure 2' | iconv -t UTF-16 >/job.log
            /venv/bin/tutti explain /job.log | grep 'line 1: NCCL WARN'
            sh /doubles/virtual_gpus.sh /venv/bin/tutti
            /venv/lib/tutti/bin/all_reduce_perf -b 8 -e 8 -g 2
            /venv/bin/python -c 'import tutti'
            /venv/bin/pip uninstall --yes tutti
            test -z "$(find /venv -ipath '*tutti*' -type f)"
        """)

    def test_git_url(self):
        programs = self.environment()
        run(programs / "pip", "install", f"git+{self.source.as_uri()}", cwd=self.folder)
        shutil.rmtree(self.source)
        run(programs / "tutti", "verify", cwd=self.folder)
        doubles = gather_doubles(self.folder / "doubles")
        run("sh", doubles / "virtual_gpus.sh", programs / "tutti", cwd=self.folder)

    def test_deb(self):
        arguments = shlex.split(os.environ.get("CMAKE_ARGS", ""))
        run("cmake", "--preset", "release", "-G", "Ninja", *arguments, cwd=self.source)
        run("cmake", "--build", "build", "--target", "package", cwd=self.source)
        (package,) = (self.source / "build").glob("tutti_*.deb")
        self.make_system()
        self.hand_over(package)
        self.inside(f"""
            {INSTALL} /*.deb gcc libc6-dev python3-minimal
            tutti verify
            sh /doubles/virtual_gpus.sh tutti
            test -f /usr/share/man/man1/tutti.1.gz
            python3 -c 'import tutti'
            apt-get purge -y -qq tutti
            test -z "$(find /usr -name '*tutti*')"
        """)

    def test_quickstart(self):
        self.make_system()
        shutil.copytree(self.source, self.system / "tutti", symlinks=True)
        few = self.system / "usr/local/bin/ctest"
        few.write_text('#!/bin/sh\nexec /usr/bin/ctest "$@" -R "cli.main|library.binary|install"\n')
        few.chmod(0o755)
        cache = prelude = ""
        if USES_CCACHE:
            cache = subprocess.check_output(["ccache", "-k", "cache_dir"], text=True).strip()
            prelude = f"""{INSTALL} ccache
                export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_DIR=/mnt CCACHE_BASEDIR=/tutti"""
        self.inside(f"{prelude}\ncd /tutti; scripts/quickstart; scripts/test", cache)


if __name__ == "__main__":
    if os.environ.get("TUTTI_TEST_PACKAGES") != "1":
        print("skipped: slow and networked; set TUTTI_TEST_PACKAGES=1")
        sys.exit(77)
    unittest.main()
