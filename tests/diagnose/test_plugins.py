"""NVSHMEM's plug-ins: whether they load, and that no fix names one that does not."""

import json
import subprocess

from diagnosis import Test, environment, judge, snapshot
from support import compile_c, library, write
from test_libraries import RPATH, Libraries

COPY = "libraries.nvshmem.copies.0"
LOADS = {"loads": True}
NO_SYMBOL = {"loads": False, "missing_symbols": ["gone"]}
NO_LIBRARY = {"loads": False, "missing_libraries": ["libgone.so.1"]}
UNSET = {"settings.variables": []}
MPICH = {"mpi.name": "MPICH", "mpi.library": "libmpi.so.12", "mpi.protocol": "PMI-1"}
OPEN = """#include <dlfcn.h>
int main(int count, char **words) { return !dlopen(words[count - 1], RTLD_NOW); }"""


def bootstraps(**states):
    """None is a plug-in of which nothing was recorded but that it is there."""
    named = {f"bootstrap_{kind}": state for kind, state in states.items()}
    known = {name: state for name, state in named.items() if state}
    return {f"{COPY}.plugins": list(named), f"{COPY}.plugin_loading": known}


class Advice(Test):
    def test_only_what_will_load(self):
        other_mpi = {f"{COPY}.mpi_library": "libmpi.so.12"}
        for words, *changes in (
            ("export NVSHMEM_BOOTSTRAP=MPI ", bootstraps(mpi=LOADS, pmix=LOADS)),
            ("export NVSHMEM_BOOTSTRAP=MPI ", bootstraps(mpi=None, pmix=None)),
            ("PMI=PMIX ", bootstraps(mpi=NO_LIBRARY, pmix=LOADS)),
            ("PMI=PMIX ", bootstraps(pmix=LOADS)),
            ("PMI=PMIX ", bootstraps(mpi=LOADS, pmix=LOADS), other_mpi),
            ("PMI=PMIX ", bootstraps(mpi=LOADS, pmix=LOADS), {"NVSHMEM_BOOTSTRAP_MPI_PLUGIN": "x"}),
            ("Build", bootstraps(mpi=NO_SYMBOL, pmix=NO_SYMBOL)),
            ("Build", bootstraps(pmix=None)),
            ("Build", bootstraps(pmi=LOADS, pmi2=LOADS)),
            (
                "Build",
                bootstraps(mpi=LOADS, pmix=NO_SYMBOL),
                other_mpi,
                {"NVSHMEM_BOOTSTRAP": "MPI"},
            ),
            ("=PMI NVSHMEM_BOOTSTRAP_PMI=PMI ", MPICH, {"NVSHMEM_BOOTSTRAP": "MPI"}),
            ("Build", MPICH, bootstraps(mpi=LOADS), {"NVSHMEM_BOOTSTRAP": "MPI"}),
        ):
            with self.subTest(changes):
                self.assertIn(words, judge(UNSET, *changes).ids["mpi"]["fix"])

    def test_selected_plugin(self):
        for status, words, *changes in (
            ("pass", "", bootstraps(mpi=NO_SYMBOL, pmix=LOADS)),
            ("skip", "", {}),
            ("skip", "", bootstraps(pmix=NO_SYMBOL), {"NVSHMEM_BOOTSTRAP_PMIX_PLUGIN": "own.so"}),
            ("fail", "BOOTSTRAP=MPI", bootstraps(mpi=LOADS, pmix=NO_SYMBOL)),
            ("fail", "BOOTSTRAP=MPI", bootstraps(mpi=LOADS)),
            ("fail", "Install libgone.so.1", bootstraps(pmix=NO_LIBRARY)),
            ("fail", "srun --mpi=pmi2", bootstraps(pmi2=LOADS, pmix=NO_SYMBOL), {"mpi": {}}),
        ):
            with self.subTest(changes):
                report = judge(*changes)
                self.assertEqual(report.ids["nvshmem-plugins"]["status"], status)
                self.assertIn(words, report.ids["nvshmem-plugins"]["fix"])
                self.assertEqual(report.ids["mpi"]["status"] == "pass", status == "pass")

    def test_program_may_bring_its_own_mpi(self):
        lost = {"loads": False, "missing_libraries": ["libmpi.so.40"]}
        report = judge(bootstraps(mpi=lost), {"NVSHMEM_BOOTSTRAP": "MPI"})
        self.assertEqual(report.alarms, {"nvshmem-plugins": "warn"})

    def test_each_copy_gets_its_own_advice(self):
        (first,) = json.loads(snapshot())["libraries"]["nvshmem"]["copies"]
        second = first | {"path": "/other/libnvshmem_host.so.3", "plugins": ["bootstrap_pmi"]}
        fix = judge(UNSET, {"libraries.nvshmem.copies": [first, second]}).ids["mpi"]["fix"]
        self.assertRegex(fix, "BOOTSTRAP=MPI .* at /opt/nvshmem/.*\nBuild .* at /other/")


