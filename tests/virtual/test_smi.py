"""The stand-in for nvidia-smi."""

import re

from jobs import JobTest

FLAGS = "--gpus 3 --gpu-memory 64M"
BARE = "--format=csv,noheader,nounits"


class Smi(JobTest):
    def smi(self, *arguments, **options):
        return self.job(FLAGS, "nvidia-smi", *arguments, gpus=2, **options)

    def test_it_agrees_with_cuda_and_nvml(self):
        gpus = self.gpus(FLAGS, gpus=2)
        rows = self.smi("--query-gpu=index,uuid,pci.bus_id,memory.total", BARE).stdout
        self.assertEqual(rows.splitlines(), [", ".join(gpu) for gpu in gpus])
        listed = [f"GPU {index}: CUDA double (UUID: {uuid})" for index, uuid, *_ in gpus]
        self.assertEqual(self.smi("-L").stdout.splitlines(), listed)
        table = self.smi().stdout
        self.assertEqual(re.findall(r"\w{8}:\w\w:00\.0", table), [gpu[2] for gpu in gpus])
        self.assertIn("Driver Version: 580.65.06      CUDA Version: 13.0", table)
        self.assertEqual({len(line) for line in table.splitlines()[1:] if line}, {91})

    def test_a_gpu_is_found_by_each_name(self):
        for name in self.gpus(FLAGS, gpus=2)[2][:3]:
            self.assertEqual(self.smi("-i", name, "--query-gpu=index", BARE).stdout, "2\n")
        self.assertEqual(self.smi("--id=2,0", "--query-gpu", "index", BARE).stdout, "2\n0\n")
        for name in ("3", "GPU-1", "x", "99999999999999999999"):
            self.assertEqual(self.smi("-i", name, status=6).stdout, "No devices were found\n")

    def test_other_fields_are_the_cards(self):
        result = self.smi("--query-gpu=gpu_name,temperature.gpu,memory.free", "--format=csv")
        rows = [f"CUDA double, {degrees}, 64 MiB" for degrees in (40, 41, 40)]
        self.assertEqual(
            result.stdout.splitlines(), ["name, temperature.gpu, memory.free [MiB]", *rows]
        )

    def test_memory_and_processes_are_the_jobs(self):
        _, pid = self.holder(FLAGS, 1, 20)
        used = self.ask(pid, "nvidia-smi", "--query-gpu=memory.used,memory.free", BARE)
        self.assertEqual(used, "0, 64\n20, 44\n0, 64\n")
        apps = self.ask(pid, "nvidia-smi", "--query-compute-apps=pid,name,used_memory", BARE)
        self.assertEqual(apps, f"{pid}, {self.scenarios}, 20\n")
        table = self.ask(pid, "nvidia-smi")
        self.assertIn("20MiB /     64MiB", table)
        self.assertRegex(table, rf"\| +1 +{pid} .* 20MiB \|")

    def test_it_can_repeat(self):
        query = "nvidia-smi -i 1 --query-gpu=index --format=csv -lms 10 | head -n 4"
        self.assertEqual(self.job(FLAGS, "sh", "-c", query).stdout, "index\n1\n1\n1\n")

    def test_the_real_program_explains_a_bad_field(self):
        result = self.smi("--query-gpu=colour", BARE, status=2)
        self.assertIn('"colour" is not a valid field', result.stdout)

    def test_the_rest_goes_to_the_real_program_with_a_notice(self):
        result = self.smi("topo", "-m")
        self.assertEqual(result.stdout, "the real program got topo -m\n")
        self.assertIn("sees the real GPUs", result.stderr)
