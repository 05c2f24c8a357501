"""Right values from every call, in every type and form. The cases are in the C files."""

from pes import ON_DOUBLE, NO_GPU, PROGRAMS, ShmemTest
from support import SANITIZED, not_sampled

ON_HOST = [PROGRAMS / "shmem_pe", "host"]
ON_GPU = [PROGRAMS / "shmem_pe", "gpu"]


class Values(ShmemTest):
    def test_host_memory(self):
        for pes in [2] if SANITIZED else [1, 2, 5]:
            with self.subTest(pes=pes):
                self.assert_cases_pass(pes, ON_HOST, "h" if SANITIZED else "hs", NO_GPU)

    @not_sampled
    def test_portable_loops(self):
        env = NO_GPU | {"TUTTI_CPU_LOOPS": "portable"}
        self.assert_cases_pass(2, ON_HOST, "h", env, "collectives/")

    def test_emulated_kernels(self):
        if SANITIZED == "thread":
            self.skipTest("ThreadSanitizer knows no fences, and starts threads slowly")
        self.assert_cases_pass(2 if SANITIZED else 3, ON_HOST, "tb" if SANITIZED else "twb", NO_GPU)

    @not_sampled
    def test_more_pes_than_a_warp_has_threads(self):
        self.assert_cases_pass(4, ON_HOST, "w", NO_GPU, "teams/")

    def test_one_gpu_of_the_double(self):
        for pes in [2] if SANITIZED else [1, 3]:
            with self.subTest(pes=pes):
                self.assert_cases_pass(
                    pes, ON_GPU, "s" if SANITIZED == "thread" else "hs", ON_DOUBLE
                )
