"""DistributedDataParallel, under any launcher that sets torchrun's variables."""

import training

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def train_and_compare(device):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model = training.new_model(seed=rank).to(device)  # DDP must broadcast rank 0's weights
    wrapped = DistributedDataParallel(model, device_ids=[device], bucket_cap_mb=0.2)
    losses = training.train(wrapped, training.own_rows(training.new_batches(device), rank, ranks))

    training.expect_device_for_each_rank(losses.device)
    wanted_losses, wanted = training.train_on_one_device(device)
    training.expect_same_training(
        training.mean_over_ranks(losses), model.parameters(), wanted_losses, wanted.parameters()
    )


if __name__ == "__main__":
    train_and_compare(training.join_job())
    dist.destroy_process_group()
