"""Each mistake of mistakes.c ends every PE, with a message that names the PE and the call."""

from concurrent.futures import ThreadPoolExecutor

from pes import ON_DOUBLE, NO_GPU, PROGRAMS, ShmemTest, run_to_the_end, sample_jobs
from support import not_sampled

PES = 3
OUTSIDE = "the data at 0x[0-9a-f]+ lies outside the symmetric heap"
DEAD = r"tutti: PE 0: .*PE 1 \(process \d+\) exited or was killed"


def differ(call, odd, others):
    """Whichever PE notices first says so, and may end the others before they do."""
    odd, others = f"PE 1 {odd}", f"PE [02] {others}"
    both = f"({odd} and {others}|{others} and {odd})"
    return rf"PE \d: nvshmem_{call}: all PEs must make the same call, but {both}"


# PE 1 makes these, in any form: the call, and the message.
WRONG_CALLS = {
    "pe": ("int_p", "PE 3 is not in 0 to 2"),
    "negative_pe": ("int_get", "PE -1 is not in 0 to 2"),
    "address": ("int_put", OUTSIDE),
    "past_the_end": ("long_get", OUTSIDE),
    "stride": ("int_iput", OUTSIDE),
    "signal_op": ("signal_op", "there is no signal operation 3"),
    "comparison": ("int_wait_until", "there is no comparison 6"),
    "team": ("barrier", "this PE is in no team -1"),
    "root": ("int_broadcast", "the root is not in the team, which has no PE 3"),
}

ON_THE_HOST = {
    "misaligned": "PE 1: nvshmem_int_atomic_add: 0x[0-9a-f]+ is not aligned to its 4-byte",
    "null": "PE 1: nvshmem_int_put: source is NULL",
    "sizes": differ("malloc", "allocates 200 bytes", "allocates 100 bytes"),
    "alignments": differ("align", "aligns to 8 bytes", "aligns to 4096 bytes"),
    "frees": differ("free", "frees allocation 2", "frees allocation 1"),
    "extra_barrier": differ(".*", "is in a barrier", "is in nvshmem_finalize"),
    "counts": r"PE \d: .*PE 1 called all_reduce with count 2; PEs 0, 2 with 1",
    "splits": differ("team_split_strided", "splits .*", "splits .*"),
    "team_index": "nvshmemx_team_init: the PEs with this id give different sizes, or the same",
    "team_id": "nvshmemx_team_init: the id did not come from nvshmemx_team_get_uniqueid",
    "huge": r"PE \d: nvshmem_malloc: the symmetric heap is full, and can't grow",
    "overflow": r"PE \d: nvshmem_calloc: the symmetric heap is full",
    "bad_alignment": r"PE \d: nvshmem_align: the alignment is 24, and must be a power of two",
    "double_free": r"PE \d: nvshmem_free: 0x[0-9a-f]+ did not come from nvshmem_malloc",
    "foreign_buffer": r"PE \d: nvshmemx_buffer_register_symmetric: it takes GPU memory",
    "destroy_world": r"PE \d: nvshmem_team_destroy: a predefined team can't be destroyed",
    "before_init": "tutti: nvshmem_int_p: called before nvshmem_init",
    "after_finalize": "tutti: nvshmem_malloc: called before nvshmem_init, or after",
    "shmem_flag": "nvshmemx_init_attr: Tutti does not implement the flags 0x4",
    "no_mpi": "nvshmemx_init_attr: the program has loaded no shared library of Open MPI or MPICH",
}


class MistakeTest(ShmemTest):
    program, flags = PROGRAMS / "shmem_pe", ()

    def job(self, name, heap, env, form, pes=PES):
        return run_to_the_end(pes, [self.program, heap, form, f"!{name}"], env, self.flags)

    def each(self, names, heaps):
        """The jobs mostly sleep, so they run side by side."""
        jobs = sample_jobs((name, *heap) for name in names for heap in heaps)
        with ThreadPoolExecutor(4) as pool:
            return list(zip(jobs, pool.map(lambda job: self.job(*job), jobs)))

    def assert_ended(self, outcome, message, statuses=(1,) * PES):
        result, found = outcome
        self.assertRegex(result.stderr, message)
        self.assertEqual(found, list(statuses), result.stderr)


