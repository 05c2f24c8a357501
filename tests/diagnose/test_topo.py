"""Topologies from each kind of file."""

import re

from diagnosis import Report, Test, data, tutti

SMI, NCCL, HWLOC = data("smi.txt"), data("nccl.xml"), data("hwloc.xml")


def topo(text):
    return Report("topo", "-", text=text)


def paths(report, kind="gpus", index=0):
    return " ".join(report[kind][index]["paths"].values())


def matrix(count, path):
    cells = [["X" if a == b else path(a, b) for b in range(count)] for a in range(count)]
    return "".join(f"GPU{a} {' '.join(row)} 0-7 0\n" for a, row in enumerate(cells))


class Reading(Test):
    def test_nvidia_smi(self):
        report = topo(SMI)
        self.assertEqual(paths(report), "NV12 NV12 NV12 PXB SYS")
        self.assertEqual(
            report["numa_nodes"], [{"id": 0, "cpus": "0-31"}, {"id": 1, "cpus": "32-63"}]
        )
        self.assertEqual(
            [(n["device"], n["numa_node"]) for n in report["nics"]], [("mlx5_0", 0), ("mlx5_1", 1)]
        )
        self.assertEqual(report.alarms, {})

    def test_cut_matrix(self):
        lines = SMI.splitlines(keepends=True)
        for text in (
            "".join(lines[1:]),
            "".join(lines[3:]),
            "".join(lines[:5]),
            SMI[: SMI.index("NIC1\tSYS") + 8],
        ):
            with self.subTest(text):
                report = topo(text)
                self.assertEqual(
                    [gpu["name"] for gpu in report["gpus"]], ["GPU0", "GPU1", "GPU2", "GPU3"]
                )
                self.assertEqual(paths(report, index=3), "NV12 NV12 NV12 SYS PXB")
                self.assertNotIn("nvlink", report.alarms)

    def test_other_forms_of_matrix(self):
        old = topo(re.sub(r"NIC(\d)(?!:)", r"mlx5_\1", SMI).replace("SYS", "SOC"))
        self.assertEqual(old["gpus"][0]["paths"]["mlx5_1"], "SYS")
        self.assertEqual(paths(topo(SMI.replace("\t", " | "))), paths(topo(SMI)))
        self.assertEqual(len(topo("\tGPU0\tCPU Affinity\nGPU0\t X \t0-15\n")["gpus"]), 1)
        self.assertIn("first of several", topo(SMI + SMI).text("input"))

    def test_nccl_xml(self):
        report = topo(NCCL)
        self.assertEqual(paths(report), "NV12 NV12 NV12 PIX PIX SYS SYS")
        self.assertEqual([node["cpus"] for node in report["numa_nodes"]], ["0-7,16-31", "32-39"])
        self.assertEqual((report["nvswitches"], report.alarms), (["0000:a0:00.0"], {}))

    def test_nccl_xml_that_lists_no_links(self):
        report = topo(re.sub(r"(?s)<(gpu|nic)\b.*?</\1>", "", NCCL))
        self.assertEqual(paths(report), "PIX SYS SYS PIX SYS")
        self.assertEqual(report.ids["nvlink"]["status"], "skip")

    def test_hwloc_xml(self):
        for text in (HWLOC, HWLOC.replace('"', "'"), HWLOC.replace("\n", "")):
            self.assertEqual(paths(topo(text)), "NV6 SYS SYS PIX NODE SYS SYS")
        self.assertEqual(topo(HWLOC.replace("[10de:", "[1002:"))["gpus"], [])

    def test_this_machine(self):
        report = Report("topo")
        self.assertTrue(report["numa_nodes"][0]["cpus"])
        self.assertEqual(report["schema"], 1)

    def test_refused(self):
        system = '<system version="1">{}</system>'
        for text, words in (
            ("hello", "no topology found"),
            (SMI.replace("NV12", "NVx", 1), "'NVx', which is no kind of path"),
            (matrix(257, lambda a, b: "SYS"), "more than 256"),
            (NCCL[:500], "of the XML"),
            (system.format("<pci>" * 9999), "40 levels"),
            (system.format("<a/>" * 50001), "50000 elements"),
            (system.format('<pci busid="0" class="0x030200"/>' * 300), "more than 256"),
            ('<!DOCTYPE a [<!ENTITY b "c">]>' + system.format("&b;"), "undefined entity"),
            (HWLOC.replace('type="Machine"', 'type="Nonsense"'), "hwloc"),
            ("x" * (9 << 20), "limit of 8 MiB"),
        ):
            with self.subTest(words):
                self.assert_refused(tutti("topo", "-", text=text), words)


