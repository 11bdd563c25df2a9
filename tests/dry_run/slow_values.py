"""Real software in a dry run. `make check-dry-run` runs these."""

from pathlib import Path

import pytest

JOB = Path(__file__).resolve().parent / "jobs/real_software.py"


@pytest.mark.parametrize(
    "check",
    [
        "generation_runs_to_its_limit",
        "trainer_trains",
        "lora_trains",
        "loaders_give_real_batches",
        "pretrained_weights_are_not_read",
        "compiled_results_are_not_stale",
    ],
)
def test_it_runs_unchanged(dry_run, check):
    finished = dry_run(JOB, check, flags=["--steps", "99"])
    assert finished.answer["verdict"] == "fits"
    assert not any("assertion" in caveat for caveat in finished.answer["caveats"])