class InEveryForm(MistakeTest):
    heaps = (("host", NO_GPU, "h"), ("gpu", ON_DOUBLE, "s"), ("host", NO_GPU, "b"))

    def test_wrong_calls(self):
        suffixes = {"h": "", "s": "_on_stream", "b": "(_block)? in a kernel"}
        for (name, _, _, form), outcome in self.each(WRONG_CALLS, self.heaps):
            with self.subTest(name, form=form):
                call, text = WRONG_CALLS[name]
                self.assert_ended(outcome, f"PE 1: nvshmemx?_{call}{suffixes[form]}: {text}")
                self.assertRegex(outcome[0].stderr, f"PE 0: .*PE 1 ended the job in .*{call}")

    def test_a_dead_pe(self):
        names = ["killed_in_barrier", "killed_in_wait", "killed_unawaited", "returns"]
        for (name, heap, _, form), outcome in self.each(names, self.heaps):
            with self.subTest(name, form=form):
                self.assert_ended(outcome, DEAD, [1, 0 if name == "returns" else 137, 1])
                if heap == "host" and form == "b" and name != "killed_unawaited":
                    self.assertIn("a kernel's thread has ended", outcome[0].stdout)

    def test_a_pe_that_is_done(self):
        for (name, _, _, form), outcome in self.each(["outlive", "wait_alone"], self.heaps):
            with self.subTest(name, form=form):
                if name == "outlive":
                    self.assertEqual(outcome[1], [0, 0, 0], outcome[0].stderr)
                else:
                    self.assert_ended(outcome, "PE 0: .* exited .* no other is left", [1, 0, 0])

    def test_global_exit(self):
        for (name, _, _, form), outcome in self.each(["exit_0", "exit_7"], self.heaps):
            with self.subTest(name, form=form):
                self.assertEqual(outcome[1], [int(name[-1])] * PES, outcome[0].stderr)
                self.assertNotIn("tutti: PE", outcome[0].stderr)
                self.assertEqual(outcome[0].stdout.count("has started"), PES)


class Leaving(ShmemTest):
    def job(self, name, pes):
        return run_to_the_end(pes, [PROGRAMS / "shmem_leaving", name], NO_GPU)

    def test_the_others_go_on(self):
        result, statuses = self.job("go_on", 3)
        self.assertEqual((statuses, result.stdout.count("done")), ([0, 0, 0], 2), result.stderr)

    def test_those_that_need_it_fail(self):
        for name in "barrier", "wait", "team":
            with self.subTest(name):
                result, statuses = self.job(name, 2)
                self.assertRegex(result.stderr, rf"PE 1: nvshmemx?_.*{name}.*: PE 0 .* exited")
                self.assertEqual(statuses, [0, 1])

    def test_a_child_gets_an_error(self):
        result, statuses = self.job("fork", 2)
        self.assertIn("nvshmem_int_p: called in a child of fork()", result.stderr)
        self.assertEqual((statuses, result.stdout.count("ended with 1")), ([0, 0], 2))


