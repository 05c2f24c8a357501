"""DeepSpeed's ZeRO stage 3 around an optimizer of PyTorch's, under the `deepspeed` launcher."""

import training
from support import GPUS, expect_equal

import deepspeed
import torch
import torch.distributed as dist
from torch.nn.functional import mse_loss

CONFIG = {
    "train_micro_batch_size_per_gpu": training.ROWS,
    "gradient_clipping": 0,
    "zero_allow_untested_optimizer": True,
    "zero_optimization": {
        "stage": 3,
        # With the default sizes, a model this small would stay whole on every device.
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
        "stage3_prefetch_bucket_size": 20_000,
        "reduce_bucket_size": 50_000,
    },
}


def train(engine):
    batches, losses = training.new_batches(engine.device), []
    for inputs, targets in training.own_rows(batches, dist.get_rank(), dist.get_world_size()):
        loss = mse_loss(engine(inputs), targets)
        engine.backward(loss)
        engine.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def main():
    model = training.new_model()
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=training.new_optimizer(model), config=CONFIG
    )
    losses = train(engine)

    training.expect_device_for_each_rank(losses.device)
    for weight in model.parameters():
        expect_equal(GPUS * weight.ds_tensor.numel(), weight.ds_numel, "the size of all shards")
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        weights = [weight.detach().clone() for weight in model.parameters()]
    wanted_losses, wanted = training.train_on_one_device(engine.device)
    training.expect_same_training(
        training.mean_over_ranks(losses), weights, wanted_losses, wanted.parameters()
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
