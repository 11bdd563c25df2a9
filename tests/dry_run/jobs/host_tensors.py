"""Checks of what a dry run does with large tensors on the CPU. Each must pass within one."""

import copy
import io
import os
import sys
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

MIB = 1 << 20
WIDTH = 4096


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.embedding = nn.Linear(WIDTH, WIDTH), nn.Embedding(WIDTH, WIDTH)
        self.scaled = nn.Parameter(torch.randn(WIDTH, WIDTH) * 0.02)
        self.truncated = nn.Parameter(nn.init.trunc_normal_(torch.empty(WIDTH, WIDTH), a=0.5))
        self.zeros = nn.Parameter(torch.zeros(WIDTH, WIDTH))
        self.linear.weight.data.normal_()
        self.register_buffer("steps", torch.arange(5))


def weights_take_no_memory():
    before = resident()
    model = Weights()
    twin = copy.deepcopy(model).bfloat16()
    twin.load_state_dict(model.state_dict())
    zeros, ones, noise = torch.zeros(64 * MIB), torch.ones(64 * MIB), torch.randn(64 * MIB)
    assert resident() - before < 56 * MIB
    assert zeros[-1] == 0 and ones[-1] == 1 and 0.9 < noise[-9999:].std() < 1.1
    assert model.linear.bias.std() > 0


def data_keeps_its_values():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.kept = (torch.rand(1024, 1024) < 0.25).float().mean()
            self.causal = torch.ones(1024, 1024).tril() * 2

    model = Masked()
    assert 0.24 < model.kept < 0.26 and model.causal.sum() == 1024 * 1025
    features = torch.randn(4096, 256)
    assert torch.equal(torch.cat([features, features * 2]).double()[4096:], features.double() * 2)
    assert 0.49 < (features > 0).float().mean() < 0.51
    ones = torch.ones(17 * MIB, dtype=torch.int8)
    ones[5] = 7
    assert ones.max() == 7 and ones.count_nonzero() == 17 * MIB and (ones == 7).nonzero() == 5
    tokens = torch.arange(MIB)
    tokens[3:-3].zero_()
    assert tokens.nonzero().flatten().tolist() == [1, 2, MIB - 3, MIB - 2, MIB - 1]
    for shared in torch.ones(MIB).share_memory_(), torch.from_numpy(torch.ones(MIB).numpy()):
        assert not shared.zero_().any()
    torch.ones(MIB).numpy().tofile("ones")
    assert not torch.from_file("ones", shared=False, size=MIB).zero_().any()
    assert (torch.tensor([1.0]).bfloat16() * 1.003 * 257).item() == 256


def checkpoints_are_holes():
    before, state = resident(), Weights().cuda().state_dict()
    torch.save(state, "state.pt")
    with open("opened.pt", "wb") as file:
        torch.save({name: tensor.cpu() for name, tensor in state.items()}, file)
    safetensors.torch.save_file(state, "state.safetensors", {"format": "pt"})
    assert resident() - before < 48 * MIB
    for name in "state.pt", "opened.pt", "state.safetensors":
        assert os.stat(name).st_blocks * 512 < MIB < 320 * MIB < os.stat(name).st_size
        is_pickle = name.endswith(".pt")
        loaded = (
            torch.load(name, "cpu", mmap=True) if is_pickle else safetensors.torch.load_file(name)
        )
        assert {key: each.shape for key, each in loaded.items()} == {
            key: each.shape for key, each in state.items()
        }
        assert loaded["steps"].tolist() == [0, 1, 2, 3, 4]
    torch.save(torch.ones(MIB, device="cuda"), buffer := io.BytesIO())
    assert torch.load(io.BytesIO(buffer.getvalue())).shape == (MIB,)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
