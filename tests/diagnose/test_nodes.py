"""Several snapshots."""

from diagnosis import Report, Test, snapshot
from support import write


class Nodes(Test):
    def compare(self, *changes):
        names = [{"system.hostname": f"n{i}"} for i in range(len(changes))]
        texts = map(snapshot, names, changes)
        return Report("doctor", *(write(self.folder / str(i), t) for i, t in enumerate(texts)))

    def test_alike(self):
        report = self.compare({}, {"rdma.ports.0.device": "mlx5_9"}, {})
        self.assertEqual(report.alarms, {})
        self.assertIn("2.28.9 on 3 nodes", report.text("nodes-nccl"))
        self.assertEqual(report.ids["ecc"]["nodes"], ["n0", "n1", "n2"])

    def test_odd_one_out_is_first(self):
        for check, status, changes in (
            ("nodes-nccl", "fail", {"programs.list.0.nccl.version": "2.29.7"}),
            ("nodes-driver", "warn", {"nvml.driver": "590.44.01"}),
            ("nodes-ports", "warn", {"rdma.ports.*.rate": 200}),
            ("nodes-gpus", "warn", {"nvml.gpus.3": None}),
            ("nodes-settings", "warn", {"NCCL_CROSS_NIC": "0"}),
        ):
            with self.subTest(check):
                report = self.compare({}, {}, changes, {})
                self.assertEqual(report.alarms, {check: status})
                self.assertEqual(report.findings[0]["nodes"], ["n2"])
                self.assertTrue(report.findings[0]["evidence"][0].startswith("n2: "))

    def test_own_faults_are_kept_apart_and_unknown_is_no_difference(self):
        report = self.compare({}, {"system.memlock": 65536, "nvml": None, "driver": None})
        self.assertEqual(report.alarms, {"memlock": "fail"})
        self.assertEqual(report.findings[0]["nodes"], ["n1"])

    def test_same_host_name(self):
        report = self.compare({}, {"system.hostname": "n0", "nvml.driver": "590.44.01"})
        self.assertIn("n0#2: 590.44.01", report.text("nodes-driver"))
