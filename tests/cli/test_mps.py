"""`tutti run --mps`, against a mock of NVIDIA's control program."""

import os
import signal
from pathlib import Path

from support import IDLE, RunTest, await_file, is_running, wait_until

MOCK = Path(__file__).resolve().parent / "mock"
DAEMON = "cat $CUDA_MPS_PIPE_DIRECTORY/*.pid"
DRAIN = ["get_server_list", "get_client_list 100"]
DRAIN += ["terminate_client 100 201", "terminate_client 100 202"]


class Mps(RunTest):
    def setUp(self):
        super().setUp()
        self.journal = self.folder / "journal"
        self.env = {
            "PATH": f"{MOCK}:{os.environ['PATH']}",
            "MOCK_JOURNAL": self.journal,
            "TMPDIR": self.folder,
        }

    def tearDown(self):
        self.assertEqual(list(self.folder.glob("tutti-mps-*")), [])

    def assert_journal(self, *entries):
        self.assertEqual(self.journal.read_text().splitlines(), list(entries))

    def test_daemon_is_private_and_lasts_as_long_as_the_job(self):
        script = f"{DAEMON}; stat -c '%a %n' $CUDA_MPS_PIPE_DIRECTORY $CUDA_MPS_LOG_DIRECTORY"
        env = self.env | {"CUDA_MPS_PIPE_DIRECTORY": self.folder / "theirs"}
        daemon, *folders = self.run_script("--mps", script, env=env).stdout.splitlines()
        self.assertRegex("\n".join(folders), r"^700 /.*/tutti-mps-\w+/pipe\n700 /.*/log$")
        self.assert_journal("start all", "quit")
        self.assert_gone([daemon])

    def test_ranks_are_drained_and_then_leave_before_the_daemon(self):
        script = (
            f"[ $RANK = 0 ] && {await_file('up')} && exit 3; "
            f"trap 'echo left >>journal; exit' TERM; touch up; {IDLE}"
        )
        self.run_script("--mps -n 2", script, 3, env=self.env)
        self.assert_journal("start all", *DRAIN, "left", "quit")

    def test_clients_are_drained_before_a_kill(self):
        script = f"[ $RANK = 0 ] && {await_file('up')} && exit 3; trap '' TERM; touch up; {IDLE}"
        self.run_script("--mps -n 2 --grace 0", script, 3, env=self.env)
        self.assert_journal("start all", *DRAIN, *DRAIN, "quit")

    def start_watched_rank(self, prelude=""):
        """Its journal says so if it is alive when its GPU work is ended."""
        env = self.env | {"MOCK_CLIENT": self.folder / "client"}
        script = f"{prelude} echo $$ >client; echo $PPID; {IDLE}"
        process = self.launch("--mps -n 1", script, env=env)
        return process, *self.read_pids(process, 1)

    def test_fatal_signal_to_the_group_comes_after_the_drain(self):
        process, _ = self.start_watched_rank()
        os.killpg(process.pid, signal.SIGTERM)
        self.finish(process, 128 + signal.SIGTERM)
        self.assert_journal("start all", *DRAIN, "client lives", "quit")

    def test_ranks_that_handle_a_signal_keep_their_gpu(self):
        process, _ = self.start_watched_rank("trap 'echo saved >>journal; exit 0' TERM;")
        process.terminate()
        self.finish(process, 0)
        self.assert_journal("start all", "saved", "quit")

    def test_ranks_of_a_killed_supervisor_are_drained(self):
        process, supervisor = self.start_watched_rank()
        os.kill(supervisor, signal.SIGKILL)
        self.finish(process, 128 + signal.SIGKILL)
        self.assert_journal("start all", *DRAIN, "client lives")
        self.assert_gone([int((self.folder / "client").read_text())])

    def test_what_ranks_leave_behind_is_drained(self):
        left = f"trap 'echo left >>journal; exit' TERM; touch up; {IDLE}"
        self.run_script("--mps -n 1", f"({left}) & {await_file('up')}", env=self.env)
        self.assert_journal("start all", *DRAIN, "left", "quit")

    def test_killed_launcher_leaves_no_daemon(self):
        process = self.launch("--mps -n 1", f"{DAEMON}; echo $PPID; {IDLE}", env=self.env)
        pids = self.read_pids(process, 2)
        process.kill()
        wait_until(lambda: not any(map(is_running, pids)))
        self.assert_journal("start all", *DRAIN, "quit")

    def test_chosen_gpus_go_by_uuid(self):
        env = self.env | {"gpus": 4, "CUDA_VISIBLE_DEVICES": 3}
        (name,) = set(self.lines("--mps -n 2 --nodes 2", "echo $CUDA_VISIBLE_DEVICES", env=env))
        self.assertRegex(name, r"^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
        self.assert_journal(f"start {name}", "quit")

    def test_no_rank_starts_without_the_daemon(self):
        arguments = ["run", "--mps", "-n", 2, "touch", "started"]
        self.refused("failed: no GPU", *arguments, env=self.env | {"MOCK_COMPLAINT": "no GPU"})
        self.refused("nvidia-cuda-mps-control: No such", *arguments, env=self.env | {"PATH": "."})
        self.assertFalse((self.folder / "started").exists())
