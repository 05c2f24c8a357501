"""The Trainer of Transformers, under `accelerate launch`."""

import training
from support import GPUS

import tempfile

import torch
import torch.distributed as dist
from llama import new_llama, new_tokens
from transformers import Trainer, TrainingArguments

LAYERS = 2


def train_with_trainer(tokens, folder):
    """All rows make one batch, so the order in which the Trainer deals them does not matter."""
    arguments = TrainingArguments(
        output_dir=folder,
        per_device_train_batch_size=training.ROWS,
        max_steps=training.STEPS,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    model = new_llama(LAYERS)
    trainer = Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in tokens],
        optimizers=(training.new_optimizer(model), None),
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return torch.tensor(losses), model


def main():
    tokens = new_tokens(GPUS * training.ROWS)
    with tempfile.TemporaryDirectory() as folder:
        losses, model = train_with_trainer(tokens, folder)

    training.expect_device_for_each_rank(model.device)
    wanted = new_llama(LAYERS).to(model.device)
    batches = [tokens.to(model.device)] * training.STEPS
    wanted_losses = training.train(wanted, batches, lambda rows: wanted(rows, labels=rows).loss)
    training.expect_same_training(losses, model.parameters(), wanted_losses, wanted.parameters())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
