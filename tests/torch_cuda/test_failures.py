"""The verdicts on jobs that really ran out of memory, under PyTorch's allocator and under ours."""

import json
import subprocess
import sys

import pytest
import standin

MIB = 1 << 20
ALLOCATORS = "pytorch", "pytorch-expandable", "tallyheap"
on_each_allocator = pytest.mark.parametrize("allocator", ALLOCATORS)


@pytest.fixture(scope="module")
def folder(on_standin, tmp_path_factory):
    made = tmp_path_factory.mktemp("failures")
    on_standin.run(sys.executable, standin.HERE / "failing_jobs.py", made)
    return made


@pytest.fixture
def facts(folder):
    return json.loads((folder / "facts.json").read_text())


@pytest.fixture
def ask(folder):
    def run(command, name, *options):
        program = standin.build_folder() / "bin/tallyheap"
        done = subprocess.run(
            [program, command, folder / name, "--json", *options], capture_output=True
        )
        return json.loads(done.stdout) | {"status": done.returncode}

    return run


def capacities(oom):
    return [row["min_capacity_bytes"] for row in oom["allocators"]]


@on_each_allocator
def test_a_first_forward_pass_fills_the_card(ask, allocator):
    result = ask("report", f"first_forward.{allocator}")
    oom = result["oom"]
    assert (oom["verdict"], oom["was_growing"], oom["lower_bound"]) == ("full", True, True)
    assert [row["allocator"] for row in oom["allocators"] if row["is_recorded"]] == [allocator]
    assert oom["is_reproduced"]
    assert "pieces" not in " ".join(result["summary"])
    assert "lower bound" in result["summary"][1]
    if allocator == "pytorch":  # its cache would have covered the request
        assert oom["needed_bytes"] < oom["room_bytes"]
    for other in ALLOCATORS:
        again = ask("replay", f"first_forward.{allocator}", "--capacity=1GiB", "--allocator", other)
        assert (again["status"], again["lower_bound"]) == (1, True)


def test_the_allocators_said_to_get_past_pieces_really_do(ask, facts):
    result = ask("report", "holes.pytorch")
    assert result["oom"]["verdict"] == "fragmented"
    for row in result["oom"]["allocators"]:
        assert row["gets_past"] == (not facts[f"holes.{row['allocator']}"]["failed"])
    assert "PyTorch's own setting is enough" in " ".join(result["summary"])


@pytest.mark.parametrize(
    "name",
    [
        *(f"live_graph.{allocator}" for allocator in ALLOCATORS),
        "earlier_graph.pytorch",
        "earlier_graph.pytorch-expandable",
    ],
)
def test_a_graphs_pool_is_named_and_no_allocator_lends_it(ask, name):
    result = ask("report", name)
    oom = result["oom"]
    assert (oom["verdict"], oom["private_idle_bytes"]) == ("held_outside", 600 * MIB)
    assert "private pool" in result["summary"][0]
    assert min(capacities(oom)) >= 1200 * MIB
    compared = ask("replay", name, "--compare", "--capacity=1GiB")
    assert capacities(compared) == capacities(oom)
    assert [row["oom"]["verdict"] for row in compared["allocators"]] == 3 * ["held_outside"]


def test_a_graph_from_before_a_recording_is_not_taken_for_pieces(ask):
    result = ask("report", "earlier_graph.tallyheap")
    assert (result["oom"]["verdict"], capacities(result["oom"])) == (None, 3 * [None])
    assert "record from the start" in result["summary"][0]


@on_each_allocator
def test_a_destroyed_graph_is_not_blamed(ask, allocator):
    oom = ask("report", f"destroyed_graph.{allocator}")["oom"]
    assert (oom["verdict"], oom["private_idle_bytes"]) == ("full", 0)
    assert max(capacities(oom)) < 1230 * MIB


@on_each_allocator
@pytest.mark.parametrize("job", ["several_graphs", "live_graph", "holes", "first_forward"])
def test_a_replay_holds_what_the_allocator_held(ask, facts, job, allocator):
    name = f"{job}.{allocator}"
    result = ask("replay", name, "--allocator", allocator, "--capacity=1GiB")
    assert result["peak_committed_bytes"] == facts[name]["peak"]
    assert bool(result["oom"]) == facts[name]["failed"]
