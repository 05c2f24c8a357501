"""Transformers spreads a saved model over the devices, by their free memory."""

from support import expect_close, expect_distinct
from training import uuid_of

import tempfile

import torch
from llama import new_llama, new_tokens
from transformers import AutoModelForCausalLM

LAYERS = 16  # with few layers, the plan leaves the last device empty


@torch.no_grad()
def main():
    whole = new_llama(LAYERS).eval()
    with tempfile.TemporaryDirectory() as folder:
        whole.save_pretrained(folder)
        spread = AutoModelForCausalLM.from_pretrained(folder, device_map="auto")

    devices = {weight.device for weight in spread.parameters()}
    assert all(device.type == "cuda" for device in devices), f"the weights are on {devices}"
    expect_distinct([uuid_of(device) for device in devices], "devices")

    tokens = new_tokens(4).to("cuda:0")
    wanted = whole.to("cuda:0")(tokens).logits
    error = expect_close(spread(tokens).logits.cpu(), wanted.cpu(), "the logits")
    print(f"the logits are within {error:.1e} of one device's")


if __name__ == "__main__":
    main()
