"""A GPT of Megatron-Core, with two-way tensor parallelism in each of two pipeline stages.

It is built from the local layers, which need neither TransformerEngine nor Apex.
"""

import training

import copy
import re

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

TENSOR_PARALLEL, STAGES, LAYERS = 2, 2, 4
VOCABULARY, LENGTH, MICROBATCHES, ROWS = 128, 16, 4, 2


def new_gpt(tensor_parallel, stages, device):
    """Megatron keeps one layout for the process, so this ends the use of any earlier model."""
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(
        tensor_parallel, stages, create_gloo_process_groups=False
    )
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=64,
        num_attention_heads=4,
        hidden_dropout=0,
        attention_dropout=0,
        init_method_std=0.1,
        use_cpu_initialization=True,
        tensor_model_parallel_size=tensor_parallel,
        pipeline_model_parallel_size=stages,
        pipeline_dtype=torch.float32,
    )
    return GPTModel(
        config,
        get_gpt_layer_local_spec(),
        VOCABULARY,
        LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    ).to(device)


def own_shards(part, whole):
    """For each weight of this rank's part, the piece of the whole model that it stands for."""
    offset = parallel_state.get_pipeline_model_parallel_rank() * LAYERS // STAGES
    index = parallel_state.get_tensor_model_parallel_rank()
    for name, weight in part.named_parameters():
        shard = whole[re.sub(r"(?<=layers\.)\d+", lambda found: str(int(found[0]) + offset), name)]
        if getattr(weight, "tensor_model_parallel", False):
            shard = shard.chunk(TENSOR_PARALLEL, weight.partition_dim)[index]
        yield shard


def forward(model, rows):
    """Returns each token's loss, or in an earlier stage its activations."""
    tokens, labels = rows[:, :-1].contiguous(), rows[:, 1:].contiguous()
    positions = torch.arange(LENGTH, device=rows.device).expand_as(tokens)
    return model(tokens, positions, attention_mask=None, labels=labels)


def forward_step(microbatches, model):
    return forward(model, next(microbatches)), lambda losses: (losses.mean(), losses.mean().item())


def train(part, batches):
    optimizer, losses = training.new_optimizer(part), torch.zeros(len(batches))
    for step, rows in enumerate(batches):
        optimizer.zero_grad()
        microbatch_losses = get_forward_backward_func()(
            forward_step_func=forward_step,
            data_iterator=iter(rows.split(ROWS)),
            model=part,
            num_microbatches=MICROBATCHES,
            seq_length=LENGTH,
            micro_batch_size=ROWS,
            forward_only=False,
        )
        optimizer.step()
        losses[step] = sum(microbatch_losses) / MICROBATCHES

    losses = losses.to(batches.device)
    dist.broadcast(losses, dist.get_world_size() - 1)
    return losses


def main():
    device = training.join_job(eager=False)  # most of Megatron's many groups are never used
    shape = (training.STEPS, MICROBATCHES * ROWS, LENGTH + 1)
    batches = torch.randint(VOCABULARY, shape, generator=torch.Generator().manual_seed(1))
    batches = batches.to(device)

    whole = new_gpt(1, 1, device)
    initial = copy.deepcopy(whole.state_dict())
    wanted_losses = training.train(whole, batches, lambda rows: forward(whole, rows).mean())
    trained = whole.state_dict()

    part = new_gpt(TENSOR_PARALLEL, STAGES, device)
    with torch.no_grad():
        for weight, shard in zip(part.parameters(), own_shards(part, initial)):
            weight.copy_(shard)
    losses = train(part, batches)

    training.expect_device_for_each_rank(next(part.parameters()).device)
    training.expect_same_training(
        losses, part.parameters(), wanted_losses, own_shards(part, trained)
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
