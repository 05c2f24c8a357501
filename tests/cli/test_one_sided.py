"""`tutti bench put`, `get`, `atomic` and `barrier`."""

import shutil

from support import BUILD, LIBRARY, CommandTest

SHMEM = "libtutti_shmem.so.0"
HALVES = {
    "put": ("put", "put_nbi"),
    "get": ("get", "get_nbi"),
    "atomic": ("fetch_add", "add"),
    "barrier": ("barrier_all", "sync_all"),
}


class OneSided(CommandTest):
    def wrong(self, report):
        halves = HALVES[report["benchmark"]]
        return [[row[half]["nwrong"] for half in halves] for row in report["results"]]

    def test_each_is_right(self):
        sizes = {"atomic": [8], "barrier": [0]}
        for name in HALVES:
            for pes in 1, 3:
                with self.subTest(name=name, pes=pes):
                    report = self.report(f"{name} --np {pes} -b3 -e200K -f256 -u1")
                    expected = sizes.get(name, [3, 768, 196608])
                    self.assertEqual([row["size"] for row in report["results"]], expected)
                    self.assertEqual(self.wrong(report), [[0, 0]] * len(expected))
                    self.assertEqual(report["allocator"], "nvshmem_malloc")

    def test_sizes_that_do_not_apply_are_not_checked(self):
        for line, size in ("barrier -e8", 0), ("atomic -b1G", 8):
            self.assertEqual([row["size"] for row in self.report(line)["results"]], [size])
        self.refused("above the last", "bench", "put", "-e8")

    def test_a_faulty_library_is_caught(self):
        folder = self.stage(library=LIBRARY).rpartition("/")[0]
        shutil.copy(BUILD / "tests/cli/libfaulty_shmem.so", f"{folder}/{SHMEM}")

        def wrong(line):
            return self.wrong(self.report(f"{line} --np 3 -b1K -e1K", status=1))[0]

        self.assertEqual(wrong("put"), [0, 3])
        self.assertEqual(wrong("atomic"), [1, 0])
        self.assertEqual([count > 0 for count in wrong("get")], [True, False])
        self.assertEqual([count > 0 for count in wrong("barrier -c20")], [False, True])

    def test_table_compares_with_json(self):
        for name, halves in HALVES.items():
            with self.subTest(name):
                out = self.tutti("bench", name, "--np", 2, "-b1K", "-e1K", "-Jb").stdout
                self.assertRegex(out, rf"\n# +{halves[0]} +{halves[1]}\n")
                self.assertNotIn("Library memory", out)
                compared = self.tutti("bench", "compare", "-", "b", stdin=out).stdout
                self.assertRegex(compared, rf"\n# {name}, uint\d+\n# +{halves[0]} +{halves[1]}\n")
                self.assertIn("mean of 2 ratios", compared)

    def test_refusals(self):
        for flags in "-t 2", "-g 2", "-d half", "-m 2", "--lib nccl":
            self.refused(
                f"{flags.split()[0]} does not apply to put", "bench", "put", *flags.split()
            )
        self.stage()
        self.refused(f"{SHMEM}: cannot open", "bench", "put")
