"""Right values from every call, in every type and form. The cases are in the C files."""

from pes import ON_DOUBLE, NO_GPU, PROGRAMS, ShmemTest, run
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

    def test_threads_with_one_hardware_queue(self):
        env = ON_DOUBLE | {"CUDA_DEVICE_MAX_CONNECTIONS": 1}
        self.assert_cases_pass(3, ON_GPU, "h", env, "threads/multiple")

    @not_sampled
    def test_a_gpu_that_cannot_share_its_memory(self):
        for flaw in "export_clears", "import_fails", "no_shareable_memory":
            env = ON_DOUBLE | {"CUDA_DOUBLE_FLAW": flaw, "TEST_NO_SHARING": 1}
            prefixes = ("access/", "collectives/sizes", "job/") if flaw == "import_fails" else ()
            for prefix in prefixes or ["waits/signal"]:
                with self.subTest(flaw, prefix=prefix):
                    self.assert_cases_pass(2, ON_GPU, "hs", env, prefix)

    def test_gpus_without_atomics_or_peer_access(self):
        """The third PE shares a GPU with the first."""
        apart = {"CUDA_DOUBLE_FLAW": "no_peer_imports", "TEST_LAYOUT": "010"}
        for links, flaws in (1, {}), (0, apart):
            env = ON_DOUBLE | {"CUDA_DOUBLE_GPUS": 2, "CUDA_DOUBLE_LINKS": links} | flaws
            for prefix in (
                ["waits/signal"] if SANITIZED else ["access/", "waits/signal", "collectives/sizes"]
            ):
                with self.subTest(links=links, prefix=prefix):
                    self.assert_cases_pass(3, ON_GPU, "hs", env, prefix)

    def test_atomics_between_gpus_are_refused_on_a_pinned_heap(self):
        env = ON_DOUBLE | {"CUDA_DOUBLE_GPUS": 2, "CUDA_DOUBLE_LINKS": 0}
        env |= {"CUDA_DOUBLE_FLAW": "import_fails", "TEST_NO_SHARING": 1}
        result = run(2, [*ON_GPU, "h", "access/atomics"], env)
        self.assertRegex(result.stderr, r"PE \d is on another GPU, and the heap is in pinned")
        self.assertEqual(result.returncode, 1)
