"""FSDP2 over one dimension of a mesh and tensor parallelism over the other, compiled."""

import training

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def parallelize(model, mesh):
    for index, block in enumerate(model):
        parallelize_module(block, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
        model[index] = torch.compile(block, fullgraph=True)
        fully_shard(model[index], mesh=mesh["dp"])
    fully_shard(model, mesh=mesh["dp"])


def main():
    device = training.join_job()
    mesh = init_device_mesh("cuda", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))
    model = training.new_model().to(device)
    parallelize(model, mesh)
    batches = training.new_batches(device)
    batches = training.own_rows(batches, mesh["dp"].get_local_rank(), mesh["dp"].size())
    # The first block then has the same graph as the others, which halves the time to compile.
    losses = training.train(model, batches.requires_grad_())

    training.expect_device_for_each_rank(losses.device)
    weights = [weight.full_tensor() for weight in model.parameters()]
    wanted_losses, wanted = training.train_on_one_device(device)
    training.expect_same_training(
        training.mean_over_ranks(losses), weights, wanted_losses, wanted.parameters()
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
