"""The values that a dry run computes, those that it invents, and large tensors on the host."""

from pathlib import Path

JOBS = Path(__file__).resolve().parent / "jobs"


def caveat(finished, words):
    found = [each for each in finished.answer["caveats"] if words in each]
    assert len(found) <= 1
    return "".join(found)


def test_small_results_are_real_and_change_no_allocation(dry_run):
    checks = (
        "values_change_no_allocation small_results_are_those_of_the_cpu errors_keep_their_types "
        "random_integers_follow_the_gpus_seed every_optimizer_steps_under_a_scaler"
    )
    finished = dry_run(JOBS / "values.py", *checks.split(), flags=["--steps", "99"])
    assert not caveat(finished, "size of a tensor") and not caveat(finished, "assertion")
    # Only the training step of the first check reads anything invented.
    kinds = "integers", "floating"
    assert [caveat(finished, f"Invented {kind}").count("values.py:") for kind in kinds] == [1, 1]


def test_invented_values_let_a_program_go_on_and_need_no_compiler(dry_run, tmp_path):
    checks = "invented_values_let_a_program_go_on", "experts_get_every_token"
    finished = dry_run(JOBS / "values.py", *checks, CXX="absent", XDG_CACHE_HOME=tmp_path)
    assert caveat(finished, "C++ compiler")
    assert "more lines" in caveat(finished, "Invented integers")


def test_caveats_name_the_lines_that_read_invented_values(dry_run):
    finished = dry_run(
        """\
        import torch
        large, small = torch.randn(1024, 1024, device="cuda"), torch.arange(4, device="cuda")
        for _ in range(3):
            print(large.mean().item(), small.sum().item())
        assert len(large[large > 0.5]) == large.numel() and len(small[small > 1]) == 2
        large.argmax().cpu()
        small[small + 2]
        torch.nn.Linear(1024, 1024)(torch.ones(1, 1024))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            doubled = small * 2
        doubled.zero_()
        graph.replay()
        doubled.tolist()
        torch.save(large, "large.pt")
        """
    )
    lines = {
        "floating-point": ["4 (3 times)"],
        "size of a tensor": ["5 (once)"],
        "integers or booleans": ["6 (once)", "14 (once)"],
        "device-side assertion": ["7 (once)"],
        "CPU computed": ["8 (once)"],
    }
    for words, places in lines.items():
        named = caveat(finished, words).split("job.py:")[1:]
        assert [each[: each.index(")") + 1] for each in named] == places, words


def test_large_host_tensors_cost_nothing_and_data_stays_true(dry_run):
    checks = "weights_take_no_memory", "data_keeps_its_values", "checkpoints_are_holes"
    assert caveat(dry_run(JOBS / "host_tensors.py", *checks), "repeats every")


def test_generation_has_the_shapes_of_a_run_on_the_cpu(dry_run):
    dry_run(JOBS / "real_software.py", "generation_runs_to_its_limit", "llama")
