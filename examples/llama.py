"""Trains a Llama of transformers on random tokens, on a GPU if there is one.

The model is built from its config, so nothing is downloaded. The script knows nothing of tallyheap:

tallyheap dry-run --gpu a100-40 -- python examples/llama.py --size 1b
tallyheap run --observe -- python examples/llama.py --size tiny
"""

import argparse
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

SIZES: dict[str, dict[str, Any]] = {
    # The shape of TinyLlama, which has 1.1 billion parameters.
    "1b": {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 22,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "vocab_size": 32000,
        "max_position_embeddings": 2048,
    },
    # One core trains this in seconds.
    "tiny": {
        "hidden_size": 128,
        "intermediate_size": 352,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "vocab_size": 2000,
        "max_position_embeddings": 128,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a Llama on random tokens.")
    parser.add_argument("--size", choices=SIZES, default="1b")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--checkpointing", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    config = LlamaConfig(**SIZES[options.size], use_cache=False)
    with device:
        model = LlamaForCausalLM(config)
    if options.checkpointing:
        model.gradient_checkpointing_enable()  # type: ignore[no-untyped-call]
    optimizer = torch.optim.AdamW(model.parameters())

    shape = (options.batch, config.max_position_embeddings)
    for _ in range(options.steps):
        tokens = torch.randint(config.vocab_size, shape, device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    # Nine digits tell any two float32 values apart.
    print(f"loss after {options.steps} steps: {loss.item():.9g}")


if __name__ == "__main__":
    main()
