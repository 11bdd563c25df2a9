"""tallyheap check: sound backends pass, and each flaw is charged to the rule that it breaks."""

import json
import os
import subprocess

import pytest

BROKEN = ("failed", "crashed", "hung")
STREAM_ORDER = {
    *("event-synchronize", "event-query", "event-reuse", "stream-wait", "wait-is-fixed", "drain"),
    *("device-synchronize", "per-thread-stream", "map-comes-first"),
    *("pool-declared-use", "pool-free-after", "pool-handover", "pool-trim"),
}


@pytest.fixture
def check(cli):
    def run(backend, *options, silently=False, **environment):
        finished = cli(
            "check", "--backend", backend, "--json", *options, env=os.environ | environment
        )
        assert finished.returncode in (0, 1), finished.stderr
        assert not (silently and finished.stderr), finished.stderr
        report = json.loads(finished.stdout)
        results = [rule["result"] for rule in report["rules"]]
        assert report["passed"] == results.count("passed")
        assert report["skipped"] == results.count("skipped")
        assert report["inconclusive"] == results.count("inconclusive")
        assert report["failed"] == sum(map(results.count, BROKEN))
        assert finished.returncode == (report["failed"] > 0)
        return {rule["name"]: rule for rule in report["rules"]}

    return run


@pytest.fixture
def flawed(program):
    return program.parents[1] / "tests" / "libflawed_backend.so"


def named(rules, *results):
    return {name for name, rule in rules.items() if rule["result"] in results}


def assert_passes(rules, *at_least):
    assert [rules[name] for name in named(rules, *BROKEN)] == []
    assert set(at_least) <= named(rules, "passed")


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("host", ["segment-data", "map", "pool-virtual", "pool-threads"]),
        ("sim", ["stream-wait", "release-returns", "pool-handover", "pool-stitching"]),
        ("sim-plain", ["event-query", "free-returns", "pool-declared-use", "pool-trim"]),
    ],
)
def test_built_in_backends_pass(check, backend, expected):
    assert_passes(check(backend), *expected)


def test_opencl_passes(check):
    rules = check("opencl")
    assert_passes(rules, "exact-work", "out-of-memory")
    # Whether PoCL's queues overtake each other depends on the cores that are free.
    assert {"wait-is-fixed", "pool-trim"} <= named(rules, "passed", "inconclusive")


def test_opencl_without_a_platform_is_not_a_finding(cli, tmp_path):
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    finished = cli("check", "--backend", "opencl", env=environment)
    assert finished.returncode == 2
    assert "opencl:0: libOpenCL.so.1 finds 0 devices" in finished.stderr


@pytest.mark.parametrize("memory", ["", "-pinned"])
@pytest.mark.parametrize("vendor", ["cuda", "ascend", "hip"])
def test_each_vendors_backend_passes_on_its_stand_in(check, program, vendor, memory):
    folder = str(program.parents[1] / "standins")
    # A stand-in prints each breach of its driver's rules.
    rules = check(vendor + memory, silently=True, LD_LIBRARY_PATH=folder)
    assert_passes(rules, "segment-data", "out-of-memory")
    # AscendCL cannot queue work within the host, so no stream is ever behind there.
    order = "inconclusive" if vendor + memory == "ascend-pinned" else "passed"
    assert {"stream-wait", "pool-free-after"} <= named(rules, order)
    if not memory:
        assert_passes(rules, "release-returns", "map-no-wait", "pool-stitching")


def test_a_library_with_every_ability_skips_only_the_rules_for_other_designs(check, flawed):
    rules = check(flawed)
    assert_passes(rules)
    assert named(rules, "skipped", "inconclusive") == {"synchronous", "free-waits"}


@pytest.mark.parametrize("traits", ["no-drain bounded", "records queued-map offsets"])
def test_these_designs_pass_every_rule_too(check, flawed, traits):
    rules = check(flawed, TRAITS=traits)
    assert_passes(rules, *(STREAM_ORDER - {"drain"}), "exact-work", "map", "create-no-room")
    assert_passes(rules, "reserve", "release-returns", "pool-virtual", "pool-stitching")


def test_on_one_queue_the_rules_of_stream_order_are_inconclusive(check, flawed):
    rules = check(flawed, TRAITS="one-queue")
    assert_passes(rules, "map-no-wait", "pool-stitching")
    assert named(rules, "inconclusive") == STREAM_ORDER


def test_events_that_always_say_done_pass_no_rule_that_rests_on_them(check, flawed):
    rules = check(flawed, TRAITS="one-queue always-done idle-wait")
    assert {"event-query", "stream-wait", "map-no-wait"} <= named(rules, "inconclusive")
    assert not STREAM_ORDER & named(rules, "passed")


