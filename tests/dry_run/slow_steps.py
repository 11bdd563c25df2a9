"""Programs that wait for a process that the dry run has cut short."""

import sys
from pathlib import Path

from test_steps import LOOP

TRAINING = """
import multiprocessing, time

def train(*_):
    step = learner(1 << 20)
    while True:
        step()
"""


def test_a_parent_that_waits_for_the_result_is_ended(dry_run):
    code = """
pool = multiprocessing.get_context("fork").Pool(1)
kept = torch.empty(1 << 28, device="cuda")
pool.apply(train)
"""
    answer = dry_run(LOOP + TRAINING + code).answer
    assert answer["peak_requested_bytes"] == 1 << 30, "the parent's trace is read too"
    assert "only waited" in answer["summary"][1]


def test_a_pipe_that_a_worker_holds_open_hides_no_stop(dry_run):
    code = """
multiprocessing.get_context("fork").Process(target=time.sleep, args=[9999], daemon=True).start()
torch.distributed.init_process_group("nccl")
"""
    Path("train.py").write_text(LOOP + TRAINING + code)
    command = ["sh", "-c", f"{sys.executable} train.py | cat"]
    assert "Give their number" in dry_run.command("--gpu=t4", "--", *command, status=2).stderr
