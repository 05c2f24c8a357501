"""Lightning's DDP strategy, which starts the other ranks itself."""

import training
from support import GPUS

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.losses = training.new_model(), []

    def configure_optimizers(self):
        return training.new_optimizer(self.model)

    def train_dataloader(self):
        """Without shuffling, the ranks share each step's rows among them."""
        inputs, targets = training.new_batches("cpu").unbind(1)
        rows = TensorDataset(inputs.flatten(0, 1), targets.flatten(0, 1))
        return DataLoader(rows, training.ROWS, sampler=DistributedSampler(rows, shuffle=False))

    def training_step(self, batch):
        loss = mse_loss(self.model(batch[0]), batch[1])
        self.losses.append(loss.detach())
        return loss

    def on_train_end(self):
        training.expect_device_for_each_rank(self.losses[0].device)
        losses = self.all_gather(torch.stack(self.losses)).mean(0)
        wanted_losses, wanted = training.train_on_one_device(self.device)
        training.expect_same_training(losses, self.parameters(), wanted_losses, wanted.parameters())


def main():
    trainer = lightning.Trainer(
        accelerator="cuda",
        devices=GPUS,
        strategy="ddp",
        max_epochs=1,
        barebones=True,
        # Left to guess, Lightning imports mpi4py, which fails where it has no MPI library.
        plugins=[LightningEnvironment()],
    )
    trainer.fit(Regression())
    # A rank that is still comparing could fail after the first has ended with success.
    trainer.strategy.barrier()


if __name__ == "__main__":
    main()