def test_an_event_that_never_says_done_does_not_pass_for_overtaking(check, flawed):
    rules = check(flawed, "--rule", "stream-wait", TRAITS="one-queue never-done idle-wait")
    assert named(rules, "inconclusive") == {"stream-wait"}


def test_a_map_that_blocks_is_named_and_is_no_finding(check, flawed):
    rules = check(flawed, TRAITS="map-waits")
    assert_passes(rules, "map-comes-first", "pool-stitching")
    assert named(rules, "inconclusive") == {"map-no-wait"}
    assert "`map` returned only after" in rules["map-no-wait"]["detail"]


def test_an_inconclusive_rule_is_counted_apart_and_is_no_finding(cli, flawed):
    environment = os.environ | {"TRAITS": "one-queue"}
    finished = cli("check", "--backend", flawed, "--rule", "stream-wait", env=environment)
    assert finished.returncode == 0
    assert "inconclusive stream-wait         no stream was seen to overtake" in finished.stdout
    assert finished.stdout.endswith("1 passed, 0 failed, 0 skipped, 1 inconclusive\n")


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ("no-events", "free-waits"),
        ("says-synchronous works-at-once", "synchronous"),
        ("padded", "pool-stitching"),
        ("shortest-table", "pool-segments"),
        ("handles", "pool-segments"),
    ],
)
def test_other_sound_designs_pass(check, flawed, traits, expected):
    assert_passes(check(flawed, TRAITS=traits), expected, "threads")


def test_a_skipped_rule_names_the_absent_ability(check):
    rules = check("sim-plain")
    assert (rules["map"]["result"], rules["map"]["detail"]) == ("skipped", "no virtual memory")
    assert rules["segment-data"]["detail"] == "the device holds no bytes"
    assert rules["table"]["detail"] is None


@pytest.mark.parametrize(
    ("traits", "rule", "words"),
    [
        ("lacks-unmap", "table", "lacks `unmap`"),
        ("future-version", "table", "version 2"),
        ("identity-by-pid", "identity", "and the next 'flawed-"),
        ("stale-memory-info", "memory-info", "did not fall"),
        ("misaligned-segments", "segment-alignment", "not a multiple of the alignment, 512"),
        ("short-segments", "segment-overlap", "are live at once"),
        ("fills-whole-words", "exact-work", "byte 70000 of 70001"),
        ("leaky-free", "free-returns", "were gone after"),
        ("allocate-hides-oom", "out-of-memory", "code 207001, no room"),
        ("raw-error-code", "out-of-memory", "`allocate` returned 207001"),
        ("no-events hasty-free", "free-waits", "freed meanwhile"),
        ("bound-to-thread", "threads", "no context on this thread"),
        ("misaligned-reserve", "reserve", "not a multiple"),
        ("unmap-spills", "map", "after a range that was unmapped"),
        ("false-aliasing", "aliasing", "second address"),
        ("bounded create-hides-oom", "create-no-room", "code 207001"),
        ("records drains-default-only", "drain", "before `drain`"),
        ("never-drains", "drain", "`drain` declined"),
        ("records no-drain", "event-synchronize", "wrong data"),
        ("leaky-release", "release-returns", "were gone after"),
        ("create-hides-oom", "create-no-room", "code 207001"),
        ("says-synchronous", "synchronous", "wrong data"),
        ("never-done", "event-completes", "not done after `event_synchronize`"),
        ("idle-synchronize", "event-synchronize", "wrong data"),
        ("record-ignores-stream", "event-synchronize", "wrong data"),
        ("always-done", "event-query", "wrong data"),
        ("one-shot-events", "event-reuse", "second record"),
        ("idle-wait", "stream-wait", "wrong data"),
        ("wait-follows-event", "wait-is-fixed", "recorded again"),
        ("device-wait-on-default", "device-synchronize", "wrong data"),
        ("unordered-default", "per-thread-stream", "wrong data"),
        ("always-capturing", "not-capturing", "idle stream"),
        ("always-done", "pool-declared-use", "from a freed block"),
        ("idle-wait", "pool-free-after", "from a freed block"),
    ],
)
def test_a_flaw_fails_its_rule(check, flawed, traits, rule, words):
    found = check(flawed, "--rule", rule, TRAITS=traits)[rule]
    assert found["result"] == "failed"
    assert words in found["detail"]


@pytest.mark.parametrize("rule", ["pool-handover", "pool-trim"])
def test_early_events_make_the_pool_take_memory_from_running_work(check, flawed, rule):
    assert check(flawed, "--rule", rule, TRAITS="always-done")[rule]["result"] in BROKEN


