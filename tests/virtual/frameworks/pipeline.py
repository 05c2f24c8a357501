"""A 1F1B schedule of torch.distributed.pipelining, with a stage on each device."""

import training

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.functional import mse_loss

MICROBATCHES = 8


def own_blocks(model):
    depth = len(model) // dist.get_world_size()
    return model[dist.get_rank() * depth :][:depth]


def train(part, device):
    stage = PipelineStage(part, dist.get_rank(), dist.get_world_size(), device)
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=mse_loss)
    optimizer, losses = training.new_optimizer(part), torch.zeros(training.STEPS, device=device)
    for step, (inputs, targets) in enumerate(training.new_batches(device)):
        optimizer.zero_grad()
        if stage.is_first:
            schedule.step(inputs)
        elif stage.is_last:
            microbatch_losses = []
            schedule.step(target=targets, losses=microbatch_losses)
            losses[step] = torch.stack(microbatch_losses).mean().detach()
        else:
            schedule.step()
        optimizer.step()

    dist.broadcast(losses, dist.get_world_size() - 1)
    return losses


def main():
    device = training.join_job()
    part = own_blocks(training.new_model()).to(device)
    losses = train(part, device)

    training.expect_device_for_each_rank(losses.device)
    wanted_losses, wanted = training.train_on_one_device(device)
    training.expect_same_training(
        losses, part.parameters(), wanted_losses, own_blocks(wanted).parameters()
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
