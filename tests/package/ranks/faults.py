"""What goes wrong becomes an exception, and what ends leaves nothing behind."""

import gc
import os
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import torch
import torch.distributed as dist
from job import LAST, TIME_LIMIT, PREVIOUS, RANK, RANKS, RankTest, sample
from tutti._work import Lane, Work

MOMENT = timedelta(seconds=0.2)


class Faults(RankTest):
    def setUp(self):
        self.group = dist.new_group()
        dist.barrier()  # so that no rank is still joining when the group fails
        self.addCleanup(dist.barrier)

    def fails(self, cause):
        return self.assertRaisesRegex(RuntimeError, cause)

    def test_mismatch(self):
        with self.fails("called all_reduce with count [23]; .* with [23]"):
            dist.all_reduce(torch.zeros(2 + (RANK == 0)), group=self.group)
        with self.fails("called all_reduce with count"):
            dist.barrier(self.group, async_op=True).get_future().wait()

    def test_mismatch_with_an_empty_part(self):
        parts = [torch.ones(1, dtype=torch.int8) for _ in RANKS]
        outputs = [part.clone() for part in parts]
        if RANK == 0:
            parts[LAST] = parts[LAST][:0]
        with self.fails(f"rank 0 called send with .* rank {LAST} called recv with"):
            dist.all_to_all(outputs, parts, self.group)
            dist.barrier(self.group)

    def test_mismatch_reaches_backward(self):
        model = torch.nn.Linear(3, 2)
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=self.group)
        with self.fails("operation .* called barrier"):
            if RANK == 0:
                dist.barrier(self.group)
            model(sample(RANK)).sum().backward()

    def test_wait_with_a_timeout(self):
        if RANK == 0:
            with self.fails("timed out after 0.2 s"):
                dist.barrier(self.group, async_op=True).wait(MOMENT)
            with self.fails("destroyed or aborted"):
                dist.barrier(self.group)

    def test_future_asked_for_while_the_work_completes(self):
        work, futures = Work(Lane(), [sample(RANK)], None), []
        # A waiter that runs as soon as it is woken.
        work._pending = SimpleNamespace(release=lambda: futures.append(work.get_future()))
        work.carry_out(lambda: None)
        self.same(futures[0].wait()[0], sample(RANK))

    def test_timeout_limits_joining_a_group(self):
        """The last rank comes when the others have given up, so it misses rank 0 in turn."""
        if RANK == LAST:
            dist.barrier()
        causes = {
            0: rf"waited 1 s \(the group's timeout\) in new_group of .* for ranks? .*{LAST}",
            LAST: r"waited 1 s \(the group's timeout\) in new_group of group \d+ for rank 0",
        }
        start = time.monotonic()
        with self.fails(causes.get(RANK, "|".join(causes.values()))):
            dist.new_group(timeout=timedelta(seconds=1))
        self.assertLess(time.monotonic() - start, TIME_LIMIT.seconds / 2)
        if RANK != LAST:
            dist.barrier()

    def test_timeout_limits_joining_a_link(self):
        group = dist.new_group(timeout=timedelta(seconds=3))
        if RANK == 0:
            group._backend.state.store.set("0-1/ready", "1")  # as by a receiver that then freezes
            for cause in "has waited 3 s .* in send of .* for rank 1", "destroyed or aborted":
                with self.fails(f"link from rank 0 to rank 1: .*{cause}"):
                    dist.send(sample(RANK), 1, group)
        dist.barrier()

    def test_timeout_can_be_changed(self):
        self.group.set_timeout(timedelta(seconds=1))
        if RANK == 0:
            with self.fails(r" timeout .*waited 1 s \(the group's timeout\)"):
                dist.barrier(self.group)

    def test_timeout_of_one_call(self):
        if RANK == 0:
            with self.fails("timed out after 0.2 s"):
                self.group.allreduce(sample(RANK), timeout=MOMENT).wait()

    def test_a_call_may_wait_for_longer_than_the_groups_timeout(self):
        groups = [self.group, dist.new_group()]
        for group in groups:
            group.set_timeout(timedelta(seconds=1))
        if RANK == LAST:
            time.sleep(1.5)
            groups[0].set_timeout(TIME_LIMIT)
            dist.send(sample(LAST), 0, groups[0])
        summed = groups[1].allreduce(tensor := sample(RANK), timeout=TIME_LIMIT)
        if RANK == 0:
            dist.irecv(got := sample(0), LAST, groups[0]).wait(TIME_LIMIT)
            self.same(got, sample(LAST))
        summed.wait()
        self.same(tensor, sum(map(sample, RANKS)))

        if RANK == 0:
            with self.fails(r"waited 1 s \(the group's timeout\)"):
                dist.barrier(groups[1])

    def test_monitored_barrier_has_the_words_of_gloo(self):
        if RANK == 0:
            with self.fails("Ranks 1, 2 failed to pass monitoredBarrier"):
                self.group.monitored_barrier(MOMENT, wait_all_ranks=True)

    def test_any_source_fails_once_all_others_have_left(self):
        if RANK == LAST:
            dist.send(sample(RANK), 0, self.group)
        if RANK == 0:
            self.assertEqual(dist.recv(sample(0), group=self.group), LAST)
            with self.fails("all other ranks have left"):
                dist.recv(sample(0), group=self.group)
        dist.destroy_process_group(self.group)

    def test_monitored_barrier_names_the_absent(self):
        self.group.monitored_barrier()
        dist.barrier()
        if RANK == LAST:
            with self.fails(r"ranks \[0(, 1)?\] missed"):
                self.group.monitored_barrier(MOMENT)

    def test_monitored_barriers_do_not_fill_the_store(self):
        store, counts = self.group.get_group_store(), []
        for _ in range(2):
            self.group.monitored_barrier()
            counts.append(store.num_keys())
            dist.barrier()
        self.assertEqual(counts[0], counts[1])

    def test_abort_ends_a_receive_that_has_no_link_yet(self):
        work = dist.irecv(sample(RANK), PREVIOUS, self.group)
        dist.barrier()
        if RANK == 0:
            self.group.abort()
        with self.fails("aborted"):
            work.wait()

    def test_destroyed_groups_leave_nothing(self):
        def census():
            gc.collect()
            return threading.active_count(), len(os.listdir("/proc/self/fd"))

        threads, descriptors = census()
        for _ in range(5):
            group = dist.new_group()
            dist.barrier(group, async_op=True).wait()
            dist.destroy_process_group(group)
        del group
        threads_left, descriptors_left = census()
        self.assertLessEqual(threads_left, threads)
        self.assertLessEqual(descriptors_left, descriptors)
