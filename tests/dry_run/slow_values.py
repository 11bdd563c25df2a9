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


def test_a_loop_that_waits_for_an_invented_value_is_stopped(dry_run):
    script = """\
        import torch
        error = torch.randn(1024, 1024, device="cuda").norm()
        while error.item() > 0.001:
            pass
        """
    assert "job.py:3 has read an invented value" in dry_run(script, status=2).stderr
