"""`tutti run`. The ranks are shell scripts, and wait for files or signals rather than for time."""

import fcntl
import os
import pty
import signal
import socket
import sys
import termios
import unittest

from support import (
    DOUBLE,
    IDLE,
    LIBRARY,
    SANITIZED,
    TUTTI,
    RunTest,
    await_file,
    is_running,
    wait_until,
)

STAY = "echo $$; exec sleep 600"
# Two that a signal to the rank or its group would miss. They print their ids.
STRAYS = "setsid sh -c 'echo $$; exec sleep 600' & (sleep 600 & echo $!)"


class Environment(RunTest):
    PLACE = (
        "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE "
        "${CUDA_VISIBLE_DEVICES-all}"
    )

    def test_one_node_with_no_gpu_or_enough(self):
        for gpus in (0, 2, 3):
            result = self.run_script("-n 2", self.PLACE, env={"gpus": gpus})
            lines = sorted(result.stdout.splitlines())
            self.assertEqual(lines, ["0/2 0/2 0/1 all", "1/2 1/2 0/1 all"])
            self.assertEqual(result.stderr, "")

    def test_ranks_that_are_nodes_take_the_gpus_in_turn(self):
        result = self.run_script("-n 3 --nodes 3", self.PLACE, env={"gpus": 2})
        lines = sorted(result.stdout.splitlines())
        self.assertEqual(lines, ["0/3 0/1 0/3 0", "1/3 0/1 1/3 1", "2/3 0/1 2/3 0"])

    def test_only_visible_gpus_are_handed_out(self):
        env = {"gpus": 6, "CUDA_VISIBLE_DEVICES": "5, 2,-1,3"}
        lines = self.lines("-n 3 --nodes 3", "echo $RANK $CUDA_VISIBLE_DEVICES", env=env)
        self.assertEqual(lines, ["0 5", "1 2", "2 5"])

    def test_all_ranks_get_one_free_port(self):
        (address,) = set(self.lines("-n 3", "echo $MASTER_ADDR $MASTER_PORT"))
        host, port = address.split()
        self.assertEqual(host, "127.0.0.1")
        socket.create_server((host, int(port))).close()
        self.assertEqual(self.lines("-n 1 --port 2950", "echo $MASTER_PORT"), ["2950"])

    def test_threads_are_limited_unless_the_user_chose(self):
        script = "echo $OMP_NUM_THREADS"
        self.assertEqual(self.lines("-n 2", script), ["1", "1"])
        self.assertEqual(self.lines("-n 2", script, env={"OMP_NUM_THREADS": 4}), ["4", "4"])

    def test_ranks_keep_to_loopback_unless_the_user_chose(self):
        script = "echo $NCCL_SOCKET_IFNAME"
        self.assertEqual(self.lines("-n 2", script), ["lo", "lo"])
        self.assertEqual(self.lines("-n 2", script, env={"NCCL_SOCKET_IFNAME": "ib"}), ["ib", "ib"])

    @property
    def virtual(self):
        return self.library.replace("libnccl.so.2", "libtutti_virtual.so")

    def test_without_ranks_it_only_preloads(self):
        process = self.launch("", "echo $$ ${RANK-none} $LD_PRELOAD; exit 7")
        self.assertEqual(
            self.finish(process, 7).stdout, f"{process.pid} none {self.library}:{self.virtual}\n"
        )

    def test_ranks_without_the_preload(self):
        lines = self.lines("-n 2 --no-preload", "echo $RANK ${LD_PRELOAD-none}")
        self.assertEqual(lines, ["0 none", "1 none"])

    @unittest.skipIf(SANITIZED, "a sanitizer's runtime must be loaded first")
    def test_other_preloads_stay_in_front_unless_they_are_nccl(self):
        other = DOUBLE / "libcuda.so.1"
        for theirs, both in (
            (other, f"{self.virtual}:{other}:{self.library}"),
            (LIBRARY, f"{self.library}:{LIBRARY}:{self.virtual}"),
        ):
            self.assertEqual(self.lines("", "echo $LD_PRELOAD", env={"LD_PRELOAD": theirs}), [both])

    @unittest.skipIf(SANITIZED, "a sanitizer's runtime must be loaded first")
    def test_the_soname_leads_to_our_library(self):
        self.program = TUTTI
        script = "import ctypes; ctypes.CDLL('libnccl.so.2').tuttiGetVersion; print('ours', end='')"
        self.assertEqual(self.tutti("run", "-n2", sys.executable, "-c", script).stdout, "ours" * 2)

    def test_install_paths_that_the_loader_would_split(self):
        for name in ("with space", "with:colon", "with$LIB"):
            library = self.stage(name)
            for flags in ("", "-n 2"):
                result = self.run_script(flags, "sh -c 'cat /proc/self/maps'")
                self.assertIn(library, result.stdout)
                self.assertEqual(result.stderr, "")

    def test_bad_arguments(self):
        self.refused("name a program", "run", "-n", 2)
        self.refused("from 1 to 128, not '0'", "run", "-n", 0, "true")
        self.refused("need -n", "run", "--tag", "true")
        self.refused("start absent: No such file", "run", "absent")
        self.refused("start absent: No such file", "run", "-n", 4, "--tag", "absent")
        self.refused("TUTTI_ZERO_COPY must be", "run", "true", env={"TUTTI_ZERO_COPY": "maybe"})


