"""The benchmark from end to end, with tallyheap alone: tests download no peer."""

import json
import subprocess

import corpus
import memory
import peers
import pytest
from allocators import OURS, find_allocators

MIB = 1 << 20


def row(output, label):
    """The cells after the first, in the first table row that starts with `label`."""
    line = next(line for line in output.splitlines() if line.startswith(f"| {label}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_it_takes_any_folder_and_skips_what_is_no_trace(compare, build, tmp_path):
    (tmp_path / "two.csv").write_text(f"id,lower,upper,size\na,0,2,{64 * MIB}\nb,1,3,{64 * MIB}\n")
    (tmp_path / "notes.txt").write_text("no trace")
    done = compare("--traces", tmp_path, "--only", "memory")
    assert done.returncode == 0, done.stderr
    assert "skipped notes.txt" in done.stderr
    assert "with 4 operations" in done.stdout
    assert row(done.stdout, "Mean fit") == ["1.0000", "1.0000", "at least 0.99", "met"]
    assert row(done.stdout, "Traces out of memory when tight") == ["0", "0", "at most 0", "met"]
    assert row((build / "bench/report.md").read_text(), "two") == row(done.stdout, "two")


def test_it_times_without_a_folder(compare):
    done = compare("--only=speed", "--quick", "--runs=1", "--workloads", "pair-2-threads", "traces")
    assert done.returncode == 0, done.stderr
    assert "3 synthetic" in done.stdout
    assert [float(cell.split()[0]) > 0 for cell in row(done.stdout, "tallyheap ")] == [True, True]
    assert row(done.stdout, "Speed over VMA: pair-2-threads")[-1] == "not measured"


def test_generated_work_is_judged_only_against_peers_that_ran(compare):
    sizes = "--operations=2000", "--block-sizes=1000"
    done = compare("--only", "churn", "sweep", "--workloads", "serving", "streams-4", *sizes)
    assert done.returncode == 0, done.stderr
    assert row(done.stdout, "Workloads out of memory") == ["0", "at most 0", "met"]
    assert row(done.stdout, "Workloads whose driver calls")[-1] == "not measured"
    assert all(34 < float(live) <= 80 for live in row(done.stdout, "1000 MiB"))


def test_a_peer_that_cannot_be_fetched_is_reported_with_the_reason(compare, build, monkeypatch):
    def find(cache):
        return cache.fetch("vma", ["vma"], ["sh", "-c", "echo 'error: no channel' >&2; exit 1"])

    monkeypatch.setattr(peers, "PEERS", {"vma": find})
    peers.build_all(peers.Cache(build / "cache", may_download=True), build / "bench")
    (build / "bench/ops-vma").write_text("left from an earlier build")
    done = compare("--only=speed", "--quick", "--runs=1", "--workloads=pair")
    assert done.returncode == 0, done.stderr
    assert row(done.stdout, "vma") == ["missing: installing vma failed: error: no channel"]


def test_linting_downloads_nothing(tmp_path):
    with pytest.raises(peers.MissingError, match="not downloaded"):
        peers.find_umf(peers.Cache(tmp_path, may_download=False))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--traces", "absent"), "absent is not a folder"),
        (("--runs", "0"), "at least 1"),
        (("--time-limit", "nan"), "above 0"),
        (("--traces", ".", "--update-docs", "--quick"), "--update-docs needs"),
        (("--traces", ".", "--update-docs"), "cannot go on without pytorch-default"),
    ],
)
def test_bad_usage(compare, arguments, words):
    done = compare(*arguments)
    assert done.returncode != 0
    assert words in done.stderr


def test_the_cheap_stand_in_counts_as_the_strict_device_does(build, tmp_path):
    folder = corpus.write_synthetic(tmp_path / "traces")
    [ours], _ = find_allocators(build, [OURS])
    for trace in corpus.read_folder(folder, build, tmp_path):
        figures = memory.measure_one(ours, trace, searches=False)
        command = [build / "bin/tallyheap", "replay", folder / trace.file, "--json", "--passes=2"]
        strict = json.loads(subprocess.check_output([*command, f"--capacity={trace.tight_mib}MiB"]))
        assert figures.tight[-1]["peak_committed"] == strict["peak_committed_bytes"]
        for count in ("driver_calls", "host_waits"):
            assert [one[count] for one in figures.tight] == [one[count] for one in strict["passes"]]
