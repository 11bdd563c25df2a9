"""Trains a small transformer to sort digits. The script knows nothing of tallyheap:

tallyheap run -- python examples/train.py
"""

import argparse

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

DIGITS = 10
LENGTH = 32
WIDTH = 64
BATCH = 64


class Sequences(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Random digits, and the same digits in order."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        digits = np.random.default_rng(index).integers(DIGITS, size=LENGTH)
        return torch.from_numpy(digits), torch.from_numpy(np.sort(digits))


class Sorter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.digit = nn.Embedding(DIGITS, WIDTH)
        self.position = nn.Parameter(torch.randn(LENGTH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(WIDTH, DIGITS)

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(self.digit(digits) + self.position))
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small transformer to sort digits.")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--workers", type=int, default=0, help="data-loading processes")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Sorter()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    batches = DataLoader(Sequences(options.steps * BATCH), BATCH, num_workers=options.workers)
    for step, (digits, in_order) in enumerate(batches, start=1):
        logits = model(digits)
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), in_order.flatten())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step == 1 or step % 10 == 0:
            # Nine digits tell any two float32 values apart.
            print(f"step {step:4}  loss {loss.item():.9g}")


if __name__ == "__main__":
    main()
