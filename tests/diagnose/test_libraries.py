"""Real ELF files. Whatever the doctor says will load is checked by loading it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import made_up
from diagnosis import Report, Test, environment, nccl
from support import BUILD, compile_c, library, write

MAIN = """#include <stdio.h>
const char *which(void), *ncclGetUniqueId(void);
int main(void) { puts(%s()); }"""
WHICH = """const char *ncclGetUniqueId(void); void ncclCommSplit(void);
__attribute__((weak)) void ncclCommGrow(void);
const char *which(void) {
    ncclCommSplit(); if (ncclCommGrow) ncclCommGrow(); return ncclGetUniqueId();
}"""
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"


class Libraries(Test):
    def setUp(self):
        super().setUp()
        self.root = self.folder / "root"
        made_up.processors(self.root)

    def doctor(self, *flags, **variables):
        snapshot = self.folder / "node.json"
        report = Report("doctor", "--record", snapshot, *flags, **variables)
        self.facts = json.loads(snapshot.read_text())
        return report

    def alone(self, *flags, **variables):
        """Without this machine's own libraries."""
        return self.doctor("--root", self.root, *flags, **variables)

    def copy(self, source, folder):
        return write(self.folder / folder / source.name, source.read_bytes())


class Loader(Libraries):
    def agree(self, program, expected, **variables):
        ran = subprocess.check_output([program], env=environment(**variables), text=True)
        self.doctor("--program", program, **variables)
        said = self.facts["programs"]["list"][0]["nccl"]["path"]
        self.assertEqual(Path(said), Path(ran.strip()).resolve())
        self.assertEqual(Path(said).parent, self.folder / expected)

    def test_search_order(self):
        a = nccl(self.folder / "a", "2.21.5")
        b, c = self.copy(a, "b"), self.copy(a, "c")
        write(
            self.folder / "foreign/libnccl.so.2",
            a.read_bytes()[:18] + b"\x2b\0" + a.read_bytes()[20:],
        )
        main = MAIN % "ncclGetUniqueId"
        rpath = compile_c(self.folder / "bin/rpath", main, a, RPATH + "/none:$ORIGIN/../a")
        runpath = compile_c(self.folder / "bin/runpath", main, a, RUNPATH + "${ORIGIN}/../a")
        (self.folder / "link").symlink_to(runpath)
        self.agree(rpath, "a", LD_LIBRARY_PATH=b.parent)
        self.agree(runpath, "a")
        self.agree(self.folder / "link", "a")
        self.agree(runpath, "b", LD_LIBRARY_PATH=f"{self.folder}/foreign;{b.parent}:{c.parent}")
        self.agree(runpath, "c", LD_LIBRARY_PATH="$ORIGIN/../c")
        self.agree(rpath, "c", LD_PRELOAD=c, LD_LIBRARY_PATH=b.parent)

    def test_rpath_is_inherited_and_runpath_is_not(self):
        a = nccl(self.folder / "a", "2.21.5", "ncclCommSplit")
        b = self.copy(a, "b")
        plain = library(self.folder / "plain/libuser.so", WHICH, a)
        library(self.folder / "own/libuser.so", WHICH, a, RUNPATH + "$ORIGIN/../b")
        for name, tag, user, expected, variables in (
            ("inherits", RPATH, "plain", "a", {"LD_LIBRARY_PATH": b.parent}),
            ("does_not", RUNPATH, "plain", "b", {"LD_LIBRARY_PATH": b.parent}),
            ("overridden", RPATH, "own", "b", {}),
        ):
            paths = f"{tag}$ORIGIN/a:$ORIGIN/{user}"
            program = compile_c(self.folder / name, MAIN % "which", plain, paths)
            self.agree(program, expected, **variables)

    def test_missing_library_and_symbol(self):
        new = nccl(self.folder / "new", "2.21.5", "ncclCommSplit")
        old = nccl(self.folder / "old", "2.14.3")
        program = compile_c(self.folder / "program", WHICH + MAIN.join("\n\n") % "which", new)
        report = self.alone("--program", program)
        self.assertIn("needs libnccl.so.2", report.text("program-libraries"))
        report = self.doctor("--program", program, LD_LIBRARY_PATH=new.parent)
        self.assertEqual(report.ids["program-symbols"]["status"], "pass")
        path = {"LD_LIBRARY_PATH": f"{old.parent}:{new.parent}"}
        ran = subprocess.run([program], env=environment(**path), capture_output=True, check=False)
        self.assertIn(b"undefined symbol: ncclCommSplit", ran.stderr)
        report = self.doctor("--program", program, **path)
        self.assertIn("imports ncclCommSplit, which no", report.text("program-symbols"))
        self.assertEqual(report.alarms["shadowing"], "warn")

    def test_cache(self):
        copy = nccl(self.root / "opt/x/lib", "2.21.5")
        write(self.root / "etc/ld.so.conf", "/opt/x/lib")
        made = subprocess.run(["/sbin/ldconfig", "-r", self.root], capture_output=True, check=False)
        if made.returncode:
            self.skipTest("ldconfig can't build a cache here")
        self.assertIn(f"picks NCCL 2.21.5 for CUDA 12.4 at {copy}", self.alone().text("shadowing"))


