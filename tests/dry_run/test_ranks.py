"""One process as a rank of a job. slow_ranks.py tries the frameworks that set ranks up."""

from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
CHECKS = [
    "collectives",
    "ddp",
    "ddp_with_bucket_views",
    "fsdp2",
    "fsdp1",
    "tensor_parallel",
]


def test_peaks_follow_arithmetic_and_collectives_echo(dry_run):
    finished = dry_run(JOBS / "ranks.py", *CHECKS, flags=["--ranks", 8])
    assert [name for name in CHECKS if f"passed {name}\n" not in finished.stderr] == []
    caveats = " ".join(finished.answer["caveats"])
    assert "rank 0 of 8" in caveats
    assert "Kinds are inferred" not in caveats, "the observer took the other ranks' GPUs for real"


def test_launchers_start_one_rank_and_nothing_waits_for_the_others(dry_run):
    printed = dry_run(JOBS / "launchers.py", status=2).stderr.splitlines()
    assert [line.removeprefix("> ") for line in printed if line.startswith("> ")] == [
        "torchrun: 0 0 16 8",
        "torchrun ended with 0",
        "failing_worker ended with 3",
        "disagreement stopped: --ranks says 4, but the launcher starts 2. Leave --ranks out",
        "spawned 0 of 4, sum 4",
        "spawn ended with 0",
        "spawned 0 of 2, sum 2",
        "by_hand ended with 0",
        "no_ranks stopped: the script joins a job of several ranks. "
        "Give their number, as in --ranks 8",
        "other_rank stopped: this process is rank 1, and a dry run plays rank 0. "
        "Start the script once, with --ranks 2",
        "absent_key stopped: the script waits for another rank to store ['theirs'], "
        "and only rank 0 runs",
        "absent_object stopped: the script waits for an object from another rank, "
        "and only rank 0 runs",
        "received_object stopped: the script waits for an object from another rank, "
        "and only rank 0 runs",
    ]
