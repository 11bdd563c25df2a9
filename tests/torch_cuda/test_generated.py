"""Programs that are right on PyTorch's allocator are right on ours: generated ones, and shapes."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import standin
from generated.generator import generate
from generated.rule import judge
from generated.shapes import SHAPES

OURS = {
    "adapter": ("adapter", ""),
    "adapter-segments": ("adapter", "virtual_memory:False"),
    "hooks": ("hooks", ""),
    "hooks-segments": ("hooks", "virtual_memory:False"),
}
# Each run on a GPU pays for a new context.
USUAL_SEEDS = {"stand-in": 40, "gpu": 20}
ENOUGH_FOR_SHARES = 20
FAILURES_SHOWN = 2


def is_standin(machine):
    return bool(machine.variables)


def options_with(*own):
    return ",".join(filter(None, (os.environ.get("TALLYHEAP_CONF"), *own)))


@pytest.fixture(scope="module")
def run_jobs(machine, tmp_path_factory):
    """Runs seeds or shapes on an allocator, and gives their results in order."""

    def run_share(allocator, options, jobs, output):
        path = f"{standin.build_folder() / 'python'}:{standin.HERE}"
        command = (sys.executable, "-m", "generated.run", allocator, output, *jobs)
        machine.run(*command, PYTHONPATH=path, TALLYHEAP_CONF=options_with(options))
        return json.loads(output.read_text())

    def run(allocator, options, jobs):
        # Shares stay within the time that a command may take. On a GPU they run one at a time.
        jobs, folder = [str(job) for job in jobs], tmp_path_factory.mktemp("results")
        shares = [(jobs[n : n + 200], folder / str(n)) for n in range(0, len(jobs), 200)]
        with ThreadPoolExecutor(os.cpu_count() if is_standin(machine) else 1) as threads:
            parts = threads.map(lambda share: run_share(allocator, options, *share), shares)
            return {job: result for part in parts for job, result in part.items()}

    return run


@pytest.fixture(scope="module")
def programs(machine):
    usual = USUAL_SEEDS["stand-in" if is_standin(machine) else "gpu"]
    first = os.environ.get("TALLYHEAP_TEST_SEED")
    count = int(os.environ.get("TALLYHEAP_TEST_SEEDS", 1 if first else usual))
    return {str(seed): generate(seed) for seed in range(int(first or 1), int(first or 1) + count)}


@pytest.fixture(scope="module")
def on_pytorch(run_jobs, programs):
    return run_jobs("pytorch", "", [*programs, *SHAPES])


@pytest.fixture(scope="module")
def kept(programs, on_pytorch):
    return {seed: program for seed, program in programs.items() if "seen" in on_pytorch[seed]}


@pytest.fixture(scope="module", params=OURS)
def on_ours(request, run_jobs, kept):
    allocator, options = OURS[request.param]
    seeds = [s for s in kept if allocator == "adapter" or not judge(kept[s]).needs_adapter]
    return run_jobs(allocator, options, [*seeds, *SHAPES])


def fail_for(failures, programs, total):
    if not failures:
        return
    report = [f"{len(failures)} of {total} programs failed, with seeds {', '.join(failures)}."]
    for seed, result in list(failures.items())[:FAILURES_SHOWN]:
        report += [f"TALLYHEAP_TEST_SEED={seed}", str(programs[seed]), result["details"]]
    pytest.fail("\n\n".join(report), pytrace=False)


def require_a_sample(programs):
    if len(programs) < ENOUGH_FOR_SHARES:
        pytest.skip(f"needs {ENOUGH_FOR_SHARES} seeds")


def test_pytorch_reads_what_the_rule_expects(programs, on_pytorch):
    """Only a lack of memory may drop a program. Anything else is a mistake in our rule."""
    allowed = (None, "OutOfMemoryError")
    wrong = {s: on_pytorch[s] for s in programs if on_pytorch[s].get("failure") not in allowed}
    fail_for(wrong, programs, len(programs))


def test_most_programs_are_kept_and_reach_the_hazards(programs, kept, on_pytorch):
    require_a_sample(programs)
    seen = [on_pytorch[seed]["seen"] for seed in kept]
    assert len(kept) >= 0.7 * len(programs)
    assert sum(each["late_frees"] > 0 for each in seen) >= 0.8 * len(kept)
    assert sum(each["retries"] > 0 for each in seen) >= 0.1 * len(kept), "too little pressure"
    assert sum(not judge(each).needs_adapter for each in kept.values()) >= 0.3 * len(kept)


def test_generated_programs_read_the_same_bytes(kept, on_ours):
    ran = {seed: on_ours[seed] for seed in kept if seed in on_ours}
    if not ran:
        pytest.skip("these programs do not fit PyTorch's allocator, or need the full adapter")
    fail_for({seed: result for seed, result in ran.items() if "failure" in result}, kept, len(ran))


@pytest.mark.parametrize("name", SHAPES)
def test_shape(on_pytorch, on_ours, name):
    theirs, ours = on_pytorch[name], on_ours[name]
    assert "failure" not in theirs, f"on PyTorch's own allocator: {theirs['details']}"
    assert "failure" not in ours, ours["details"]
    if "skipped" in ours:
        pytest.skip(ours["skipped"])


def test_the_programs_catch_an_allocator_that_trusts_declared_uses(machine, run_jobs, kept):
    if not is_standin(machine):
        pytest.skip("it would make a real card fault")
    require_a_sample(kept)
    seeds = list(kept)[: USUAL_SEEDS["stand-in"]]
    results = run_jobs("adapter", "trust_declarations:True", [*seeds, *SHAPES])
    details = {job: result.get("details", "") for job, result in results.items()}
    assert sum("WrongBytes" in details[seed] for seed in seeds) >= 2
    # Most seeds read wrong bytes before they can fault, so the shapes count too.
    assert sum("queued work still touches" in each for each in details.values()) >= 2
