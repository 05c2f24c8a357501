"""Send and receive."""

import time

import torch
import torch.distributed as dist
from job import LAST, NEXT, PREVIOUS, RANK, RANKS, RankTest, sample, strided

LARGE = (1 << 20,)  # more than a link holds


class Messages(RankTest):
    def test_ring_in_any_order(self):
        for shape in [(0,), (5, 3), LARGE]:
            for order in 1, -1:
                tensor = strided(torch.empty(shape))
                send = dist.P2POp(dist.isend, strided(sample(RANK, shape)), NEXT)
                receive = dist.P2POp(dist.irecv, tensor, PREVIOUS)
                for work in dist.batch_isend_irecv([send, receive][::order]):
                    work.wait()
                self.assertTrue(torch.equal(tensor, sample(PREVIOUS, shape)))

    def test_tags_overtake_each_other(self):
        tags = [7, 1, 7, 2]
        works = [dist.isend(sample(i, LARGE), NEXT, tag=tag) for i, tag in enumerate(tags)]
        for i in 3, 0, 1, 2:
            self.assertEqual(dist.recv(got := torch.empty(LARGE), PREVIOUS, tag=tags[i]), PREVIOUS)
            self.assertTrue(torch.equal(got, sample(i, LARGE)))
        for work in works:
            work.wait()

    def test_open_receive_holds_up_nothing(self):
        late = dist.irecv(second := torch.empty(5, 3), PREVIOUS, tag=2)
        sent = dist.isend(sample(1), NEXT, tag=1)
        dist.recv(first := torch.empty(5, 3), PREVIOUS, tag=1)
        self.assertFalse(late.is_completed())
        dist.barrier()
        dist.send(sample(2), NEXT, tag=2)
        self.assertTrue(late.wait() and sent.wait())
        self.same(torch.cat([first, second]), torch.cat([sample(1), sample(2)]))

    def test_rank_and_tag_may_be_any_kind_of_integer(self):
        world, number = dist.group.WORLD, torch.tensor
        for i in range(2):
            sent = world.send([sample(i)], number(NEXT), number(3))
            world.recv([got := torch.empty(5, 3)], number(PREVIOUS), number(3)).wait()
            sent.wait()
            self.same(got, sample(i))
        self.assertRaisesRegex(TypeError, "integer", dist.irecv, got, PREVIOUS, tag="3")

    def test_a_wait_in_the_store_holds_up_no_message(self):
        group = dist.new_group()
        store, tensor = group.get_group_store(), sample(RANK)
        if RANK == 0:
            sent = dist.isend(tensor, 1, group)
            store.get("received")
            sent.wait()
        elif RANK == 1:
            time.sleep(0.1)
            dist.recv(tensor, 0, group)
            store.set("received", "1")
            self.same(tensor, sample(0))
        dist.barrier()
        dist.destroy_process_group(group)

    def test_wrong_size_fails_only_that_receive(self):
        works = [dist.isend(sample(RANK), NEXT) for _ in range(2)]
        with self.assertRaisesRegex(RuntimeError, "60 bytes were sent to a tensor of 8"):
            dist.recv(torch.empty(2), PREVIOUS)
        dist.recv(tensor := torch.empty(5, 3), PREVIOUS)
        self.same(tensor, sample(PREVIOUS))
        self.assertTrue(all(work.wait() for work in works))

    def test_wrong_dtype_fails_only_that_receive(self):
        half = sample(RANK, dtype=torch.bfloat16)
        works = [dist.isend(half, NEXT, tag=tag) for tag in (1, 2, 3)]
        for tag in 2, 1:  # the second has come before its receive
            with self.assertRaisesRegex(RuntimeError, "bfloat16 was sent to .* torch.float16"):
                dist.recv(torch.empty(5, 3, dtype=torch.float16), PREVIOUS, tag=tag)
        dist.recv(tensor := torch.empty_like(half), PREVIOUS, tag=3)
        self.same(tensor, sample(PREVIOUS, dtype=torch.bfloat16))
        self.assertTrue(all(work.wait() for work in works))


class AnySource(RankTest):
    def test_a_server_answers_whoever_asks(self):
        group, rounds = dist.new_group(), 50
        if RANK == 0:
            asked = {rank: [] for rank in RANKS if rank}
            for _ in range(rounds * len(asked)):
                source = dist.recv(question := torch.empty(2), group=group)
                asked[source].append(question.tolist())
                dist.send(-question, source, group)
            self.assertEqual(asked, {rank: [[rank, i] for i in range(rounds)] for rank in asked})
        else:
            for i in range(rounds):
                dist.send(question := torch.tensor([RANK, float(i)]), 0, group)
                dist.recv(answer := torch.empty(2), 0, group)
                self.same(answer, -question)
        dist.destroy_process_group(group)

    def test_the_oldest_receive_that_fits_gets_a_message(self):
        tensors = [torch.empty(LARGE) for _ in range(4)]
        if RANK == 0:
            wishes = [(None, 5), (LAST, 0), (None, 0), (LAST, 0)]
            works = [dist.irecv(t, source, tag=tag) for t, (source, tag) in zip(tensors, wishes)]
        dist.barrier()
        if RANK == LAST:
            for i in 1, 2, 3:
                dist.send(sample(i, LARGE), 0)
        if RANK == 0:
            self.assertTrue(all(work.wait() for work in works[1:]))
            self.assertFalse(works[0].is_completed())
        dist.barrier()
        if RANK == 1:
            dist.send(sample(0, LARGE), 0, tag=5)
        if RANK == 0:
            works[0].wait()
            self.assertEqual([work._source_rank() for work in works], [1, LAST, LAST, LAST])
            self.assertTrue(all(torch.equal(t, sample(i, LARGE)) for i, t in enumerate(tensors)))

    def test_a_message_that_came_early(self):
        works = [dist.isend(sample(tag), NEXT, tag=tag) for tag in (1, 2)]
        dist.recv(tensor := torch.empty(5, 3), PREVIOUS, tag=2)
        self.assertEqual(dist.recv(tensor, tag=1), PREVIOUS)
        self.same(tensor, sample(1))
        self.assertTrue(all(work.wait() for work in works))

    def test_in_a_pair(self):
        pair = dist.new_group([1, 2])
        if RANK == 1:
            self.assertEqual(dist.recv(tensor := sample(1), group=pair), 2)
            self.same(tensor, sample(2))
        elif RANK == 2:
            dist.send(sample(2), 1, pair)