@pytest.mark.parametrize(
    ("traits", "rule"),
    [("queued-map overtakes-maps", "map-comes-first"), ("records no-drain", "pool-trim")],
)
def test_work_on_memory_that_is_not_there_breaks_its_rule(check, flawed, traits, rule):
    assert check(flawed, "--rule", rule, TRAITS=traits)[rule]["result"] in BROKEN


@pytest.mark.parametrize(
    ("traits", "rule"),
    [("create-hides-oom", "create-no-room"), ("fills-whole-words", "exact-work")],
)
def test_a_flaw_leaves_unrelated_rules_passing(check, flawed, traits, rule):
    assert named(check(flawed, TRAITS=traits), *BROKEN) == {rule}


@pytest.mark.parametrize(
    ("traits", "detail"),
    [
        ("crash-in-free", "signal 6 (Aborted) in `free`"),
        ("exit-in-free", "the process exited with status 0 in `free`"),
    ],
)
def test_a_crash_names_the_callback_and_the_suite_goes_on(check, flawed, traits, detail):
    rules = check(flawed, TRAITS=traits)
    assert (rules["segment-data"]["result"], rules["segment-data"]["detail"]) == ("crashed", detail)
    assert "`free`" in rules["threads"]["detail"]
    assert rules["event-completes"]["result"] == "passed"


def test_a_crash_while_opening_is_a_finding(check, flawed):
    rules = check(flawed, TRAITS="crash-in-entry")
    assert rules["table"]["detail"] == "signal 6 (Aborted) in `tally_backend_entry`"
    assert named(rules, "skipped") == set(rules) - {"table"}


def test_a_hang_names_the_callback_and_ends_the_suite(check, flawed):
    rules = check(flawed, "--timeout", 5, TRAITS="hang-in-synchronize")
    assert named(rules, "hung") == {"threads"}
    assert rules["threads"]["detail"].endswith("in `event_synchronize`")
    assert rules["pool-warm"]["detail"] == "not run, since the backend hung"


def test_the_text_report_gives_the_rule_and_the_cause(cli, flawed):
    environment = os.environ | {"TRAITS": "idle-wait"}
    finished = cli("check", "--backend", flawed, "--rule", "stream-wait", env=environment)
    assert finished.returncode == 1
    assert "failed   stream-wait         Work behind `stream_wait`" in finished.stdout
    assert "=> wrong data on a stream that was told to wait" in finished.stdout
    assert finished.stdout.endswith("1 passed, 1 failed, 0 skipped\n")


def test_the_users_options_do_not_reach_the_rules(check):
    assert_passes(check("sim-plain", TALLYHEAP_CONF="limit:1MiB"), "pool-segments")


def test_a_library_gets_the_index_after_its_path(cli, check, flawed):
    assert_passes(check(f"{flawed}:1", "--rule", "table"), "table")
    finished = cli("check", "--backend", f"{flawed}:2")
    assert finished.returncode == 2
    assert "cannot open device 2: code 101, no such device" in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a backend with --backend"),
        (["host"], "unexpected 'host'"),
        (["--backend", "abacus"], "unknown device 'abacus'"),
        (["--backend", "libchip.so"], "such as ./libchip.so"),
        (["--backend", "./absent.so"], "absent.so: cannot open shared object file"),
        (["--backend", "{lib}/libtallyheap.so"], "does not export tally_backend_entry"),
        (["--backend", "host", "--rule", "mapp"], "unknown rule 'mapp'; the rules are table, "),
        (["--backend", "host", "--timeout", "0"], "must be at least 1"),
    ],
)
def test_bad_input_is_not_a_finding(cli, program, arguments, words):
    lib = program.parents[1] / "lib"
    finished = cli("check", "--json", *(word.format(lib=lib) for word in arguments))
    assert (finished.returncode, finished.stdout) == (2, "")
    assert words in finished.stderr


def test_the_program_without_dependencies_reports_the_same(cli, program, flawed, monkeypatch):
    monkeypatch.setenv("TRAITS", "idle-wait")
    for words, flags, status in [
        (["sim-plain"], ["--backend", "sim-plain"], 0),
        ([flawed, "stream-wait"], ["--backend", flawed, "--rule", "stream-wait"], 1),
        (["abacus"], ["--backend", "abacus"], 2),
    ]:
        alone = subprocess.run(
            [program.with_name("tallyheap-check"), *words],
            capture_output=True,
            text=True,
            check=False,
        )
        assert (alone.returncode, alone.stdout) == (status, cli("check", *flags).stdout)
