"""`tutti bench compare`, and the pages with curves."""

import json
import re
from html.parser import HTMLParser

from support import FAKE_NCCL, CommandTest

HOSTILE = "<script>\x1b[2J'\"&"


def table(times, test="all_reduce", ranks=2, kind="float", redop="sum", wrong=0):
    """As nccl-tests prints it. `times` has a pair of a size and microseconds for each row."""
    lines = [f"# Collective test starting: {test}_perf"]
    lines += [f"#  Rank {r} Group 0 Pid 7 on node device {r} [0x1{r}] GPU" for r in range(ranks)]
    for size, time in times:
        halves = [
            f"{t} {size / t / 1e3:.2f} {size / t / 1e3:.2f} {wrong}" for t in (time, 2 * time)
        ]
        lines.append(f" {size} {size // 4} {kind} {redop} -1 {' '.join(halves)}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


def document(times, **more):
    """As nccl-tests writes it: on one line, with a padded root. The keys' order has changed."""
    results = [
        {"size": size, "type": "float", "redop": "sum", "root": "    -1"}
        | {"out_of_place": {"time": time, "alg_bw": 1, "bus_bw": 3, "nwrong": 0}}
        | {"out_of_place_per_iter": {"min_us": 1}}
        | {"in_place": {"time": "nan", "alg_bw": "nan", "bus_bw": "nan", "nwrong": None}}
        for size, time in times
    ]
    start = {"version": 3, "args": ["./build/all_reduce_perf_mpi"], "env": ["A=" + "x" * 70000]}
    return json.dumps(
        start | {"config": {"minimum_bytes": 8}, "results": results} | more, sort_keys=True
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.lines, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "polyline":
            points = dict(attributes)["points"].split()
            self.lines.append([tuple(map(float, point.split(","))) for point in points])

    def handle_data(self, data):
        self.text += data


class Compare(CommandTest):
    def files(self, *texts):
        for name, text in zip("ab", texts):
            (self.folder / name).write_text(text)
        return "bench", "compare", "a", "b"

    def compare(self, a, b, status=0):
        return json.loads(self.tutti(*self.files(a, b), "--json", status=status).stdout)

    def said(self, report):
        return {finding["id"]: finding["summary"] for finding in report["findings"]}

    def test_ranks_on_host_memory_are_counted(self):
        a, b = (self.tutti("bench", "reduce", "-b8", "-e8", "-g", n).stdout for n in (2, 3))
        self.assertEqual(
            self.said(self.compare(a, b))["same-ranks"], "A ran on 2 ranks, and B on 3"
        )

    def test_table_of_ratios(self):
        a, b = table([(8, 20), (4000, 16), (9999, 1)]), table([(4000, 2), (8, 10)])
        out = self.tutti(*self.files(a, b)).stdout
        self.assertEqual(
            [line.split() for line in out.splitlines() if re.match(r" +\d", line)],
            [
                "8 20.00 10.00 0.00 0.00 2.00 40.00 20.00 0.00 0.00 2.00".split(),
                "4000 16.00 2.00 0.25 2.00 8.00 32.00 4.00 0.12 1.00 8.00".split(),
            ],
        )
        self.assertIn("B is 4.00 times as fast as A", out)
        self.assertIn("A has 1 row that the other lacks", out)

    def test_json_of_nccl_tests_against_a_table_on_standard_input(self):
        self.files(document([(8, 5), (16, 5)]))
        result = self.tutti("bench", "compare", "--json", "a", "-", stdin=table([(16, 15)]))
        report = json.loads(result.stdout)
        (row,) = report["comparisons"][0]["rows"]
        self.assertEqual(
            [half.get("a") for half in row["halves"]], [{"time": 5, "bandwidth": 3}, None]
        )
        self.assertIn("A is 3.00 times as fast as B", self.said(report)["speedup"])
        self.assertNotIn("same-test", self.said(report))

    def test_our_json_agrees_with_our_table(self):
        line = "bench reduce -g2 -b1K -e64K -f8 -n1 -r all -J b".split()
        (self.folder / "a").write_text(self.tutti(*line).stdout)
        report = json.loads(self.tutti("bench", "compare", "a", "b", "--json").stdout)
        self.assertEqual(
            [(item["name"], len(item["rows"])) for item in report["comparisons"]],
            [(f"reduce, float, sum, root {root}", 3) for root in range(2)],
        )
        self.assertAlmostEqual(report["speedup"], 1, 1)
        self.assertEqual(list(self.said(report)), ["speedup"])

    def test_series_pair_by_name_and_repeats_give_their_median(self):
        a = (
            table([(8, 9), (8, 900), (8, 6)])
            + table([(8, 4)], "sendrecv")
            + table([(8, 1)], "reduce")
        )
        b = table([(8, 2)], "sendrecv", redop="none") + table([(8, 3)])
        self.assertEqual(
            {item["name"]: round(item["speedup"], 6) for item in self.compare(a, b)["comparisons"]},
            {"all_reduce, float, sum": 3, "sendrecv, float": 2},
        )

    def test_unfair_comparisons_are_flagged(self):
        a, b = table([(8, 2)], wrong=3), table([(8, 1)], ranks=4, kind="half")
        said = self.said(self.compare(a, b, status=1))
        self.assertIn("A (a) has wrong results", said["validation"])
        self.assertIn("A ran on 2 ranks, and B on 4", said["same-ranks"])
        self.assertIn("B measured all_reduce, half, sum", said["same-test"])

    def test_bad_input(self):
        good = table([(8, 1)])
        for bad, cause in (
            ("", "b: it is empty"),
            ("hello", "b holds no results"),
            (table([(16, 1)]), "no row is in both"),
            (document([(8, 0)]), "no row is in both"),
            (document([(8, 1)])[:-9], "b: the JSON is damaged"),
            (document([(8, 1)], schema=2), "schema 2, and this release reads up to 1"),
            (document([], results=[1, {"size": "x"}]), "b holds no results"),
            ('{"minimum_bytes":' + "[" * 99, "passes a limit"),
            (good * 65, "more than 64 runs"),
        ):
            with self.subTest(cause):
                self.refused(cause, *self.files(good, bad))
        self.refused("absent: No such file", "bench", "compare", "a", "absent")
        self.refused("name two files", "bench", "compare", "a")
        self.refused("only one file can be", "bench", "compare", "-", "-")


class Pages(CommandTest):
    def test_points_lie_where_their_values_say(self):
        (self.folder / HOSTILE).write_text(table([(1024, 1), (32768, 10), (1048576, 100)]))
        out = self.tutti("bench", "compare", HOSTILE, HOSTILE, "--html", "page").stdout
        page = Page(self.folder / "page")
        self.assertEqual(len(page.lines), 2 * 4)
        (x0, y0), (x1, y1), (x2, y2) = page.lines[0]  # straight, on two logarithmic axes
        self.assertTrue(x0 < x2 and y0 > y2)
        self.assertAlmostEqual(x0 + x2, 2 * x1, delta=0.3)
        self.assertAlmostEqual(y0 + y2, 2 * y1, delta=0.3)
        (_, y0), (_, y1), (_, y2) = page.lines[4]
        self.assertAlmostEqual((y0 - y2) / (y0 - y1), (10.49 - 1.02) / (3.28 - 1.02), delta=0.02)
        self.assertFalse({"script", "link", "img"} & set(page.tags))
        self.assertIn("<script>\\x1b", page.text)
        self.assertNotIn("\x1b", out)

    def test_page_of_a_run(self):
        self.tutti(
            "bench", "broadcast", "-g2", "-b0", "-e1K", "-f32", "-n1", "-r", "all", "--html=p"
        )
        page = Page(self.folder / "p")
        self.assertEqual([len(line) for line in page.lines], [2] * 8)
        for text in "broadcast, float, root 1", "2 on 1 host", "in-place", "checked is right":
            self.assertIn(text, page.text)

    def test_page_of_a_wrong_run(self):
        line = "bench all_reduce -t2 -b8 -e8 -n1 --html=p --lib".split()
        self.tutti(*line, FAKE_NCCL, env={"FAKE_NCCL_FAULT": "flip_bit"}, status=1)
        self.assertIn("the library gave 2 wrong values", Page(self.folder / "p").text)

    def test_a_bad_path_costs_no_run(self):
        self.refused("--html: write absent/p", "bench", "reduce", "--html", "absent/p")