class Streams(RunTest):
    def test_input_goes_to_rank_0(self):
        self.assertEqual(self.lines("-n 2", "echo $RANK:$(cat)", stdin="text"), ["0:text", "1:"])

    def test_tags(self):
        result = self.run_script("-n 2 --tag", "printf a; printf 'b\\nlast'; echo oops >&2")
        lines = sorted(result.stdout.splitlines())
        self.assertEqual(lines, ["[0] ab", "[0] last", "[1] ab", "[1] last"])
        self.assertEqual(sorted(result.stderr.splitlines()), ["[0] oops", "[1] oops"])

    def test_tagged_lines_arrive_whole_and_in_order(self):
        lines = self.run_script("-n 3 --tag", "seq 30000").stdout.splitlines()
        for rank in range(3):
            own = [line for line in lines if line.startswith(f"[{rank}]")]
            self.assertEqual(own, [f"[{rank}] {i}" for i in range(1, 30001)])

    def test_endless_line_loses_nothing(self):
        out = self.run_script("-n 1 --tag", "head -c 3000000 /dev/zero").stdout
        self.assertEqual(out.count("\0"), 3000000)

    def test_job_ends_when_its_reader_leaves(self):
        process = self.launch("-n 2 --tag", "exec yes")
        process.stdout.close()
        self.assertEqual(process.wait(), 128 + signal.SIGPIPE)


class Endings(RunTest):
    def test_failing_rank_is_named_and_the_rest_stop(self):
        for failure, status, words in (
            ("exit 3", 3, "exited with status 3"),
            ("kill -KILL $$", 137, "was ended by signal 9 (Killed)"),
        ):
            script = f"[ $RANK = 1 ] && {failure}; exec sleep 600"
            err = self.run_script("-n 3", script, status).stderr
            self.assertEqual(err, f"tutti: rank 1 {words}; stopping the other ranks\n")

    def test_rank_that_ignores_the_request_is_killed(self):
        script = f"[ $RANK = 0 ] && {await_file('up')} && exit 3; trap '' TERM; touch up; {STAY}"
        self.assertIn("rank 1 was killed", self.run_script("-n 2 --grace 0", script, 3).stderr)

    def test_keep_going(self):
        script = f"[ $RANK = 0 ] && exit 3; {await_file('go')}; echo done"
        process = self.launch("-n 2 --keep-going --grace 0", script)
        self.assertEqual(process.stderr.readline(), "tutti: rank 0 exited with status 3\n")
        (self.folder / "go").touch()
        self.assertEqual(self.finish(process, 3).stdout, "done\n")

    def test_signals_are_passed_on(self):
        for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
            number = signal.Signals[f"SIG{name}"]
            process = self.launch(
                "-n 2",
                f"trap 'echo got; exit 0' {name}; echo $$; {IDLE}",
                preexec_fn=lambda number=number: signal.signal(number, signal.SIG_DFL),
            )
            self.read_pids(process, 2)
            process.send_signal(number)
            self.assertEqual(self.finish(process, 0).stdout, "got\ngot\n")

    def test_second_signal_stops_a_stubborn_job(self):
        process = self.launch("-n 1 --grace 0", f"trap 'echo $$' TERM; echo $$; {IDLE}")
        for _ in range(2):
            self.read_pids(process, 1)
            process.terminate()
        self.finish(process, 137)

    def test_terminal_serves_rank_0_and_interrupts_all(self):
        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY)
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        process = self.launch(
            "-n 2", f"read -r _; {STAY}", stdin=terminal, preexec_fn=take_terminal
        )
        os.write(keyboard, b"\n")
        pids = self.read_pids(process, 2)
        os.write(keyboard, b"\x03")
        self.assertEqual(self.finish(process, -signal.SIGINT, None).stderr, "")
        self.assert_gone(pids)

    def test_success_leaves_nothing_behind(self):
        process = self.launch("-n 2", f"{STRAYS}; {await_file('go')}")
        pids = self.read_pids(process, 4)
        (self.folder / "go").touch()
        self.finish(process, 0)
        self.assert_gone(pids)

    def test_killed_launcher_leaves_nothing_behind(self):
        for kill in (os.kill, os.killpg):
            process = self.launch("-n 1", f"echo $PPID; {STRAYS}; {STAY}")
            supervisor, *pids = self.read_pids(process, 4)
            wait_until(lambda supervisor=supervisor: os.getpgid(supervisor) == supervisor)
            kill(process.pid, signal.SIGKILL)
            wait_until(lambda pids=pids: not any(map(is_running, pids)))

    def test_killed_supervisor_leaves_nothing_behind(self):
        process = self.launch("-n 1", f"echo $PPID; {STRAYS}; {STAY}")
        supervisor, *pids = self.read_pids(process, 4)
        os.kill(supervisor, signal.SIGKILL)
        self.assertIn("the job was killed", self.finish(process, 137).stderr)
        self.assert_gone(pids)
