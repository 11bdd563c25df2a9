"""Kinds, modules and keepers as a recording states them."""

import resource

import pytest
from recordings import (
    ACTIVATIONS,
    ALLOC,
    GRADIENTS,
    KEEPER,
    LABEL,
    TEMPORARIES,
    WEIGHTS,
    Recording,
    record,
    stack_at,
    train,
)
from test_large_files import is_sanitized
from trace_files import MIB

ELSEWHERE = 4096


def alloc(trace, size, kind, phase=0, module=None):
    name, address = trace.string(module), trace.next_address
    trace.next_address += size
    trace.add(ALLOC, 1, trace.hop(address), size, 0, 0, 0, 0, 0, 0, kind, phase, name)
    return address


def label(trace, address, kind, module=None, size=0, device="cuda:0"):
    trace.add(LABEL, trace.string(device), address, kind, trace.string(module), size)


def parts(result, name):
    return {row[name]: row["bytes"] for row in result["peak"][f"{name}s"] if row["bytes"]}


def test_a_weight_was_one_from_its_birth_and_a_gradient_only_from_its_label(ask, save):
    trace = Recording()
    weight, early, late = (alloc(trace, n * MIB, TEMPORARIES, 2) for n in (1, 2, 4))
    label(trace, early, GRADIENTS, "Net.head")
    trace.free(alloc(trace, 8 * MIB, ACTIVATIONS, 1, "Net.body"))
    label(trace, late, GRADIENTS, "Net.head")
    label(trace, weight, WEIGHTS, "Linear")
    label(trace, weight, WEIGHTS, "Net.head")
    result = ask("report", save(trace.content()))
    assert parts(result, "kind") == {
        "weights": MIB,
        "gradients": 2 * MIB,
        "temporaries": 4 * MIB,
        "activations": 8 * MIB,
    }
    assert parts(result, "module").items() >= {"Net.head": 3 * MIB, "Net.body": 8 * MIB}.items()


def test_a_kind_of_a_later_release_is_other(ask, save):
    trace = Recording()
    alloc(trace, MIB, 257, 99)
    label(trace, alloc(trace, MIB, WEIGHTS), 258)
    assert parts(ask("report", save(trace.content())), "kind") == {"other": 2 * MIB}


def test_weights_outside_the_pools_are_counted_once_and_only_on_their_device(ask, save):
    trace = Recording()
    inside = trace.alloc(MIB) + 512
    for module in ("Linear", "Net.head"):
        label(trace, ELSEWHERE, WEIGHTS, module, 3 * MIB)
    label(trace, 2 * ELSEWHERE, WEIGHTS, size=5 * MIB, device="cpu")
    label(trace, 3 * ELSEWHERE, GRADIENTS, size=7 * MIB)
    label(trace, inside, WEIGHTS, size=MIB // 2)
    result = ask("report", save(trace.content()))
    [warning] = result["warnings"]
    assert "All of this leaves out 3.00 MiB of weights." in result["summary"]
    assert warning.startswith("3.00 MiB of weights are in none of these figures")


def test_a_keeper_counts_only_for_blocks_that_outlive_the_last_step(ask, save):
    def step(_):
        kept.append(trace.alloc(MIB, stack_at(25)))
        passing = trace.alloc(MIB, stack_at(25))
        for address, name in ((kept[-1], "the list `kept`"), (passing, "the variable `x`")):
            trace.add(KEEPER, trace.string(name), address)
        trace.add(KEEPER, trace.string("nothing"), ELSEWHERE)
        trace.free(passing)

    trace, kept = Recording(), []
    train(trace, 10, step)
    for address in kept[:4]:
        trace.free(address)
    [leak] = ask("leaks", save(trace.content()), status=1)["leaks"]
    assert leak["held_by"] == [{"description": "the list `kept`", "bytes": 10 * MIB, "blocks": 10}]


@pytest.mark.parametrize(
    "fields", [(LABEL, 0, 1, 1, 9), (LABEL, 9), (KEEPER, 9), (ALLOC, 1, 2, 1, *[0] * 8, 9)]
)
def test_a_name_that_is_not_defined_is_refused(replay, fields):
    trace = Recording()
    trace.add(*fields)
    assert "not defined" in replay.refusal(trace.content())


def test_a_long_recording_with_kinds_and_no_phases_does_not_hang_the_advice(cli, program, save):
    trace = Recording()
    alloc(trace, MIB, WEIGHTS)
    next_byte = record(ALLOC, 1, 2, 1)
    for thousand in range(490):
        trace.alloc(1, address=ELSEWHERE + 1000 * thousand)
        trace.payload += next_byte * 999
        trace.flush()
    limit = (600 if is_sanitized(program) else 15,) * 2
    done = cli(
        "report", save(trace), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, limit)
    )
    assert (done.returncode, "weights 1.00 MiB" in done.stdout) == (0, True)
