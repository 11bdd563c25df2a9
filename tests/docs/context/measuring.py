import pytest
import torch

import tallyheap

pytest_plugins = ["pytest_tallyheap"]
tallyheap.torch.install()
batch = torch.ones(4, 16)


def load_model():
    return torch.nn.Linear(16, 16)


@pytest.fixture
def trainer():
    weight = torch.ones(16, requires_grad=True)
    weight.grad = torch.ones(16)
    return torch.optim.Adam([weight])
