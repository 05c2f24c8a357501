"""nn.DataParallel: one process with a thread for each device, and convolutions for cuDNN."""

import training
from support import expect_distinct

import torch
from torch import nn

CHANNELS, SIDE = 8, 16


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(CHANNELS, 32, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(32, CHANNELS, 3, padding=1),
        nn.Linear(SIDE, SIDE),
    ).to("cuda:0")


def main():
    batches = training.new_batches("cuda:0", (CHANNELS, SIDE, SIDE))
    assert torch.backends.cudnn.is_acceptable(batches), "cuDNN would not be used"
    model, devices = new_model(), set()
    model.register_forward_hook(lambda _module, _inputs, output: devices.add(output.device))
    losses = training.train(nn.DataParallel(model), batches)

    expect_distinct([training.uuid_of(device) for device in devices], "devices")
    wanted = new_model()
    wanted_losses = training.train(wanted, batches)
    training.expect_same_training(losses, model.parameters(), wanted_losses, wanted.parameters())


if __name__ == "__main__":
    main()
