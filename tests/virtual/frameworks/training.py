"""A small model with its data, and the same training on one device to compare with."""

from support import GPUS, expect_close, expect_distinct

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import gelu, mse_loss

WIDTH, BLOCKS, STEPS = 64, 4, 3
ROWS = 4  # of a batch, for each device

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(gelu(self.up(x)))


def new_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(*(Block() for _ in range(BLOCKS)))


def new_optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def new_batches(device, row_shape=(WIDTH,)):
    """For each step, the inputs and the targets of all devices. No two rows are alike."""
    generator = torch.Generator().manual_seed(1)
    return torch.randn(STEPS, 2, GPUS * ROWS, *row_shape, generator=generator).to(device)


def own_rows(batches, index, count):
    return batches.chunk(count, dim=2)[index].contiguous()


def train(model, batches, loss_of=None):
    """Returns each step's loss. `loss_of` takes a batch, and replaces the mean squared error."""
    optimizer, losses = new_optimizer(model), []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(batch) if loss_of else mse_loss(model(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def train_on_one_device(device):
    """Returns the losses and the model."""
    model = new_model().to(device)
    return train(model, new_batches(device)), model


def join_job(eager=True):
    """Returns this rank's device. An eager job creates its communicators at once."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device if eager else None)
    return device


def mean_over_ranks(tensor):
    total = tensor.clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


def uuid_of(device):
    return str(torch.cuda.get_device_properties(device).uuid)


def expect_device_for_each_rank(device):
    uuids = [None] * dist.get_world_size()
    dist.all_gather_object(uuids, uuid_of(device))
    expect_distinct(uuids, "devices")


def expect_same_training(losses, weights, wanted_losses, wanted_weights):
    errors = [expect_close(losses.cpu(), wanted_losses.cpu(), "the losses")]
    weights, wanted_weights = list(weights), list(wanted_weights)
    assert len(weights) == len(wanted_weights) > 0
    for index, (got, wanted) in enumerate(zip(weights, wanted_weights)):
        errors.append(expect_close(got.detach().cpu(), wanted.detach().cpu(), f"weight {index}"))
    print(f"losses and weights are within {max(errors):.1e} of one device's", flush=True)
