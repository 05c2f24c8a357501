"""Programs as people build and start them."""

import re
import subprocess
import unittest

import launchers
from pes import (
    ON_DOUBLE,
    EXAMPLES,
    HELLOS,
    HERE,
    LIB,
    NO_GPU,
    NVCC,
    PATHS,
    PROGRAMS,
    ShmemTest,
    find_toolkit,
    run,
)
from support import ROOT

RPATH = f"-Wl,-rpath,{LIB}"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-DTUTTI_NO_CUDA_HEADERS"]
PAIR = ["-lnvshmem_host", "-lnvshmem_device"]


def output_of(*line):
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def find_mpicc(name):
    """Debian packages MPICH's compiler apart from its header."""
    compiler = launchers.find(name)
    probe = [compiler, "-E", "-include", "mpi.h", "-x", "c", "/dev/null"]
    if subprocess.run(probe, capture_output=True).returncode:
        raise unittest.SkipTest(f"{name} has no mpi.h")
    return compiler


class Launchers(ShmemTest):
    def test_hello(self):
        for name in launchers.NAMES:
            with self.subTest(name):
                out = self.succeeded(launchers.run(name, 4, [PROGRAMS / "example_hello"]))
                self.assertEqual(sorted(re.findall(r"Hello from PE \d of \d", out)), HELLOS)

    def test_no_launcher(self):
        self.assertEqual(output_of(PROGRAMS / "example_hello"), "Hello from PE 0 of 1\n")

    def test_global_exit(self):
        for name in "mpirun", "mpiexec":
            for status in 0, 7:
                with self.subTest(name, status=status):
                    program = [PROGRAMS / "shmem_pe", "host", "h", f"!exit_{status}"]
                    result = launchers.run(name, 2, program)
                    self.assertEqual(result.returncode, status, result.stderr)

    def test_mpi_communicators(self):
        expected = [
            f"half: rank {rank} is PE {1 - rank // 2} of 2, sum {2 + rank % 2 * 2}"
            for rank in range(4)
        ] + [
            f"{job}: rank {r} is PE {r} of 4, sum 6" for job in ("null", "plain") for r in range(4)
        ]
        for name, compiler in ("mpirun", "mpicc.openmpi"), ("mpiexec", "mpicc.mpich"):
            with self.subTest(name):
                line = [find_mpicc(compiler), HERE / "with_mpi.c", *PATHS, RPATH, *PAIR]
                out = self.succeeded(launchers.run(name, 4, [self.compile(*line)], NO_GPU))
                self.assertEqual(sorted(re.findall(r"[a-z]+: rank .*? sum \d", out)), expected)


