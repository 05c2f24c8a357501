"""The benchmark passes a library that is right in another way, and catches a wrong one."""

import unittest

from support import BENCHMARKS, COPIES, FAKE_NCCL, REDUCTIONS, SANITIZED, CommandTest, sample


@unittest.skipIf("thread" in SANITIZED, "the other builds check the verdicts")
class Verdicts(CommandTest):
    def fake(self, line, fault="", status=0):
        return self.report(
            line, "-w0", "--lib", FAKE_NCCL, env={"FAKE_NCCL_FAULT": fault}, status=status
        )

    def wrong(self, line, fault):
        report = self.fake(line, fault, status=1)
        self.assertEqual(report["out_of_bounds"]["okay"], "false")
        return [row["out_of_place"]["nwrong"] for row in report["results"]]

    def test_any_order_of_reduction_passes(self):
        for ranks in sample((3, 1, 2, 7, 8, 17), 6):
            with self.subTest(ranks=ranks):
                line = f"reduce -t{ranks} -b2K -e2K -d all -o all"
                self.assert_all_right(self.fake(line), 12 * 6)

    def test_more_ranks_than_a_significand_can_count(self):
        for ranks, kind in sample([(100, "bfloat16"), (100, "f8e4m3"), (128, "f8e5m2")], 3):
            with self.subTest(ranks=ranks, kind=kind):
                self.assert_all_right(self.fake(f"reduce -t{ranks} -b2K -e2K -d {kind} -o all"), 6)

    def test_every_benchmark_passes_without_the_calls_of_2_28(self):
        for name in sample(reversed(BENCHMARKS), 3):
            with self.subTest(name):
                self.assert_all_right(self.fake(f"{name} -t3 -r1 -b0 -e1M -f32"), 6)

    def test_one_wrong_element_is_counted_once(self):
        for name in BENCHMARKS:
            for fault in ("flip_bit", "skip_last"):
                with self.subTest(name=name, fault=fault):
                    blocks = 2 if name in ("alltoall", "gather") else 1
                    self.assertEqual(self.wrong(f"{name} -t2 -r1 -b1K -e1K", fault), [blocks])

    def test_missing_rank_shows_with_every_type_and_reduction(self):
        for ranks in sample((2, 3, 17), 3):
            with self.subTest(ranks=ranks):
                line = f"reduce -t{ranks} -b4K -e4K -d all -o all"
                self.assertNotIn(0, self.wrong(line, "drop_rank"))

    def test_ignored_scalar_shows_with_every_type(self):
        self.assertNotIn(0, self.wrong("all_reduce -t2 -b1K -e1K -d all -o mulsum", "no_scalar"))

    def test_data_from_the_wrong_rank_shows(self):
        for name in COPIES + REDUCTIONS[1:]:
            with self.subTest(name):
                self.assertNotIn(0, self.wrong(f"{name} -t3 -b1K -e1K", "wrong_peer"))

    def test_misplaced_block_shows(self):
        for name in ("all_reduce", "broadcast"):
            with self.subTest(name):
                self.assertGreater(self.wrong(f"{name} -t2 -b1M -e1M", "repeat_block")[0], 60000)

    def test_no_check_says_so(self):
        row = self.fake("all_reduce -t2 -b8 -e8 -c0", "flip_bit")["results"][0]
        self.assertIsNone(row["out_of_place"]["nwrong"])

    def test_all_types_are_those_that_the_library_has(self):
        self.assert_all_right(self.fake("broadcast -b8 -e8 -d all", "old"), 10)


class Failures(CommandTest):
    def failure(self, fault, *arguments):
        arguments = ("bench", "all_reduce", "-t3", "-b64", "-e64", "--lib", FAKE_NCCL, *arguments)
        return self.tutti(*arguments, env={"FAKE_NCCL_FAULT": fault}, status=1)

    def test_footer_says_failed(self):
        self.assertIn("# Out of bounds values : 2 FAILED\n", self.failure("flip_bit").stdout)

    def test_hang_becomes_a_message(self):
        err = self.failure("hang", "-T1").stderr
        self.assertIn("no progress for 1 s", err)
        self.assertIn("rank 2: stuck in all_reduce of 64 bytes (float, sum, out of place)", err)

    def test_lost_process_is_named(self):
        self.assertIn("ranks 0-2: ended by signal 9", self.failure("crash", "-T60").stderr)
        self.assertIn("ranks 0-2: exited unasked", self.failure("exit", "-T60").stderr)

    def test_error_is_given_once_in_the_librarys_words(self):
        for fault in ("error", "late_error"):
            self.assertRegex(
                self.failure(fault).stderr,
                r"\Atutti: rank \d: all_reduce of 64 bytes .*: remote error: a planted fault\n\Z",
            )