class Judging(Test):
    def test_nvlink(self):
        for count, path, alarms in (
            (8, lambda a, b: "SYS" if 5 in (a, b) else "NV18", {"nvlink": "fail"}),
            (8, lambda a, b: "NV16" if 5 in (a, b) else "NV18", {"nvlink": "warn"}),
            (8, lambda a, b: {1: "NV1", 2: "NV1", 3: "NV2", 4: "NV2"}.get(a ^ b, "SYS"), {}),
            (4, lambda a, b: "NV12" if a // 2 == b // 2 else "SYS", {}),
            (5, lambda a, b: "NV4" if a // 2 == b // 2 else "PHB", {}),
            (5, lambda a, b: {1: "NV1", 2: "NV1", 3: "NV2", 4: "NV2"}.get(a ^ b, "SYS"), {}),
        ):
            report = topo(matrix(count, path))
            self.assertEqual(report.alarms, alarms)
            if alarms:
                self.assertRegex(report.text("nvlink"), r"^GPU5 ")

    def test_narrow_links(self):
        for bus, words in (
            ("21", "GPU2 (0000:21:00.0) has a PCIe link of x4"),
            ("20", "above GPU2"),
        ):
            report = topo(re.sub(f'(0000:{bus}:00.0.*link_width=)"16"', r'\1"4"', NCCL))
            self.assertEqual(report.alarms, {"pcie-width": "warn"})
            self.assertIn(words, report.text("pcie-width"))

    def test_far_from_any_nic(self):
        report = topo(re.sub(r'(?s)<pci busid="0000:23.*?</pci>', "", NCCL))
        self.assertEqual(report.alarms, {"nic-distance": "warn"})
        self.assertIn("GPU3 has no NIC", report.text("nic-distance"))

    def test_pairs_behind_a_switch(self):
        report = topo(matrix(4, lambda a, b: "PIX" if a // 2 == b // 2 else "SYS"))
        self.assertIn("GPU0-GPU1, GPU2-GPU3", report.text("pcie-peers"))

    def test_file_that_nccl_refuses(self):
        for old, new in ((' vendor="AuthenticAMD"', ""), ('version="1"', 'version="2"')):
            self.assertEqual(topo(NCCL.replace(old, new)).alarms, {"topo-file": "fail"})


class NcclXml(Test):
    def test_round_trip(self):
        for text in (NCCL, data("snapshot-v1.json")):
            written = tutti("topo", "-", "--nccl-xml", "-", text=text).stdout
            before, after = topo(text), topo(written)
            self.assertEqual(after.alarms, {})
            self.assertEqual(after["numa_nodes"], before["numa_nodes"])
            for old, new in zip(before["gpus"], after["gpus"]):
                self.assertEqual(
                    [old[k] for k in ("bus_id", "numa_node")],
                    [new[k] for k in ("bus_id", "numa_node")],
                )
            self.assertEqual((len(after["gpus"]), after["gpus"][0]["paths"]["NIC0"]), (4, "PIX"))

    def test_needs_bus_ids(self):
        self.assert_refused(tutti("topo", "-", "--nccl-xml", "-", text=SMI), "bus ids")
