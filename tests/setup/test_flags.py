"""`tutti flags`, on our own libraries and on made-up installs of NVIDIA's."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

import programs
from diagnosis import DRIVER, Report, Test, environment, tutti
from support import BUILD, CC, SANITIZED, library, write

SANITIZE = [f"-fsanitize={SANITIZED}"] if SANITIZED else []
NVCC = shutil.which("nvcc")
KERNEL = "__global__ void idle() {}\nvoid start() { idle<<<1, 1>>>(); }\n"


class Flags(Test):
    def setUp(self):
        super().setUp()
        self.root = self.folder / "root"
        self.root.mkdir()

    def flags(self, *flags, **variables):
        return Report("flags", "--root", self.root, *flags, **variables)

    def build(self, compiler, source, flags, **variables):
        """Returns what the program prints."""
        file = write(self.folder / ("app.c" if compiler == CC else "app.cu"), source)
        subprocess.run([compiler, file, "-o", self.folder / "app", *flags], check=True)
        env = environment(**variables)
        return subprocess.check_output([self.folder / "app"], env=env, text=True).strip()


class Ours(Flags):
    def assert_usable(self, prefix):
        """With no CUDA in sight: by the flags, and as a build from source uses the homes."""

        def words(*flags):
            command = [prefix / "bin/tutti", "flags", "--root", self.root, "--lib", "tutti", *flags]
            done = subprocess.run(command, env=environment(), capture_output=True, check=True)
            return shlex.split(done.stdout.decode())

        variables = dict(word.split("=", 1) for word in words("env") if word != "export")
        for name, source, libraries in (
            ("nccl", programs.NCCL, ["-lnccl"]),
            ("nvshmem", programs.NVSHMEM, ["-lnvshmem_host", "-lnvshmem_device"]),
        ):
            flags, home = words(name), variables[f"{name.upper()}_HOME"]
            self.assertIn(f"-L{prefix}/lib/tutti", flags)
            self.assertTrue(home.startswith(f"{prefix}/"))
            version = self.flags(name, "--lib", "tutti")["version"]
            self.assertEqual(self.build(CC, source, flags + SANITIZE), version)
            flags = [f"-I{home}/include", f"-L{home}/lib", *libraries, *SANITIZE]
            self.assertEqual(self.build(CC, source, flags, LD_LIBRARY_PATH=f"{home}/lib"), version)
            report = self.flags(name, **{f"{name.upper()}_HOME": home})
            self.assertEqual((report["lib"], report.ids[name]["status"]), ("tutti", "pass"))

    def test_build_tree(self):
        self.assert_usable(BUILD)

    @unittest.skipIf(SANITIZED, "the same code as in the build tree")
    def test_moved_install_and_one_without_links(self):
        install = [os.environ["TEST_CMAKE"], "--install", BUILD, "--prefix", self.folder / "first"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        moved = (self.folder / "first").rename(self.folder / "it's moved")
        self.assert_usable(moved)
        self.assertFalse([p for p in moved.rglob("*") if p.is_symlink() and p.is_dir()])
        shutil.copytree(moved, self.folder / "wheel", ignore=shutil.ignore_patterns("*_perf"))
        shutil.rmtree(moved)
        self.assert_usable(self.folder / "wheel")

    @unittest.skipIf(SANITIZED or not NVCC, "needs nvcc, which links no sanitizer")
    def test_nvcc(self):
        flags = self.flags("nvshmem", "--lib", "tutti", PATH=os.path.dirname(NVCC))["flags"]
        self.assertIn("-rdc=true", flags)
        self.assertRegex(self.build(NVCC, programs.NVSHMEM, flags), r"^3\.")
        self.assert_shared_runtime()

    def assert_shared_runtime(self):
        needed = subprocess.check_output(["readelf", "-d", self.folder / "app"], text=True)
        self.assertRegex(needed, r"NEEDED.*\[libcudart\.so\.\d+\]")
        self.assertNotIn(b"invalid pitch argument", (self.folder / "app").read_bytes())

    def toolkit_like_a_wheel(self):
        """The real one, by links, without the file libcudart.so."""
        # The nvcc on the PATH may be a script, so it is asked where it is.
        steps = subprocess.check_output([NVCC, "--dryrun", "-c", "x.cu"], stderr=subprocess.STDOUT)
        real = Path(os.fsdecode(re.search(rb"^#\$ _HERE_=(.*)", steps, re.MULTILINE)[1])).parent
        home = self.folder / "wheel"
        (home / "lib").mkdir(parents=True)
        shutil.copytree(real / "bin", home / "bin", copy_function=os.symlink)
        for name in ("bin/nvcc", "bin/nvcc.profile"):  # nvcc finds its toolkit from its own place
            (home / name).unlink()
            shutil.copy(real / name, home / name)
        for name in ("include", "nvvm"):
            (home / name).symlink_to(real / name)
        for file in (real / "lib64").glob("libcu[dl]*"):
            if file.name != "libcudart.so":
                (home / "lib" / file.name).symlink_to(file)
        return home

    @unittest.skipIf(SANITIZED or not NVCC, "needs nvcc, which links no sanitizer")
    def test_nvcc_links_the_shared_runtime(self):
        """Otherwise the program would not see virtual GPUs."""
        wheel = self.toolkit_like_a_wheel()
        for nvcc, name, *more in (
            (NVCC, "nccl"),
            (NVCC, "nccl", "--compiler", "nvcc"),
            (wheel / "bin/nvcc", "nccl"),
            (wheel / "bin/nvcc", "nvshmem"),
        ):
            with self.subTest(nvcc=nvcc, name=name, more=more):
                report = self.flags(name, "--lib", "tutti", *more, PATH=os.path.dirname(nvcc))
                source = KERNEL + getattr(programs, name.upper())
                self.assertEqual(self.build(nvcc, source, report["flags"]), report["version"])
                self.assert_shared_runtime()


class Nvidias(Flags):
    def setUp(self):
        super().setUp()
        self.cuda = self.toolkit("13.0")

    def toolkit(self, version):
        folder = self.root / f"usr/local/cuda-{version}"
        major, minor = map(int, version.split("."))
        code = f"#define CUDART_VERSION {major * 1000 + minor * 10}"
        for name in ("include/cuda_runtime_api.h", "include/cuda_runtime.h"):
            write(folder / name, code)
        write(folder / "bin/nvcc", f"#!/bin/sh\necho 'release {version},'", 0o755)
        return folder

    def nccl(self, home, version, cuda="13.0"):
        major, minor, patch = map(int, version.split("."))
        code = major * 10000 + minor * 100 + patch
        macros = {"MAJOR": major, "MINOR": minor, "PATCH": patch, "VERSION_CODE": code}
        header = "".join(f"#define NCCL_{name} {value}\n" for name, value in macros.items())
        write(home / "include/nccl.h", header + "int ncclGetVersion(int *);")
        source = f'const char banner[] = "NCCL version {version}+cuda{cuda}";'
        library(
            home / "lib/libnccl.so.2", source + f"int ncclGetVersion(int *v) {{ *v = {code}; }}"
        )
        return home

    def nvshmem(self, include, lib, version, *files):
        fields = zip(("MAJOR", "MINOR", "PATCH"), version.split("."))
        macros = "".join(f"#define NVSHMEM_VENDOR_{k}_VERSION {v}\n" for k, v in fields)
        write(include / "non_abi/nvshmem_version.h", macros)
        for name in files:
            if name.endswith(".a"):
                write(lib / name, "!<arch>")
            else:
                library(lib / name, f'const char banner[] = "NVSHMEM v{version}";')

    def test_wheel_links_and_is_not_shadowed(self):
        site = self.folder / "venv/lib/python3.12/site-packages"
        self.nccl(site / "nvidia/nccl", "2.27.5")
        other = self.nccl(self.root / "opt/nccl", "2.30.7")
        report = self.flags("nccl", "--python", sys.executable, PYTHONPATH=site)
        self.assertIn("-l:libnccl.so.2", report["libs"])
        self.assertIn(f"-I{self.cuda}/include", report["cflags"])
        ran = self.build(CC, programs.NCCL, report["flags"], LD_LIBRARY_PATH=other / "lib")
        self.assertEqual(ran, "2.27.5")
        report = self.flags("env", NCCL_HOME=site / "nvidia/nccl")
        self.assertIn("ln -s libnccl.so.2", report.text("nccl"))

    def test_choice_among_copies(self):
        self.nccl(self.root / "opt/nccl-a", "2.32.3", "12.9")
        self.nccl(self.root / "opt/nccl-b", "2.30.7")
        old = self.nccl(self.root / "opt/nccl-c", "2.27.7")
        for version, variables in (
            ("2.30.7", {}),
            ("2.27.7", {"LD_LIBRARY_PATH": old / "lib"}),
            ("2.32.3", {"CUDA_HOME": self.toolkit("12.4")}),
            ("2.27.7", {"NCCL_HOME": old}),
        ):
            self.assertEqual(self.flags("nccl", **variables)["version"], version)
        report = self.flags("nccl", "--lib", "nvidia", NCCL_HOME=BUILD / "lib/tutti/home")
        self.assertEqual(report["version"], "2.30.7")
        self.assertIn("no library under lib/", self.flags("nccl", NCCL_HOME="/x").text("nccl"))

    def test_nothing_to_build_against(self):
        (self.nccl(self.root / "usr", "2.28.9") / "include/nccl.h").unlink()
        done = tutti("flags", "nccl", "--root", self.root, "--lib", "nvidia")
        self.assertEqual((done.returncode, done.stdout), (1, b""))
        self.assertIn(b"has no header beside it", done.stderr)
        done = tutti("flags", "nccl", "--root", self.root, "--libs")
        self.assertIn(b"so this is Tutti's", done.stderr)
        self.assertTrue(done.stdout.startswith(f"-L{BUILD}/lib/tutti -lnccl ".encode()))
        self.nccl(self.root / "usr", "2.28.9")
        shutil.rmtree(self.cuda)
        self.assertIn("there is no toolkit", self.flags("nccl").text("nccl"))

    def test_names_of_each_nvshmem(self):
        host, device = "libnvshmem_host.so", "libnvshmem_device.a"
        for version, files, expected in (
            ("2.4.1", ["libnvshmem.a"], ["-lnvshmem"]),
            ("2.11.0", ["libnvshmem.a", host, device], ["-lnvshmem_host", "-lnvshmem_device"]),
            ("3.4.5", [f"{host}.3", device], [f"-l:{host}.3", "-lnvshmem_device"]),
        ):
            home = self.folder / version
            self.nvshmem(home / "include", home / "lib", version, *files)
            report = self.flags("nvshmem", NVSHMEM_HOME=home)
            self.assertEqual([w for w in report["libs"] if w.startswith("-l")], expected)
        (home / "lib" / device).unlink()
        self.assertIn("no device library", self.flags("nvshmem", NVSHMEM_HOME=home).text("nvshmem"))

    def test_architectures_and_debians_layout(self):
        include, lib = self.root / "usr/include/nvshmem_13", self.root / "usr/lib64/nvshmem/13"
        self.nvshmem(include, lib, "3.4.5", "libnvshmem_host.so", "libnvshmem_device.a")
        report = self.flags("nvshmem", LD_LIBRARY_PATH=DRIVER, CUDA_DOUBLE_GPUS=2)
        self.assertEqual(report["cflags"], ["-rdc=true", "-arch=sm_90", f"-I{include}"])
        self.assertEqual(report["libs"][:3], ["-rdc=true", "-arch=sm_90", f"-L{lib}"])
        self.assertEqual(report.ids["nvshmem"]["status"], "pass")
        codes = [w.split("=")[-1] for w in self.flags("nvshmem", "--arch", "sm_100,8.0")["cflags"]]
        self.assertEqual(codes[1:4], ["sm_80", "sm_100", "compute_100"])
        self.assertIn("has dropped", self.flags("nvshmem", "--arch", "70").text("nvshmem"))
        report = self.flags("nvshmem", "--arch", "60", CUDA_HOME=self.toolkit("12.4"))
        self.assertIn("it needs 7.0", report.text("nvshmem"))

    def test_nvcc_is_told_of_the_shared_runtime(self):
        self.nccl(self.root / "opt/nccl", "2.28.9")
        lib = self.cuda / "lib64"
        for file, expected in (
            ("libcudadevrt.a", []),
            ("libcudart.so.13", ["-cudart=none", "-l:libcudart.so.13"]),
            ("libcudart_static.a", ["-l:libcudart.so.13"]),
            ("libcudart.so", ["-cudart=shared"]),
        ):
            write(lib / file, "")
            libs = self.flags("nccl", "--compiler", "nvcc")["libs"]
            self.assertEqual([word for word in libs if "cudart" in word], expected)
            self.assertEqual(f"-rpath={lib}" in libs, bool(expected))

    def test_folders_that_a_compiler_would_misread(self):
        spaced = self.nccl(self.folder / "a b", "2.28.9")
        report = self.flags("nccl", "--compiler", "nvcc", NCCL_HOME=spaced)
        self.assertIn(f'-rpath="{spaced}/lib"', report["libs"])
        hostile = spaced.rename(self.folder / "`touch hit`")
        report = self.flags("nccl", "--compiler", "nvcc", NCCL_HOME=hostile)
        self.assertEqual((report.alarms, report.get("flags")), ({"nccl": "fail"}, None))
        line = tutti("flags", "nccl", "--root", self.root, NCCL_HOME=hostile).stdout.decode()
        self.assertIn(f"'-I{hostile}/include'", line)

    def test_variables(self):
        mpi = self.folder / "mpi"
        write(mpi / "include/mpi.h", "")
        write(self.folder / "bin/mpicc", f"#!/bin/sh\necho gcc -I{mpi}/include -lmpi", 0o755)
        write(self.root / "proc/meminfo", f"MemAvailable: {64 << 20} kB")
        report = self.flags("env", "--arch", "8.0,9.0", PATH=self.folder / "bin")
        variables = report["variables"]
        self.assertEqual(
            (variables["CUDA_HOME"], variables["MPI_HOME"]), (str(self.cuda), str(mpi))
        )
        self.assertIn("arch=compute_80,code=sm_80 ", variables["NVCC_GENCODE"])
        self.assertEqual(variables["CUDAARCHS"], "80;90")
        self.assertEqual(int(variables["MAX_JOBS"]), min(16, len(os.sched_getaffinity(0))))
        write(self.root / "proc/self/cgroup", "0::/job/step")
        write(self.root / "sys/fs/cgroup/job/step/memory.max", "max")
        write(self.root / "sys/fs/cgroup/job/memory.max", 6 << 30)
        self.assertEqual(self.flags("env")["variables"]["MAX_JOBS"], "1")

    def test_wrong_usage(self):
        for flags, words in (
            ([], "name one of"),
            (["nccl", "env"], "name one of"),
            (["env", "--libs"], "not for env"),
            (["nccl", "--arch", "9.0;rm"], "compute capabilities"),
            (["nccl", "--arch", "90", "--compiler", "cc"], "for nvcc"),
        ):
            self.assert_refused(tutti("flags", *flags), words)