class OnTheHost(MistakeTest):
    def with_heap_size(self, size, name="none"):
        return self.job(name, "host", NO_GPU | {"NVSHMEM_SYMMETRIC_SIZE": size}, "h", pes=1)

    def test_messages(self):
        for (name, *_), outcome in self.each(ON_THE_HOST, [("host", NO_GPU, "h")]):
            with self.subTest(name):
                self.assert_ended(outcome, ON_THE_HOST[name])

    def test_messages_with_a_gpu(self):
        messages = {name: ON_THE_HOST[name] for name in ("counts", "huge")} | {
            "foreign_buffer": "the buffer must lie in memory of cuMemCreate",
            "one_chooses_no_gpu": differ("malloc", "puts its heap in host .*", "puts .* GPU"),
        }
        for (name, *_), outcome in self.each(messages, [("gpu", ON_DOUBLE, "s")]):
            with self.subTest(name):
                self.assert_ended(outcome, messages[name])

    def test_work_that_waits_for_a_host_call(self):
        env = ON_DOUBLE | {"TEST_DELAY_PERCENT": 2}
        outcome = self.job("unseen_wait", "gpu", env, "h", pes=1)
        self.assert_ended(outcome, "the default stream stays busy", [0])
        outcome = self.job("full_queues", "gpu", env, "h", pes=1)
        self.assert_ended(outcome, "on PE 0: a call from the host can't run, since waiting", [1])

    def test_a_kernel_before_init(self):
        self.assert_ended(self.job("before_init", "host", NO_GPU, "t"), "int_p: a kernel needs")

    def test_the_heap_outgrows_its_size(self):
        for size in sample_jobs(
            ["1048576", "1m", "1024K", "0.0009765625G", "1MiB", "1MB", "1.024e3K", "1"]
        ):
            with self.subTest(size):
                self.assert_ended(self.with_heap_size(size, "outgrow"), "^$", [0])

    @not_sampled
    def test_the_heap_takes_what_is_left_of_a_gpu(self):
        """The double would count a peer's heap too, if that were mapped."""
        env = ON_DOUBLE | {"CUDA_DOUBLE_GPUS": 2, "CUDA_DOUBLE_LINKS": 0, "TEST_DELAY_PERCENT": 10}
        env |= {"CUDA_DOUBLE_FLAW": "no_peer_imports"}
        self.assert_ended(self.job("nearly_full", "gpu", env, "h", pes=2), "^$", [0, 0])

    @not_sampled
    def test_a_job_forgets_the_links_of_the_one_before(self):
        env = ON_DOUBLE | {"CUDA_DOUBLE_GPUS": 2, "CUDA_DOUBLE_LINKS": 1}
        self.assert_ended(self.job("restart_on_host", "gpu", env, "h", pes=2), "^$", [0, 0])

    def test_bad_heap_sizes(self):
        sizes = "0", "-1", "G", ".", "1..5G", "1X", "1G1", " 1G", "1e", "9" * 400, "\x1b[2J"
        for size in sample_jobs(sizes):
            with self.subTest(size):
                message = "^tutti: PE 0: nvshmem_init: NVSHMEM_SYMMETRIC_SIZE must be a size.*\n$"
                self.assert_ended(self.with_heap_size(size), message, [1])

    def test_a_size_above_the_memory(self):
        self.assert_ended(self.with_heap_size("100T"), "^$", [0])

    def test_unequal_heap_sizes(self):
        script = ["sh", "-c", 'NVSHMEM_SYMMETRIC_SIZE=1${RANK}M exec "$@"', "sh", self.program]
        outcome = run_to_the_end(2, [*script, "host", "h", "!none"], NO_GPU)
        self.assert_ended(outcome, "PE 0 has an NVSHMEM_SYMMETRIC_SIZE of 10485760", [1, 1])

    @not_sampled
    def test_too_many_teams(self):
        outcome = self.job("too_many_teams", "host", NO_GPU, "h", pes=1)
        self.assert_ended(outcome, "already have 256 teams", [0])

    @not_sampled
    def test_an_endless_wait(self):
        env = NO_GPU | {"TUTTI_STALL_SECONDS": 1, "TUTTI_TIMEOUT": 2}
        outcome = self.job("endless_wait", "host", env, "h", pes=1)
        message = r"PE 0 has waited \d+ s \(TUTTI_TIMEOUT\) in nvshmem_signal_wait_until"
        self.assert_ended(outcome, message, [1])
        self.assertLessEqual(outcome[0].stderr.count("stall: "), 1)

    @not_sampled
    def test_a_report_shows_what_the_missing_pe_waits_in(self):
        env = NO_GPU | {"TUTTI_STALL_SECONDS": 1, "TUTTI_TIMEOUT": 3}
        message = (
            r"stall: PE 0 has waited 1 s in nvshmem_barrier_all .* for PE 1; "
            r"PE 1 \(process \d+\) waits in nvshmem_signal_wait_until "
        )
        self.assert_ended(self.job("wait_in_barrier", "host", env, "h", pes=2), message, [1, 1])
