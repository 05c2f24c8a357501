"""`tutti tune` from end to end. unit.c has the search and the file in detail."""

import signal

from stack import MOCKS, StackTest
from support import not_sampled, wait_until

TUNE = "tune -b 1K -e 1K"
TREE = "NCCL_ALGO=allreduce:Tree"
# Leaves only the algorithm to tune.
PINNED = {"NCCL_PROTO": "Simple", "NCCL_MAX_CTAS": 4}


class Nvidia(StackTest):
    def setUp(self):
        super().setUp()
        self.conf = self.folder / "nccl.conf"
        self.env |= {"gpus": 2, "NCCL_HOME": self.nccl(), "LD_PRELOAD": MOCKS / "libmock_clock.so"}

    def settings(self, path=None):
        return [line for line in (path or self.conf).read_text().splitlines() if line[0] != "#"]

    @not_sampled
    def test_gains_are_combined_and_bad_settings_left_out(self):
        (self.folder / ".nccl.conf").write_text("NCCL_IB_TIMEOUT=22\n")
        effects = (
            f"{TREE}>0.5 NCCL_MAX_NCHANNELS=8>0.8 NCCL_MIN_NCHANNELS=8>crash "
            "NCCL_PROTO=allreduce:LL>0.1 NCCL_PROTO=allreduce:LL>drop_rank"
        )
        report = self.json(TUNE, "--html", "page.html", FAKE_NCCL_FAULT=effects)
        self.assertEqual(self.settings(), ["NCCL_IB_TIMEOUT=22", TREE, "NCCL_MAX_NCHANNELS=8"])
        self.assertIn(
            "# tutti-tune 1: NCCL_ALGO allreduce:Tree (2.50x for all_reduce of float, 1 KiB, "
            "2 ranks on 2 GPUs, NVIDIA's NCCL 2.28.9)\n",
            self.conf.read_text(),
        )
        self.assertEqual(report["verdict"]["status"], "gain")
        self.assert_finding(report.ids["tuning"], "pass", f"export NCCL_CONF_FILE={self.conf}")
        wrong, crashed = (f for f in report["findings"] if f["id"] == "candidate")
        self.assert_finding(wrong, "warn", "allreduce:LL failed", "wrong values")
        self.assert_finding(crashed, "info", "NCCL_MIN_NCHANNELS=8 failed")
        page = (self.folder / "page.html").read_text()
        self.assertIn("<svg", page)
        self.assertIn(f"{TREE} NCCL_MAX_NCHANNELS=8", page)

    def test_an_earlier_tuning_is_not_the_default_and_is_replaced(self):
        self.conf.write_text(
            "# tutti-tune 1: NCCL_ALGO allreduce:Ring (old)\nNCCL_ALGO=allreduce:Ring\n"
            "NCCL_PROTO=LL\nNCCL_MIN_NCHANNELS=2"
        )
        effects = f"{TREE}>0.5 NCCL_ALGO=allreduce:Ring>0.8 NCCL_PROTO=LL>3"
        report = self.json(TUNE, FAKE_NCCL_FAULT=effects, NCCL_CONF_FILE=self.conf, gpus=1)
        self.assertEqual(self.settings(), ["NCCL_PROTO=LL", "NCCL_MIN_NCHANNELS=2", TREE])
        self.assertAlmostEqual(report["confirmation"]["gain"], 2, delta=0.05)
        default = report["curves"][0]["series"][0]["points"][0]
        self.assertAlmostEqual(default["time"] / 1e6, 300, delta=10)  # with the user's line
        self.assert_finding(report.ids["tuning"], "pass", "replaces the earlier NCCL_ALGO")
        self.assertEqual(report.ids["tuning"]["fix"], "")
        self.assert_finding(report.ids["own-settings"], "info", "NCCL_PROTO", "channels")
        self.assert_finding(report.ids["shared-gpu"], "warn")

    def test_an_output_that_exists_takes_over_the_settings_in_use(self):
        ours = "# tutti-tune 1: TUTTI_A 1 (old)\nTUTTI_A=1\n"
        (self.folder / ".nccl.conf").write_text(f"NCCL_MAX_CTAS=2\nNCCL_PROTO=LL\n{ours}")
        self.conf.write_text("NCCL_MAX_CTAS=4\n")
        report = self.json(TUNE, FAKE_NCCL_FAULT=f"{TREE}>0.5")
        self.assert_finding(report.ids["own-settings"], "info", "NCCL_PROTO")
        self.assertEqual(self.settings(), ["NCCL_MAX_CTAS=4", "NCCL_PROTO=LL", "TUTTI_A=1", TREE])
        self.assertIn(ours, self.conf.read_text())

    def test_defaults_are_best(self):
        out = self.text(TUNE, FAKE_NCCL_FAULT=f"{TREE}>1.5", **PINNED)
        self.assertTrue(out.endswith("The defaults are best, so nothing was written.\n"), out)
        self.assertIn(f"0.67x  {TREE}", out)
        self.assertFalse(self.conf.exists())

    @not_sampled
    def test_the_file_on_standard_output(self):
        out = self.text(
            TUNE, "--output", "-", "--lib", "nccl", FAKE_NCCL_FAULT=f"{TREE}>0.5", **PINNED
        )
        self.assertRegex(out, rf"\A# tutti-tune 1: .*\n{TREE}\n\Z")
        self.assertFalse(self.conf.exists())

    def test_a_default_that_fails_is_explained(self):
        report = self.json(TUNE, status=1, NCCL_SOCKET_IFNAME="absent0")
        self.assertEqual(report["verdict"]["status"], "failed")
        self.assertEqual(report.ids["default"]["cause"], "no-interface")

    @not_sampled
    def test_a_hang_is_a_finding(self):
        report = self.json(TUNE, "--timeout", 1, status=1, FAKE_NCCL_FAULT="hang")
        self.assert_finding(report.ids["default"], "fail", "the default hung")

    @not_sampled
    def test_the_budget_ends_a_run(self):
        report = self.json(TUNE, "--budget", 1, "--timeout", 600, FAKE_NCCL_FAULT="hang")
        self.assertEqual(report["verdict"]["status"], "undecided")
        self.assert_finding(report.ids["tuning"], "warn", "--budget")

    def test_an_interrupt_leaves_nothing(self):
        process = self.start(*TUNE.split(), env=self.env | {"FAKE_NCCL_FAULT": "hang"})
        wait_until(lambda: list(self.scratch.glob("*/bench.log")))
        process.terminate()
        self.finish(process, -signal.SIGTERM)
        self.assertFalse(self.conf.exists())