class Frameworks(Libraries):
    def setUp(self):
        super().setUp()
        venv = self.folder / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        self.python, self.site = venv / "bin/python", next(venv.glob("lib/*/site-packages"))
        self.wheel = nccl(self.site / "nvidia/nccl/lib", "2.21.5", "ncclCommSplit")
        write(self.site / "nvidia_nccl_cu12-2.21.5.dist-info/RECORD", "")
        self.other = nccl(self.folder / "other", "2.14.3")

    def loaded(self, *flags, **variables):
        self.report = self.doctor("--python", self.python, *flags, **variables)
        return {p["name"]: Path(p["nccl"]["path"]) for p in self.facts["programs"]["list"]}

    def test_pytorch(self):
        path = RPATH + "$ORIGIN/../../nvidia/nccl/lib"
        core = library(self.site / "torch/lib/libtorch_cuda.so", WHICH, self.wheel, path)
        pin = 'Version: 2.6.0\nRequires-Dist: nvidia-nccl-cu12==2.21.5; platform_system == "Linux"'
        write(self.site / "torch-2.6.0.dist-info/METADATA", pin)
        write(self.site / "torch/__init__.py", "raise SystemExit('imported')")
        variables = {"LD_LIBRARY_PATH": self.other.parent}
        self.assertEqual(self.loaded(**variables), {"PyTorch": self.wheel})
        script = f"import ctypes; f = ctypes.CDLL('{core}').which; f.restype = ctypes.c_char_p\n"
        script += "print(f().decode())"
        ran = subprocess.check_output([self.python, "-c", script], env=environment(**variables))
        self.assertEqual(Path(ran.decode().strip()).resolve(), self.wheel)
        self.assertEqual(self.loaded(LD_PRELOAD=self.other), {"PyTorch": self.other})
        self.assertIn("out of LD_PRELOAD", self.report.text("program-symbols"))

        shutil.copy(self.other, self.wheel)  # as a second wheel does
        write(self.site / "nvidia_nccl_cu11-2.14.3.dist-info/RECORD", "")
        self.loaded()
        self.assertIn("pip uninstall nvidia-nccl-cu11 nvidia-nccl-cu12", self.report.text("wheels"))
        self.assertIn(
            "asks for NCCL 2.21.5, but loads 2.14.3", self.report.text("program-versions")
        )
        self.assertIn("--no-deps nvidia-nccl-cu12==2.21.5", self.report.text("program-symbols"))

    def test_pytorch_whose_run_path_misses_the_wheel(self):
        library(self.site / "torch/lib/libtorch_cuda.so", WHICH, self.wheel)
        self.assertEqual(self.loaded("--root", self.root), {"PyTorch": self.wheel})
        self.assertEqual(self.loaded(LD_LIBRARY_PATH=self.other.parent), {"PyTorch": self.other})
        write(self.site / "torch/__init__.py", "if True:\n    _preload_cuda_deps()")
        self.assertEqual(self.loaded(LD_LIBRARY_PATH=self.other.parent), {"PyTorch": self.wheel})

    def test_jax_opens_the_wheel_and_tensorflow_asks_the_loader(self):
        library(self.site / "jax_plugins/xla_cuda12/xla_cuda_plugin.so", "")
        write(self.site / "jax_plugins/xla_cuda12/__init__.py", '  _load("nccl", [])')
        path = RUNPATH + "$ORIGIN/../nvidia/nccl/lib"
        library(self.site / "tensorflow/libtensorflow_framework.so.2", "", path)
        self.assertEqual(self.loaded(), {"JAX": self.wheel, "TensorFlow": self.wheel})
        found = self.loaded(LD_LIBRARY_PATH=self.other.parent)
        self.assertEqual(found, {"JAX": self.wheel, "TensorFlow": self.other})


