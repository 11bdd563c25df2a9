"""What PyTorch chooses by the card."""

import re
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("jobs") / "libraries.py"
TABLE = Path(__file__).resolve().parents[2] / "src/dry_run/cards.c"


@pytest.mark.parametrize("card", re.findall(r'\{"([\w-]+)", "', TABLE.read_text()))
def test_each_card_runs_its_kernels(dry_run, card):
    finished = dry_run(JOB, "products", "attention", "convolutions", gpu=card)
    assert finished.stderr.count("passed ") == 3


def test_flex_attention_holds_no_scores(dry_run):
    assert "passed flex" in dry_run(JOB, "flex", gpu="h100").stderr
