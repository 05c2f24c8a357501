"""Each device has its own memory, counted over processes and allocators."""

import os
import signal

from jobs import OUT_OF_MEMORY, JobTest
from support import is_running, not_sampled, wait_until

SMALL = "--gpus 2 --gpu-memory 64M"


class Allocators(JobTest):
    def test_plain_memory_and_arrays(self):
        self.scenario(SMALL, "allocators")

    def test_pools(self):
        self.scenario(SMALL, "pools")

    def test_mapped_memory_counts_until_it_is_unmapped(self):
        self.scenario(SMALL, "mappings")

    def test_a_full_device_fails_as_a_real_one_does(self):
        lines = self.scenario(SMALL, "full").stderr.splitlines()
        self.assertEqual(
            lines[0], "tutti: peak memory by virtual GPU, of 64 MiB each: 0: 32 MiB, 1: 64 MiB"
        )
        self.assertIn("did not fit on virtual GPU 1 (--gpu-memory", lines[1])
        self.assertEqual(len(lines), 2)

    def test_a_reset_leaves_the_other_device_alone(self):
        self.scenario(SMALL, "reset")

    def test_so_does_the_release_of_a_context(self):
        self.scenario(SMALL, "release")


class AllocatorsOnCuda12(Allocators):
    major = 12


class Shareable(JobTest):
    def test_with_and_without_virtual_gpus(self):
        for flags in "--gpus 1", "-n 1", "":
            self.assertEqual(self.scenario(flags, "shareable").stdout, "1\n")

    def test_it_can_be_turned_off(self):
        self.assertEqual(self.scenario("", "shareable", TUTTI_ZERO_COPY="off").stdout, "0\n")

    def test_not_with_several_gpus(self):
        self.assertEqual(self.scenario("", "shareable", gpus=2).stdout, "0\n")

    @not_sampled
    def test_a_child_of_fork_can_free(self):
        self.scenario("", "child_frees")

    def test_ipc_handles_work_as_before(self):
        os.mkfifo(self.folder / "there")
        os.mkfifo(self.folder / "back")
        for flags in "-n 2", "-n 2 --nodes 2":
            self.scenario(flags, "ipc", "there", "back")


class Processes(JobTest):
    def unused(self, pid, device, **variables):
        return int(self.ask(pid, self.scenarios, "unused", device, **variables))

    def test_all_processes_count_until_they_are_killed(self):
        _, first = self.holder(SMALL, 1, 20)
        second = self.join(first, self.scenarios, "hold", 0, 30, CUDA_VISIBLE_DEVICES="1")
        second.stdout.readline()
        self.assertEqual([self.unused(first, 0), self.unused(first, 1)], [64, 14])
        self.assertEqual(self.ask(first, self.scenarios, "take", 1, 16), OUT_OF_MEMORY)
        self.assertEqual(self.ask(first, self.scenarios, "take", 0, 64), "0\n")

        second.kill()
        second.wait()
        self.assertEqual(self.unused(first, 1), 44)
        self.assertEqual(self.ask(first, self.scenarios, "take", 1, 44), "0\n")

    def test_a_stopped_process_still_counts_and_blocks_nobody(self):
        _, pid = self.holder(SMALL, 1, 20)
        os.kill(pid, signal.SIGSTOP)
        self.addCleanup(os.kill, pid, signal.SIGCONT)
        self.assertEqual(self.unused(pid, 1), 44)

    def test_threads_and_processes_never_get_more_than_there_is(self):
        _, pid = self.holder("--gpus 4 --gpu-memory 64M", 0, 2)
        rivals = [self.join(pid, self.scenarios, "contend") for _ in range(3)]
        taken = sum(int(rival.stdout.readline()) for rival in rivals)
        self.assertEqual(2 * taken + self.unused(pid, 1), 64)
        self.assertLessEqual(self.unused(pid, 1), 2 * 4 * 2)  # what others held for a moment

    def test_fork(self):
        self.scenario(SMALL, "fork")

    def test_a_child_that_closes_its_files_disturbs_nobody(self):
        self.scenario(SMALL, "closed_files")

    def test_exec_gives_the_memory_back(self):
        self.assertEqual(self.scenario(SMALL, "exec").stdout, "64\n")

    def test_the_peak_is_of_what_was_held_at_once(self):
        job, pid = self.holder("--gpus 4 --gpu-memory 64M", 1, 20)
        for _ in range(2):
            self.ask(pid, self.scenarios, "take", 1, 10)
        os.kill(pid, signal.SIGKILL)
        self.assertIn("each: 0: 0 B, 1: 30 MiB, 2-3: 0 B\n", self.finish(job, 137).stderr)

    def test_a_process_that_outlives_the_job_has_no_gpu(self):
        job, pid = self.holder(SMALL, 1, 20)
        stray = {"TUTTI_VIRTUAL_GPUS": f"1:/proc/{job.pid}/fd/0"}
        out, err = self.join(pid, self.scenarios, "unused", 0, **stray).communicate()
        self.assertIn("virtual GPUs can't be reached from this process", err)
        self.assertIn("is 100, not 0", err)
        job.terminate()
        wait_until(lambda: not is_running(pid))


class Sizes(JobTest):
    def size(self, flags, **env):
        return int(self.gpus(flags, **env)[0][3])

    def test_the_default_is_an_equal_share_less_a_context(self):
        self.assertEqual(self.size("--gpus 4"), 4096 - 640)
        self.assertEqual(self.size("--gpus 64"), 256 - 64)
        self.assertEqual(self.size("--gpus 3", gpus=2), 8192 - 640)

    def test_a_size_alone_keeps_the_number_of_gpus(self):
        gpus = self.gpus("--gpu-memory 1.5G", gpus=2)
        self.assertEqual([gpu[3] for gpu in gpus], ["1536", "1536"])

    def test_a_card_that_fills_first_is_named(self):
        result = self.scenario("--gpus 2 --gpu-memory 80G", "take", 1, 20 << 10)
        self.assertEqual(result.stdout, OUT_OF_MEMORY)
        self.assertIn(
            "the real GPU is out of memory, although the virtual GPU is not", result.stderr
        )
        self.assertIn("each: 0-1: 0 B", result.stderr)
        self.assertNotIn("did not fit", result.stderr)
