"""Verify's step virtual-gpus, and the commands inside a job that has virtual GPUs."""

import json
import shutil
import unittest

from stack import KERNELS, MOCKS, StackTest, write_program
from support import DOUBLE, LIBRARY, SANITIZED, TUTTI, JsonReport, write

MACHINE = DOUBLE / "machine"
FAULTS = MOCKS / "libmock_faults.so"
STEP = "virtual-gpus"

needs_kernels = unittest.skipUnless(KERNELS, "this build has no kernels")
spoils_answers = unittest.skipIf(SANITIZED, "a sanitizer has its own dlsym")


class VirtualTest(StackTest):
    def setUp(self):
        super().setUp()
        self.env |= {"gpus": 1, "LD_LIBRARY_PATH": MACHINE}
        self.env["ASAN_OPTIONS"] += ":detect_leaks=0"  # the doubles never free their objects

    def step(self, *flags, **options):
        return self.json(f"verify {STEP}", *flags, **options).ids[STEP]

    def inside(self, line, **options):
        return self.text("run --gpus 4 --", TUTTI, *line.split(), "--json", **options)


class Skipped(VirtualTest):
    def test_without_a_gpu(self):
        self.assert_finding(self.step(gpus=0), "skip", "there is no GPU")

    @unittest.skipIf(KERNELS, "this build has kernels")
    def test_without_kernels(self):
        self.assert_finding(self.step(), "skip", "built without nvcc")

    @needs_kernels
    @spoils_answers
    def test_on_a_gpu_that_takes_one_process(self):
        finding = self.step(LD_PRELOAD=FAULTS, MOCK_SPOIL="nvmlDeviceGetComputeMode")
        self.assert_finding(finding, "skip", "GPU0 takes only one process")

    def test_on_virtual_gpus(self):
        report = JsonReport(self.inside(f"verify {STEP}"))
        self.assert_finding(report.ids[STEP], "skip", "already runs on virtual GPUs")


@needs_kernels
class Step(VirtualTest):
    def test_it_passes_with_no_compiler(self):
        for gpus in (1, 2):
            report = self.json(f"verify {STEP}", gpus=gpus, CC="", CUDA_HOME="")
            parts = ["NVML show the same 4", "filled to its 256 MiB", "all-reduce on Tutti's NCCL"]
            self.assert_finding(report.ids[STEP], "pass", *parts)
            self.assertIn("PASSED with virtual GPUs.", report["verdict"]["summary"])

    def test_without_nvml(self):
        self.assert_finding(self.step(LD_LIBRARY_PATH=DOUBLE), "pass", "no NVML to compare with")

    def test_a_library_that_divides_nothing(self):
        folder = self.folder / self.stage(library=LIBRARY)
        shutil.copy(LIBRARY, folder.with_name("libtutti_virtual.so"))
        self.assert_finding(self.step(status=1), "fail", "the driver shows 1 GPU, and not 4")

    @spoils_answers
    def test_spoilt_answers(self):
        for call, cause in {
            "cuMemAlloc_v2": "fill virtual GPU 1: it gave more memory than its 256 MiB",
            "nvmlDeviceGetUUID": "to the driver, and GPU-x",
        }.items():
            finding = self.step(status=1, LD_PRELOAD=FAULTS, MOCK_SPOIL=call)
            self.assert_finding(finding, "fail", cause)
            self.assertNotIn("peak memory", "".join(finding["evidence"]))

    def python(self, device, **options):
        """The interpreter is a script here. test_gpu.py has the real one."""
        script = f"""#!/bin/sh
            [ "$1" = -B ] && printf "\\nsys.path:\\n" && exit
            echo "device: {device}"; [ "$2 $LOCAL_WORLD_SIZE" = "2 2" ] && echo ok"""
        return self.step("--python", write_program(self.folder / "python", script), **options)

    def test_pytorch_has_a_device_for_each_rank(self):
        self.assert_finding(self.python("cuda:$LOCAL_RANK GPU-$RANK"), "pass", "PyTorch")
        for device in ("cuda:0 GPU-$RANK", "cuda:$LOCAL_RANK GPU-0"):
            self.assert_finding(self.python(device, status=1), "fail", "a GPU of their own")

    def test_the_step_pytorch_keeps_to_the_real_gpu(self):
        script = """#!/bin/sh
            [ "$1" = -B ] && printf "\\nsys.path:\\n" && exit
            [ -z "$TUTTI_VIRTUAL_GPUS" ] && [ "$LOCAL_RANK" = 0 ] && echo ok"""
        python = write_program(self.folder / "python", script)
        report = self.json("verify pytorch --lib tutti --python", python)
        self.assert_finding(report.ids["pytorch"], "pass", "2 ranks sharing 1 GPU")


class InsideAJob(VirtualTest):
    def test_the_benchmark_counts_ranks_by_real_gpu(self):
        for gpus, sharers in ((1, 4), (2, 2), (4, 1)):
            report = json.loads(self.inside("bench all_reduce -b8 -e8 -n1 --np 4", gpus=gpus))
            self.assertEqual(report["ranks_per_gpu"], sharers)
            self.assertEqual(len({gpu["device_hex"] for gpu in report["config"]["devices"]}), 4)

    def test_explain_holds_its_table_to_no_mark(self):
        table = self.text(
            "run --gpus 2 --", TUTTI, *"bench all_reduce -b32M -e32M -n1 -w0 --np 2".split()
        )
        report = self.json("explain --gpu H100", write(self.folder / "table", table))
        self.assert_finding(report.ids["bandwidth"], "info", "the ranks share a GPU")

    @spoils_answers
    def test_the_doctor_raises_no_further_alarm(self):
        def alarms(report):
            return {f["id"] for f in report["findings"] if f["status"] in ("fail", "warn")}

        self.env |= {"LD_PRELOAD": FAULTS, "MOCK_SPOIL": "nvmlDeviceGetName"}
        self.assertEqual(alarms(JsonReport(self.inside("topo"))), set())

        report = JsonReport(self.inside("doctor -v"))
        for check in ("nvlink", "acs", "iommu"):
            self.assert_finding(report.ids[check], "skip", "virtual GPUs")
        self.assertEqual(alarms(report), alarms(self.json("doctor")))
        self.assert_finding(report.ids["gpus"], "pass", "4 x NVIDIA H100", "virtual GPUs")
        self.assertNotIn("TUTTI_VIRTUAL_GPUS", json.dumps(report))

    @needs_kernels
    def test_the_sweep_is_not_held_to_the_marks_of_real_gpus(self):
        report = JsonReport(self.inside("verify all-reduce -e 64K", NCCL_HOME=self.nccl()))
        parts = ["Tutti's NCCL", "4 ranks on virtual GPUs", "not judged"]
        self.assert_finding(report.ids["all-reduce"], "pass", *parts)
