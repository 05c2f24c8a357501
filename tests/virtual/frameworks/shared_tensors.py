"""torch.multiprocessing hands CUDA tensors to another process, which it does by IPC handles."""

from support import expect_equal, run_checks

import torch
import torch.multiprocessing as mp


def add_one(tensor):
    tensor += 1
    torch.cuda.synchronize(tensor.device)


def child_writes():
    tensor = torch.arange(1000, device="cuda:1")
    child = mp.get_context("spawn").Process(target=add_one, args=(tensor[500:],))
    child.start()
    child.join()
    expect_equal(child.exitcode, 0, "the child's status")
    expect_equal(tensor[499:501].tolist(), [499, 501], "the values on both sides")


if __name__ == "__main__":
    run_checks(child_writes)
