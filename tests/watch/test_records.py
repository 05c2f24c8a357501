"""Verdicts on made-up records of several hosts, whose clocks are days apart."""

import json
import shutil
from pathlib import Path

import records
from cases import alarms
from records import JOINING, MS, QUEUED, RECV, RUNNING, SECOND, SEND, Comm, call, steps
from support import CommandTest, JsonReport, write

STORED = Path(__file__).with_name("data")
BEGAN, NOW = 10 * SECOND, 100 * SECOND


class Records(CommandTest):
    def save(self, rank, *comms, now=NOW, folder="job", **options):
        data = records.record(rank, comms, now, **options)
        return write(self.folder / folder / f"{rank}.tutti", data)

    def judge(self, *flags, command="status", folder="job"):
        report = JsonReport(self.start(command, "--json", *flags, folder).communicate()[0])
        return report, alarms(report)

    def test_a_large_job(self):
        (self.folder / "job").mkdir()
        records.write_large_job(self.folder / "job", 64)
        report, found = self.judge()
        self.assertEqual(found, [("rank-busy", (1,)), ("rank-late", (1,))])
        self.assertIn("by about 50 ms", report.text("rank-late"))
        self.assertEqual([row["ranks"] for row in report["jobs"][0]["rows"]], ["1", "0, 2-63"])
        self.assertEqual(self.judge("--stall", 600)[1], [("rank-late", (1,))])

        archive = shutil.make_archive(str(self.folder / "all"), "tar", self.folder / "job")
        self.assertEqual(self.judge(command="explain", folder=archive)[1], found)

    def test_a_trace_aligns_the_clocks(self):
        for rank in range(2):
            self.save(rank, Comm(1, rank, 2, steps(20, rank == 1)))
        events = json.loads(self.tutti("trace", "job", "-o", "-").stdout)["traceEvents"]
        ends = [
            [e["ts"] + e["dur"] for e in events if e["ph"] == "X" and e["pid"] == p] for p in (1, 2)
        ]
        self.assertEqual((len(ends[0]), ends[0]), (20, ends[1]))
        report = self.judge(command="trace")[0]
        self.assertAlmostEqual(report["waits"]["ranks"][0]["waited_for"]["1"], 1.0)
        self.assertEqual(report["operations"][0]["bytes"], 2 * 20 * 4096)

    def test_a_long_cycle(self):
        for rank in range(12):
            calls = [call(1, BEGAN, 0, RUNNING, RECV, peer=(rank + 1) % 12)]
            calls += [call(1, BEGAN + 1, 0, QUEUED, SEND, peer=(rank - 1) % 12)]
            self.save(rank, Comm(1, rank, 12, calls), size=12, now=BEGAN + 10 * SECOND)
        self.assertEqual(self.judge()[1], [("deadlock", tuple(range(12)))])

    def test_a_chain_of_waits_ends_at_one_rank(self):
        waiting = [call(1, BEGAN, state=RUNNING)]
        self.save(0, Comm(1, 0, 2, waiting), size=3)
        self.save(1, Comm(1, 1, 2), Comm(2, 0, 2, waiting), size=3)
        self.save(2, Comm(2, 1, 2), size=3)
        self.assertEqual(self.judge()[1], [("rank-busy", (2,))])

    def test_receives_that_were_posted_early_are_no_deadlock_yet(self):
        for rank in range(2):
            calls = [call(1, BEGAN, 0, RUNNING, RECV, peer=1 - rank)]
            self.save(rank, Comm(1, rank, 2, calls), now=BEGAN + 30 * SECOND)
        self.assertEqual(self.judge()[1], [])
        self.assertEqual(self.judge("--stall", 20)[1], [("deadlock", (0, 1))])

    def test_a_call_that_all_have_begun(self):
        for rank in range(2):
            self.save(rank, Comm(1, rank, 2, [call(1, BEGAN, state=RUNNING)]))
        self.assertEqual(self.judge()[1], [("gpu-unfinished", (0, 1))])

    def test_an_init_that_all_have_joined(self):
        for rank in range(2):
            self.save(rank, Comm(1, rank, 2, state=JOINING))
        report = self.judge()[0]
        self.assertEqual(report.alarms, {"stall": "warn"})
        self.assertIn("still in an init that every rank has joined", report.text("stall"))

    def test_a_rank_that_has_just_arrived(self):
        """Rank 0 has waited for longer than a stall, as it does for a checkpoint."""
        came, before = NOW - MS, steps(3, False)
        waiting = Comm(1, 0, 2, [*before, call(4, BEGAN, state=RUNNING)])
        receiving = Comm(1, 0, 2, [*before, call(1, BEGAN, 0, RUNNING, RECV, peer=1)])
        cases = [
            (waiting, Comm(1, 1, 2, [*before, call(4, came, state=RUNNING)]), "gpu-unfinished"),
            (waiting, Comm(1, 1, 2, [*before, call(4, came, state=QUEUED)]), "gpu-unfinished"),
            (waiting, Comm(1, 1, 2, [*before, call(4, came, NOW)]), "gpu-unfinished"),
            (receiving, Comm(1, 1, 2, [*before, call(1, came, NOW, kind=SEND)]), "gpu-unfinished"),
            (Comm(1, 0, 2, state=JOINING), Comm(1, 1, 2, state=JOINING, opened=came), "stall"),
        ]
        for early, late, verdict in cases:
            with self.subTest(late=late.calls[3:]):
                self.save(0, early)
                self.save(1, late)
                self.assertEqual(self.judge()[1], [])
                self.save(0, early, now=2 * NOW)
                self.save(1, late, now=2 * NOW)
                self.assertIn(verdict, self.judge()[0].alarms)

    def test_a_call_that_outlasts_a_late_rank(self):
        before = steps(3, False)
        self.save(0, Comm(1, 0, 2, [*before, call(4, BEGAN, state=RUNNING)]), now=2 * NOW)
        self.save(1, Comm(1, 1, 2, [*before, call(4, NOW - MS, NOW)]), exit_status=0)
        self.assertEqual(self.judge()[1], [("gpu-unfinished", (0,))])

    def test_messages_that_differ(self):
        self.save(0, Comm(1, 0, 2, [call(1, BEGAN, BEGAN + MS, kind=SEND, peer=1)]))
        self.save(1, Comm(1, 1, 2, [call(1, BEGAN, BEGAN + MS, kind=RECV, count=8)]))
        summary = self.judge()[0].ids["calls-differ"]["summary"]
        self.assertEqual(
            summary, "message 1: rank 0 called send with count 1024; rank 1 with count 8"
        )

    def test_a_rank_that_exits_early(self):
        self.save(0, Comm(1, 0, 2, [call(1, BEGAN, state=RUNNING)]))
        self.save(1, Comm(1, 1, 2), now=BEGAN, exit_status=0)
        self.assertEqual(self.judge()[1], [("rank-died", (1,))])

    def test_stale_missing_and_cut_files(self):
        for rank in range(3):
            self.save(rank, Comm(1, rank, 3, steps(3, False)), size=3)
        self.assertEqual(self.judge()[1], [])

        stale = self.save(1, Comm(1, 1, 3, steps(3, False)), size=3, now=BEGAN)
        self.assertIn("1.tutti", self.judge()[0].text("record-stale"))
        self.save(0, Comm(1, 0, 3, [*steps(3, False), call(4, BEGAN, state=RUNNING)]), size=3)
        self.assertIn(("rank-silent", (1,)), self.judge()[1])

        whole = stale.read_bytes()
        damages = {"cut short": whole[:-1], "at 0 bytes": b"", "is not a record": b"x" * 300}
        damages |= {"version 2": whole[:8] + b"\2" + whole[9:], "damaged": whole + b"x"}
        for words, data in damages.items():
            stale.write_bytes(data)
            for command in "status", "explain":
                report, found = self.judge(command=command)
                self.assertRegex(report.text("record-unread"), f"^1.tutti .*{words}")
                self.assertIn(("record-missing", (1,)), found)

    def test_an_earlier_run_is_passed_over(self):
        for rank in range(2):
            self.save(
                rank, Comm(1, rank, 2, steps(3, False)), folder="job/old", utc=10**17, host=9 + rank
            )
        self.save(0, Comm(2, 0, 2, state=JOINING))
        report, found = self.judge()
        self.assertEqual(found, [("rank-missing", (1,))])
        self.assertIn("old/1.tutti", report.text("record-earlier"))

    def test_names_stay_text(self):
        name = b"\033[2J<i>\xff\n\"'"
        for rank in range(2):
            calls = [call(1, BEGAN, state=RUNNING, count=1 + rank, name=1)]
            self.save(rank, Comm(1, rank, 2, calls, name=name, names=(name,)), name=name)
        for command in "status", "trace", "explain":
            text = self.tutti(command, "job", "--html", "page.html", status=1).stdout
            page = (self.folder / "page.html").read_text()
            self.assertIn("\\x1b[2J<i>\\xff\\x0a", text)
            self.assertNotIn("\033", text + page)
            self.assertNotIn("2J<i>", page)
        json.loads((self.folder / "trace.json").read_text())

    def test_files_of_version_1(self):
        """Written by the layer, in the case "order"."""
        self.assertEqual(self.judge(folder=STORED)[1], [("deadlock", (0, 1))])