class Files(Libraries):
    def setUp(self):
        super().setUp()
        self.lib = self.folder / "nvshmem/lib"
        source = 'const char banner[] = "NVSHMEM v3.4.5";'
        self.host = library(self.lib / "libnvshmem_host.so.3", source)
        write(self.folder / "bin/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 4.1.6'", 0o755)
        self.open = compile_c(self.folder / "open", OPEN, "-ldl")
        self.old = library(self.folder / "old/libpmix.so.2", "void pmix_value_load(void) {}")
        self.new = library(self.folder / "new/libpmix.so.2", "void PMIx_Value_load(void) {}")
        mpi = library(self.folder / "mpi/libmpi.so.40", "void MPI_Init(void) {}")
        self.plugin("bootstrap_mpi", "MPI_Init", mpi, RPATH + str(mpi.parent))
        self.plugin("bootstrap_pmix", "pmix_value_load", self.old)

    def plugin(self, name, symbol, *flags):
        source = f"""#include <stdio.h>
            void {symbol}(void); __attribute__((weak)) void optional(void);
            void use(void) {{ {symbol}(); optional(); }}
            __attribute__((constructor)) void run(void) {{ fopen("{self.folder}/ran", "w"); }}"""
        return library(self.lib / f"nvshmem_{name}.so.3", source, *flags)

    def examine(self, name, **variables):
        variables |= {"NVSHMEM_HOME": self.lib.parent, "PATH": self.folder / "bin"}
        self.report = self.doctor(**variables)
        self.assertFalse((self.folder / "ran").exists())
        copies = self.facts["libraries"]["nvshmem"]["copies"]
        (copy,) = [c for c in copies if c["path"] == str(self.host)]
        return copy["plugin_loading"][name]

    def agree(self, name, loads, **variables):
        facts = self.examine(name, **variables)
        command = [self.open, self.lib / f"nvshmem_{name}.so.3"]
        ran = subprocess.run(command, env=environment(**variables), check=False)
        (self.folder / "ran").unlink(missing_ok=True)
        self.assertEqual((facts["loads"], ran.returncode == 0), (loads, loads))
        return facts

    def test_pmix_that_the_loader_picks(self):
        old, new = self.old.parent, self.new.parent
        self.agree("bootstrap_pmix", True, LD_LIBRARY_PATH=f"{old}:{new}")
        self.agree("bootstrap_pmix", True, LD_LIBRARY_PATH=new, LD_PRELOAD=self.old)
        settings = {"LD_LIBRARY_PATH": f"{new}:{old}", "NVSHMEM_BOOTSTRAP_PMI": "PMIX"}
        facts = self.agree("bootstrap_pmix", False, **settings)
        self.assertEqual(facts["missing_symbols"], ["pmix_value_load"])
        self.assertEqual(self.report.alarms["nvshmem-plugins"], "fail")
        for words in ("pmix_value_load", str(self.new), "export NVSHMEM_BOOTSTRAP=MPI"):
            self.assertIn(words, self.report.text("nvshmem-plugins"))
        self.agree("bootstrap_mpi", True, NVSHMEM_BOOTSTRAP="MPI", **settings)
        self.assertNotIn(str(self.host), self.report.text("nvshmem-plugins"))

    def test_transport(self):
        needed = library(self.folder / "ucx/libmadeup.so.0", "void ucp_new(void) {}")
        older = library(self.folder / "older/libmadeup.so.0", "")
        self.plugin("transport_ucx", "ucp_new", needed)
        self.agree("transport_ucx", True, LD_LIBRARY_PATH=needed.parent)
        for words, path in (("Install libmadeup.so.0", "/none"), ("imports ucp_new", older.parent)):
            self.agree("transport_ucx", False, NVSHMEM_REMOTE_TRANSPORT="ucx", LD_LIBRARY_PATH=path)
            self.assertIn(words, self.report.text("nvshmem-plugins"))

    def test_one_plugin_does_not_provide_for_the_next(self):
        self.plugin("bootstrap_shmem", "MPI_Init")
        self.agree("bootstrap_shmem", False)

    def test_library_without_section_headers_is_unknown(self):
        whole = self.old.read_bytes()
        write(self.old, whole[:40] + bytes(8) + whole[48:60] + bytes(4) + whole[64:])
        self.assertNotIn("loads", self.examine("bootstrap_pmix", LD_LIBRARY_PATH=self.old.parent))
