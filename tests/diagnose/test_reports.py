"""The forms of a report, and that no input can act through one."""

import contextlib
import os
import pty
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

from diagnosis import DATA, Test, data, environment, judge, snapshot, tutti
from support import TUTTI, write

HOSTILE = "\"'><script>alert(1)</script>&\x1b]0;title\x07\u009b2J\u202e\nok    forged"
FIELDS = [
    "system.hostname",
    "nvml.gpus.*.model",
    "rdma.ports.*.device",
    "topology.nics.*.device",
    "topology.numa_nodes.*.cpus",
    "topology.numa_nodes.*.vendor",
    "NCCL_SOCKET_IFNAME",
]
SAFE_TAGS = "html meta style title h1 h2 p details summary b small dl dt dd pre svg rect text path"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


class Reports(Test):
    def test_json(self):
        report = judge({"system.open_files": 1024, "rdma.libibverbs": False, "system.wsl": True})
        order = ["fail", "warn", "info", "pass", "skip"]
        statuses = [f["status"] for f in report.findings]
        self.assertEqual((report["schema"], set(statuses)), (1, set(order)))
        self.assertEqual(statuses, sorted(statuses, key=order.index))
        for finding in report.findings:
            self.assertLessEqual({"id", "status", "summary", "evidence", "fix"}, set(finding))

    def test_text(self):
        text = snapshot({"system.memlock": 65536})
        done = tutti("doctor", "-", text=text)
        self.assertRegex(
            done.stdout.decode(), r"^FAIL  memlock: .* 64 KiB\n      why .*(?s:.*) fix "
        )
        self.assertNotIn(b"skip ", done.stdout)
        self.assertIn(b"skip  topo-file", tutti("doctor", "-v", "-", text=text).stdout)

    def test_colour_only_on_a_terminal(self):
        for variables, coloured in (({}, True), ({"NO_COLOR": 1}, False)):
            ours, theirs = pty.openpty()
            subprocess.run(
                [TUTTI, "topo", DATA / "smi.txt"],
                stdout=theirs,
                env=environment(**variables),
                check=True,
            )
            os.close(theirs)
            with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
                shown = b""
                while more := terminal.read(4096):  # ends with EIO
                    shown += more
            self.assertEqual(b"\x1b[" in shown, coloured)

    def test_hostile_text_stays_text(self):
        facts = snapshot(dict.fromkeys(FIELDS, HOSTILE), {"rdma.ports.1.state": "Down"})
        log = b"NCCL WARN \xff\xc2\x9b " + HOSTILE.replace("\n", "").encode()
        for command, text in (("doctor", facts), ("topo", facts), ("explain", log)):
            with self.subTest(command):
                path = self.folder / "report.html"
                shown = tutti(command, "-", "--html", path, text=text).stdout.decode()
                self.assertIn("<script>", shown)
                self.assertNotRegex(shown, "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|\nok    forged")
                page = Page(path.read_text())
                self.assertIn("<script>", page.text)
                self.assertLessEqual(page.tags, set(SAFE_TAGS.split()))
                self.assertFalse(
                    [a for a in page.attributes if a.startswith(("on", "src", "href"))]
                )
        for flag, tags in (("--svg", SAFE_TAGS), ("--nccl-xml", "system cpu pci")):
            root = ElementTree.fromstring(tutti("topo", "-", flag, "-", text=facts).stdout)
            self.assertLessEqual({e.tag.split("}")[-1] for e in root.iter()}, set(tags.split()))

    def test_fix_is_safe_to_paste(self):
        path = f"/dev/nvidia'$(touch {self.folder}/ran)"
        fix = judge({"system.devices": [{"path": path, "usable": False}]}).ids["device-files"][
            "fix"
        ]
        ran = subprocess.check_output(["sh", "-c", 'sudo() { printf %s "$3"; }; ' + fix], text=True)
        self.assertEqual((ran, list(self.folder.iterdir())), (path, []))

    def test_picture_has_every_device(self):
        for file, link in (("nccl.xml", "NV12"), ("hwloc.xml", "NV6")):
            root = ElementTree.fromstring(tutti("topo", DATA / file, "--svg", "-").stdout)
            self.assertLessEqual({"GPU0", "GPU3", "NIC3", "NUMA 1", link}, set(root.itertext()))

    def test_refusal_leaves_the_old_file(self):
        path = write(self.folder / "topo.xml", "old")
        tutti("topo", "-", "--nccl-xml", path, text=data("smi.txt"))
        self.assertEqual((path.read_text(), list(self.folder.iterdir())), ("old\n", [path]))