class Building(ShmemTest):
    def test_examples(self):
        for name, expected in EXAMPLES.items():
            with self.subTest(name):
                self.assertEqual(
                    self.succeeded(run(4, [PROGRAMS / f"example_{name}"], {})), expected
                )

    def test_c99_and_cxx11(self):
        for compiler, language, standard in ("cc", "c", "c99"), ("c++", "c++", "c++11"):
            with self.subTest(standard):
                source = ["-x", language, f"-std={standard}", ROOT / "examples/hello.c"]
                program = self.compile(
                    launchers.find(compiler), *source, *STRICT, *PATHS, "-lnvshmem"
                )
                self.assertEqual(output_of(program), "Hello from PE 0 of 1\n")

    def test_lists_of_types_name_functions(self):
        source = launchers.scratch() / "lists.c"
        source.write_text(r"""
            #include <device_host/nvshmem_tensor.h>
            #define PUT(name, T) (void)nvshmem_##name##_put; types++;
            #define REDUCE(name, T, op) (void)nvshmem_##name##_##op##_reduce; reductions++;
            #define GROUP(scope, end, start, ...) groups += sizeof(#end) > sizeof(#start);
            int main(void) {
                int types = 0, reductions = 0, groups = 0;
                NVSHMEMI_REPT_FOR_STANDARD_RMA_TYPES(PUT)
                NVSHMEMI_REPT_TYPES_AND_OPS_FOR_REDUCE(REDUCE)
                NVSHMEMI_REPT_FOR_STANDARD_RMA_TYPES_AND_SCOPES2(GROUP)
                NVSHMEMI_REPT_TYPES_AND_OPS_AND_SCOPES2_FOR_REDUCE(GROUP)
                NVSHMEMI_ERROR_PRINT("%d %d %d", types, reductions, groups);
            }""")
        program = self.compile("cc", source, "-DTUTTI_NO_CUDA_HEADERS", *PATHS, RPATH, *PAIR)
        result = subprocess.run([program], capture_output=True, text=True)
        self.assertRegex(result.stderr, r"lists.c:\d+: 25 138 326\n$")

    def test_together_with_nccl(self):
        for libraries in PAIR, ["-lnvshmem"]:
            with self.subTest(libraries):
                line = ["cc", HERE / "with_nccl.c", *PATHS, RPATH, "-lnccl", *libraries]
                out = self.succeeded(run(3, [self.compile(*line)], NO_GPU))
                self.assertEqual(out, "sum 27\n" * 3)

    def test_a_program_without_cuda_leaves_the_driver_alone(self):
        def loads(*program):
            result = launchers.finish(launchers.start(program, ON_DOUBLE | {"LD_DEBUG": "files"}))
            self.succeeded(result)
            return bool(re.search("calling init: .*libcuda", result.stderr))

        self.assertTrue(loads(PROGRAMS / "shmem_pe", "gpu", "s", "!none"))
        ring = self.compile("cc", ROOT / "examples/ring.c", *STRICT, *PATHS, "-lnvshmem")
        self.assertFalse(loads(ring))

    def test_beside_a_library_that_uses_another_nvshmem(self):
        folder = launchers.scratch() / "beside"
        folder.mkdir()
        sources = {
            "other.c": "int nvshmem_n_pes(void) { return 77; }",
            "other.map": "NVSHMEM { global: *; };",
            "user.c": "int nvshmem_n_pes(void); int ask(void) { return nvshmem_n_pes(); }",
            "main.c": "#include <nvshmem.h>\nint ask(void);\n"
            'int main(void) { nvshmem_init(); printf("%d %d", nvshmem_n_pes(), ask()); }',
        }
        for name, text in sources.items():
            (folder / name).write_text(text)
        shared = ["cc", "-shared", "-fPIC"]
        other = self.compile(
            *shared, folder / "other.c", f"-Wl,--version-script={folder}/other.map"
        )
        user = self.compile(*shared, folder / "user.c", other)
        program = self.compile("cc", folder / "main.c", *STRICT, *PATHS, RPATH, *PAIR, user)
        self.assertEqual(output_of(program), "1 77")

    def test_only_kernels_depend_on_the_layout(self):
        source = launchers.scratch() / "other_layout.c"
        source.write_text("""#include <nvshmem.h>
            const char *publish(const struct tutti_shmem_view *view, cudaStream_t stream) { return 0; }
            struct tutti_shmem_module module = {TUTTI_SHMEM_LAYOUT - 1};
            int main(int has_kernels, char **words) {
                module.publish = --has_kernels ? publish : 0;
                tuttiShmemAttach(&module);
                nvshmem_init();
                nvshmem_free(nvshmem_malloc(8));
                nvshmem_finalize();
            }""")
        program = self.compile("cc", source, *PATHS, RPATH, *PAIR)
        self.succeeded(run(2, [program], {}))
        result = run(1, [program, "kernels"], {})
        self.assertEqual(result.returncode, 1)
        self.assertIn("compile them again", result.stderr)

    def test_it_asks_for_more_queues_unless_mps_runs(self):
        folder = launchers.scratch() / "pipes"
        folder.mkdir()
        env = {"LD_PRELOAD": LIB / "libnvshmem_host.so", "CUDA_MPS_PIPE_DIRECTORY": folder}

        def queues():
            return launchers.finish(
                launchers.start(["printenv", "CUDA_DEVICE_MAX_CONNECTIONS"], env)
            )

        self.assertEqual(queues().stdout, "32\n")
        (folder / "control").touch()
        self.assertEqual(queues().stdout, "")

    def test_a_small_heap_is_rounded_up(self):
        source = launchers.scratch() / "overrun.c"
        source.write_text("""#include <nvshmem.h>
            int main(void) {
                nvshmem_init();
                nvshmem_char_p((char *)nvshmem_malloc(8) + (1 << 20), 1, 1 - nvshmem_my_pe());
                nvshmem_finalize();
            }""")
        program = self.compile("cc", source, *PATHS, RPATH, *PAIR)
        self.succeeded(run(2, [program], {"NVSHMEM_SYMMETRIC_SIZE": 8}))

    def test_only_public_names_and_libc(self):
        shared = LIB / "libnvshmem_host.so"
        names = ["nm", "--defined-only", "--extern-only", "--format=just-symbols"]
        versioned = output_of(*names, "--dynamic", shared)
        exports = re.findall(r"^(\w+)@@TUTTI_SHMEM_0$", versioned, re.MULTILINE)
        self.assertEqual(len(versioned.split()), len(exports) + 1)  # the version itself
        self.assertEqual(output_of(*names, LIB / "libnvshmem.a").split(), exports)
        self.assertEqual([n for n in exports if not re.match("nvshmemx?_|tuttiShmem", n)], [])
        dynamic = output_of("readelf", "--dynamic", shared)
        self.assertEqual(re.findall(r"SONAME.*\[(.*)\]", dynamic), ["libtutti_shmem.so.0"])
        for needed in re.findall(r"NEEDED.*\[(.*)\]", dynamic):
            self.assertRegex(needed, r"^(libc\.so|ld-linux)")

    @unittest.skipUnless(NVCC, "this build has no nvcc")
    def test_kernels_fit_in_blocks_of_1024_threads(self):
        line = [NVCC, "-arch=sm_90", "-rdc=true", "-dlink", "-Xnvlink=-v", HERE / "wide_blocks.cu"]
        line += [*PATHS, "-o", launchers.scratch() / "wide_blocks.o"]
        result = subprocess.run(line, capture_output=True, text=True)
        registers = re.findall(r"used (\d+) registers", self.succeeded(result) + result.stderr)
        self.assertEqual([int(count) <= 64 for count in registers], [True] * 3, registers)

    @unittest.skipUnless(NVCC, "this build has no nvcc")
    def test_nvrtc(self):
        """The library looks for this variable in a module. A stub stands in for the driver."""
        line, folder = self.nvrtc_program("ptx"), launchers.scratch() / "stub"
        folder.mkdir()
        (folder / "libcuda.so.1").symlink_to(find_toolkit() / "lib64/stubs/libcuda.so")
        result = launchers.finish(launchers.start(line, {"LD_LIBRARY_PATH": folder}))
        self.assertRegex(self.succeeded(result), r"\.const .* _Z17tutti_shmem_viewsILi\d+EE")

    @unittest.skipUnless(NVCC, "this build has no nvcc")
    def test_nvcc(self):
        """They link, and then find no GPU, as a program of CUDA's does."""
        lines = {
            "ring": ["-rdc=true", *PAIR, f"-Xlinker=-rpath={LIB}"],
            "halo": ["-lnvshmem"],
        }
        for name, flags in lines.items():
            with self.subTest(name):
                source = ROOT / f"examples/{name}.cu"
                program = self.compile(
                    NVCC, "-arch=sm_80", "-Werror=all-warnings", source, *PATHS, *flags
                )
                result = run(1, [program], NO_GPU)
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stderr, f"^{name}: .*(CUDA|device)")
