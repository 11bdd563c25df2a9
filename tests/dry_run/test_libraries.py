"""Real PyTorch over the stand-ins for NVIDIA's libraries. slow_libraries.py tries every card."""

from pathlib import Path

JOB = Path(__file__).with_name("jobs") / "libraries.py"
CHECKS = ["products", "convolutions", "attention", "recurrent_layers", "other_layers"]
CHECKS += ["transforms", "factorisations", "sparse_products"]


def lower_bounds(finished):
    return [each.split()[0] for each in finished.answer["caveats"] if "counted as zero" in each]


def test_each_library_runs_and_says_once_what_it_leaves_out(dry_run):
    finished = dry_run(JOB, *CHECKS, gpu="h100")
    assert [name for name in CHECKS if f"passed {name} " not in finished.stderr] == []
    assert sorted(lower_bounds(finished)) == ["cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE"]
    assert any("recurrent layer" in each for each in finished.answer["caveats"])
