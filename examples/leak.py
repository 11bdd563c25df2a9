"""A training loop with a common leak: it keeps each validation loss, and so its whole graph.

tallyheap run --record leak.tally -- python examples/leak.py
tallyheap leaks leak.tally
"""

import torch
from torch import nn

WIDTH = 256


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.up(self.norm(x))
        hidden = nn.functional.gelu(hidden)
        result: torch.Tensor = x + self.down(hidden)
        return result


def loss_of(model: nn.Module, rows: int) -> torch.Tensor:
    batch = torch.randn(rows, WIDTH)
    return nn.functional.mse_loss(model(batch), batch.flip(1))


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(4)))
    optimizer = torch.optim.AdamW(model.parameters())
    history = []
    for _ in range(10):
        torch.autograd.backward(loss_of(model, 2048))
        history.append(loss_of(model, 192))  # .item() would keep the number alone
        optimizer.step()
        optimizer.zero_grad()
    print(f"validation loss {history[0].item():.3f}, then {history[-1].item():.3f}")


if __name__ == "__main__":
    main()