class Ours(StackTest):
    def test_it_runs_on_host_memory(self):
        report = self.json("tune reduce -b 64 -e 300 --np 3 -d half")
        workload = report["workload"]
        self.assertEqual((workload["lib"], workload["gpus"], workload["ranks"]), ("tutti", 0, 3))
        self.assertEqual(workload["maximum_bytes"], 256)
        self.assertEqual(report["verdict"]["summary"], "There was nothing to tune.")

    def test_the_verdict_is_not_lost_when_the_file_takes_standard_output(self):
        done = self.tutti("tune", "-e8", "--output", "-", env=self.env)
        self.assertEqual(done.stdout, "")
        self.assertIn("nothing to tune", done.stderr)

    def test_bad_input_is_refused_before_any_run(self):
        (self.folder / "wide.conf").write_text("NCCL_DEBUG=INFO\n", encoding="utf-16")
        for line, cause in {
            "allreduce": "no collective 'allreduce'",
            "put": "no collective 'put'",
            "barrier": "scatter, sendrecv\n",
            "reduce gather": "unexpected argument",
            "-b 2M -e 1M": "above the last",
            "-d all": "one type",
            "--lib nvidia": "needs a GPU",
            "--output absent/nccl.conf": "No such file",
            "--output tools": "Is a directory",
            "--output wide.conf": "UTF-8",
            "--output - --json": "only one output",
            "--html absent/page.html": "No such file",
        }.items():
            with self.subTest(line):
                self.refused(cause, "tune", *line.split(), env=self.env)
