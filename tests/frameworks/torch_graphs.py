"""Captured CUDA graphs, replayed on changing inputs with plain calls in between."""

import types

import torch
import torch.distributed as dist
from support import NEXT, OPTIONS, PREVIOUS, RANK, WORLD, check
from torch_support import COUNT, expect_equal, put, stacked, unwritten

SIZE = WORLD * COUNT


def capture(step):
    if OPTIONS.cpu:
        return types.SimpleNamespace(replay=step)
    step()  # communicators can't be made during capture
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def replay(step, source, result, wanted):
    """The host waits only at the end, so that replays and plain calls queue up together."""
    graph = capture(step)
    inputs = [stacked(SIZE, salt) for salt in range(6)]
    tensors, results = [put(rows[RANK]) for rows in inputs], []
    for index, tensor in enumerate(tensors):
        source.copy_(tensor)
        graph.replay()
        results.append(result.clone())
        if index % 3:
            dist.all_reduce(tensor)
    for index, rows in enumerate(inputs):
        expect_equal(results[index], wanted(rows), f"replay {index}")
        if index % 3:
            expect_equal(tensors[index], rows.sum(0), f"the plain call after replay {index}")


@check
def graph_of_collectives():
    source, result = unwritten(SIZE), unwritten(SIZE)

    def step():
        doubled, share = 2 * source, source.new_empty(COUNT)  # from the graph's own pool
        dist.all_reduce(doubled)
        dist.reduce_scatter_tensor(share, source, async_op=True).wait()
        dist.all_gather_into_tensor(result, share + 1)
        result.add_(doubled)

    replay(step, source, result, lambda rows: 3 * rows.sum(0) + 1)


@check
def graph_of_transfers():
    source, result = unwritten(SIZE), unwritten(SIZE)

    def step():
        ring = [dist.P2POp(dist.isend, source, NEXT), dist.P2POp(dist.irecv, result, PREVIOUS)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()

    replay(step, source, result, lambda rows: rows[PREVIOUS])