class Copies(Libraries):
    def test_every_place_and_nothing_is_run(self):
        source = f"""#include <stdio.h>
            const char banner[] = "NCCL version 2.27.3+cuda12.9";
            __attribute__((constructor)) void run(void) {{ fopen("{self.folder}/ran", "w"); }}"""
        built = library(self.folder / "home/lib/libnccl.so.2", source)
        places = {
            "root/usr/lib64": "system",
            "root/opt/nvidia/hpc_sdk/Linux_x86_64/24.5/comm_libs/12.4/nccl/lib": "HPC SDK",
            "conda/lib": "conda",
            "conda/lib/python3.12/site-packages/nvidia/nccl/lib": "pip",
        }
        expected = {str(self.copy(built, place)): origin for place, origin in places.items()}
        header = "#define NCCL_MAJOR 2\n#define NCCL_MINOR 18\n#define NCCL_PATCH 1"
        write(self.folder / "home/include/nccl.h", header)
        write(self.root / "usr/local/lib/libnccl.so.2", "not a library")
        report = self.alone(NCCL_HOME=self.folder / "home", CONDA_PREFIX=self.folder / "conda")
        copies = self.facts["libraries"]["nccl"]["copies"]
        self.assertEqual(
            {c["path"]: c["origin"] for c in copies}, expected | {str(built): "NCCL_HOME"}
        )
        self.assertEqual({(c["version"], c["cuda"]) for c in copies}, {("2.27.3", "12.9")})
        self.assertIn("nccl.h is version 2.18.1", report.text("headers"))
        self.assertFalse((self.folder / "ran").exists())

    def test_our_own_library(self):
        report = self.alone(LD_LIBRARY_PATH=BUILD / "lib/tutti")
        self.assertIn("the loader picks Tutti's NCCL 2.", report.text("shadowing"))

    def test_nvshmem_device_library(self):
        lib = self.root / "opt/nvshmem/lib"
        source = 'const char banner[] = "NVSHMEM v3.2.5"; void nvshmem_malloc(void) {}'
        host = library(lib / "libnvshmem_host.so.3", source)
        source = "__attribute__((used)) static const int %s[] = {3, 3, 24};"
        source %= "_ZL27nvshmemi_device_lib_version"
        member = compile_c(self.folder / "init.o", source, "-c")
        subprocess.run(["ar", "rc", lib / "libnvshmem_device.a", member], check=True)
        program = compile_c(self.folder / "program", "int main(void) {}", member, host)
        report = self.alone("--program", program, LD_LIBRARY_PATH=lib)
        self.assertIn("is version 3.3.24, beside NVSHMEM 3.2.5", report.text("nvshmem-pair"))
        self.assertIn("3.3.24, and loads host library 3.2.5", report.text("program-versions"))
        self.assertEqual(report.alarms["nvshmem-plugins"], "fail")
