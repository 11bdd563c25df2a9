"""A loop that did not run as it would on a GPU must not be said to fit."""

import sys
from pathlib import Path

import pytest

LOOP = """
import sys, torch

def learner(size, device="cuda"):
    weights = torch.empty(size, device=device, requires_grad=True)
    optimizer = torch.optim.Adam([weights])

    def step():
        weights.sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step.optimizer = optimizer
    return step
"""


def test_an_optimizer_that_steps_rarely_is_waited_for(dry_run):
    code = """
critic, generator, unused = learner(1 << 10), learner(1 << 28), learner(1 << 20)
on_host = learner(8, "cpu")
while True:
    for _ in range(8):
        critic()
    generator()
    on_host()
"""
    finished = dry_run(LOOP + code)
    assert finished.answer["peak_requested_bytes"] > 4 << 30
    assert "Optimizers with 4.00 MiB of weights never stepped" in finished.caveats
    assert "weights are all on the CPU" in finished.caveats
    assert finished.answer["steps"] < 50, "steps that differ in a cycle are not sampled"


@pytest.mark.parametrize("allocator", ["pytorch", "tallyheap"])
def test_steps_that_differ_in_size_are_sampled_for_longer(dry_run, allocator):
    code = """
step = learner(1 << 10)
for index in range(1000):
    torch.empty({0: 500, 40: 900, 98: 1000}.get(index, 100 + 3 * index) << 20, device="cuda")
    step()
"""
    answer = dry_run(LOOP + code, flags=["--allocator", allocator]).answer
    assert answer["peak_requested_bytes"] > 4000 << 20
    assert "steps differ in size, and only 103 were run" in answer["summary"][1]


def test_a_loop_that_updates_its_weights_by_hand_is_stopped(dry_run):
    code = """
weights = torch.empty(1 << 20, device="cuda", requires_grad=True)
for _ in range(400):
    weights.sum().backward()
    weights.data.sub_(weights.grad)
sys.exit("it ran on")
"""
    assert "stopped after backward pass 200" in dry_run(LOOP + code).answer["summary"][1]


def test_a_hidden_error_before_the_first_step_is_no_fit(dry_run):
    code = """
try:
    step = learner(1 << 20)
    open("data.bin")
    step()
except OSError as error:
    print(error)
"""
    answer = dry_run(LOOP + code, status=1).answer
    assert answer["verdict"] == "too_close" and "never stepped" in answer["summary"][0]
    assert dry_run(LOOP + code, flags=["--steps", 0]).answer["verdict"] == "fits"


def test_a_loop_that_ends_early_is_said_to(dry_run):
    finished = dry_run(LOOP + "learner(1 << 20)()")
    assert "ended by itself after optimizer step 1. The second usually" in finished.caveats


def test_training_on_the_cpu_is_not_waited_for(dry_run):
    finished = dry_run(LOOP + "step = learner(8, 'cpu')\nfor _ in range(200): step()", status=2)
    assert "trains on the CPU" in finished.stderr


def test_a_failure_after_the_last_step_is_put_down_to_it(dry_run):
    Path("train.py").write_text(LOOP + "learner(8)(), open('weights.pt', 'w')")
    command = ["sh", "-c", f"{sys.executable} train.py && cat weights.pt"]
    finished = dry_run.command("--gpu=t4", "--steps=1", "--", *command, status=2)
    assert "Dry-run the training alone" in finished.stderr


def test_a_failure_is_seen_through_the_program_that_started_it(dry_run):
    Path("fails.py").write_text("import torch; kept = torch.empty(8, device='cuda'); 1 / 0")
    Path("parent.py").write_text(
        "import multiprocessing, torch\n"
        "child = multiprocessing.get_context('fork').Process(target=__import__, args=['fails'])\n"
        "child.start(), child.join()"
    )
    for program in ["sh", "-c", f"{sys.executable} fails.py | cat"], [sys.executable, "parent.py"]:
        finished = dry_run.command("--gpu", "t4", "--", *program, status=2)
        assert "a process that used the GPU ended with status 1" in finished.stderr
