"""The cases of scale: that each does its work, and how it is judged."""

import pytest
import scale
from allocators import BOTH_RULES, OURS, Allocator
from scale import Case, Costs
from targets import scale_targets

PINS = Case("pins", OURS)


def judged(costs):
    [target] = scale_targets({PINS: costs})
    _, figure, _, verdict = target.row()
    return figure, verdict


def scripted(tmp_path, script):
    """A program whose fourth argument is the count."""
    program = tmp_path / "scale"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return Allocator(OURS, program, version=None)


@pytest.mark.parametrize("rule", BOTH_RULES)
@pytest.mark.parametrize(
    ("name", "operations"),
    [
        ("holes", 10),
        ("segments", 20),
        ("warm-streams", 100_000),
        ("cold-streams", 400),
        ("pins", 40),
        ("private-pools", 140),
    ],
)
def test_a_case_counts_only_its_measured_operations(build, monkeypatch, rule, name, operations):
    monkeypatch.setitem(scale.COUNTS, name, 20)
    program = Allocator(rule, build / "bench/scale", version=None)
    [figures] = program.run(scale.CAPACITY, Case(name, rule).workloads()[0])
    assert figures["operations"] == operations


def test_twice_the_instructions_is_the_most():
    assert judged(Costs([1, 9], [100, 200])) == ("2.00", "met")
    assert judged(Costs([1, 1], [100, 201])) == ("2.01", "MISSED")
    assert judged(Costs([1, 1])) == ("-", "not measured")


def test_running_out_of_memory_misses_and_keeps_the_smaller_figure(tmp_path):
    script = """[ $4 = 2000 ] || exit 3; echo '{"operations": 4, "seconds": 1}'"""
    costs = scale.measure_case(scripted(tmp_path, script), PINS, seconds=600, counts=True)
    assert judged(costs) == ("oom", "MISSED")
    assert scale.table({PINS: costs}).rows[0][2:] == ["oom", "oom", "250,000,000", "oom"]


def test_a_case_that_never_ends_is_stopped_and_misses(tmp_path):
    program = scripted(tmp_path, "exec sleep infinity")
    assert judged(scale.measure_case(program, PINS, 0.1, counts=True)) == ("timed out", "MISSED")
