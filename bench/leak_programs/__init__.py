"""Small PyTorch programs, each model-labelled as clean or leaking.

A program takes a device and returns what a script's variables would still hold at its end. In a
leaking one, `# leaks` marks the lines that allocate what is kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import nn

Body = Callable[[str], object]
VOCABULARY = 256


@dataclass(frozen=True)
class Program:
    body: Body
    leaks: bool
    limit_mib: int = 0  # it runs until this much memory is not enough
    last_allocations: int = 0  # the history is a ring buffer with room for about so many
    has_stacks: bool = True
    has_steps: bool = True  # false where nothing that repeats is a whole iteration


PROGRAMS: dict[str, Program] = {}


def program(**labels: Any) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        assert body.__name__ not in PROGRAMS, "two programs have one name"
        PROGRAMS[body.__name__] = Program(body, **labels)
        return body

    return register


def mlp(device: str, *widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.GELU()]
    return nn.Sequential(*layers[:-1]).to(device)


def transformer(device: str, name: str, layers: int = 3, **options: Any) -> Any:
    """One of transformers' model classes, with random weights."""
    model_class = getattr(transformers, name)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = model_class.config_class(
        vocab_size=VOCABULARY,
        num_hidden_layers=layers,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=None,
        **sizes | options,
    )
    return model_class(config).to(device)


def tokens(device: str, rows: int, length: int) -> torch.Tensor:
    return torch.randint(2, VOCABULARY, (rows, length)).to(device)


def update(optimizer: torch.optim.Optimizer, loss: Any) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def fit(model: nn.Module, device: str, width: int, steps: int) -> torch.optim.Optimizer:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        update(optimizer, model(torch.randn(32, width, device=device)).square().mean())
    return optimizer
