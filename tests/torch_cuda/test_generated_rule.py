"""The rule that judges generated programs, and the generator's reach. Neither needs a device."""

import inspect

import pytest
from generated.generator import generate
from generated.rule import Rule, Unordered, Wrong, judge

OWNER, READER, THIRD = 1, 2, 3


def read_on_another_stream(pool=None, lends=False):
    rule = Rule()
    rule.new_pool("pool", lends)
    rule.alloc("old", OWNER, 100, pool)
    rule.write("old", OWNER, 7)
    with pytest.raises(Unordered):
        rule.read("old", READER)
    rule.wait(READER, OWNER)
    rule.read("old", READER)
    assert rule.expected == [7]
    return rule


def may_write_new_memory(rule, stream):
    rule.alloc("new", stream, 100)
    try:
        rule.write("new", stream, 8)
    except Unordered:
        return False
    return True


def test_only_the_owner_waits_and_only_before_it_writes():
    rule = read_on_another_stream()
    rule.free("old")
    assert may_write_new_memory(rule, THIRD)
    assert not may_write_new_memory(rule, OWNER)
    rule.wait(OWNER, READER)
    assert may_write_new_memory(rule, OWNER)


def test_an_event_from_before_the_use_and_empty_cache_do_not_count():
    rule = read_on_another_stream()
    rule.record("early", READER)
    rule.read("old", READER)
    rule.free("old")
    rule.wait_event(OWNER, "early")
    rule.empty_cache()
    assert not may_write_new_memory(rule, OWNER)
    rule.sync(READER)
    assert may_write_new_memory(rule, OWNER)


@pytest.mark.parametrize("declared", [READER, THIRD])
def test_record_stream_covers_its_own_stream_alone(declared):
    rule = read_on_another_stream()
    rule.record_stream("old", declared)
    rule.free("old")
    assert may_write_new_memory(rule, OWNER) == (declared == READER)


@pytest.mark.parametrize("lends", [False, True])
def test_a_pool_keeps_its_blocks_unless_it_lends(lends):
    rule = read_on_another_stream("pool", lends)
    rule.free("old")
    assert may_write_new_memory(rule, OWNER) != lends


def test_a_replay_spoils_later_outputs_of_its_pool():
    rule = read_on_another_stream()
    for graph, shares in (("first", None), ("second", "first")):
        rule.capture(graph, "old", f"{graph} output", OWNER, None, 100, shares, tidy=False)
    rule.replay("second", OWNER)
    with pytest.raises(Unordered):
        rule.replay("first", READER)
    rule.replay("first", OWNER)
    with pytest.raises(Wrong, match="holds nothing"):
        rule.read("second output", OWNER)
    with pytest.raises(Wrong, match="still uses"):
        rule.free("old")


def test_a_seed_gives_one_program_which_is_right():
    for seed in range(1, 200):
        assert generate(seed) == generate(seed)
        assert judge(generate(seed)).expected


def test_twenty_seeds_use_every_step_and_number_of_streams():
    programs = [generate(seed) for seed in range(1, 21)]
    steps = [step for program in programs for step in program.steps]
    actions = {name for name, _ in inspect.getmembers(Rule, inspect.isfunction) if name[0] != "_"}
    assert {step.action for step in steps} == actions - {"now", "is_held"}
    assert {program.streams for program in programs} == {2, 3, 4, 5, 6}
