"""A slice of bench/leaks.py: real PyTorch programs, as recordings and as plain snapshots."""

import importlib.util
import json
import subprocess
import sys

import pytest
import standin

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("transformers") is None, reason="needs transformers"
)
both_forms = pytest.mark.parametrize("form", ["recording", "snapshot"])

WITHOUT_STEPS = {
    "first_forward_pass_runs_out": "layers",
    "one_generation": "tokens",
    "decoding_by_hand": "tokens",
    "sampling_that_keeps_its_scores": "tokens",
    "decoding_into_a_static_cache": "tokens",
    "loading_weights": "loading",
}
CLEAN = ["full_queue_in_a_cut_history", "validation_that_cleans_up"]
LEAKING = {
    "validation_without_no_grad": 512 * (256 + 2 * 1024) * 4,
    "validation_between_two_epochs": 64 * 32 * 4,
    "server_keeps_its_logits": 24 * 256 * 4,
    "cache_shared_by_all_requests": 12 * 3 * 512 * 4,
}


@pytest.fixture(scope="module")
def rows():
    command = [sys.executable, standin.CHECKOUT / "bench/leaks.py", "--json"]
    done = subprocess.run([*command, *WITHOUT_STEPS, *CLEAN, *LEAKING], stdout=subprocess.PIPE)
    return {(row["program"], row["form"]): row for row in json.loads(done.stdout)}


@both_forms
@pytest.mark.parametrize(("program", "what"), WITHOUT_STEPS.items())
def test_what_repeats_within_one_pass_is_not_a_step(rows, form, program, what):
    answer = rows[program, form]["answer"]
    assert (answer["steps"], answer["leak_verdict"]) == (0, "unknown")
    assert f"may be the {what}" in answer["summary"][0]


@both_forms
@pytest.mark.parametrize("program", CLEAN)
def test_a_clean_program_is_called_clean(rows, form, program):
    assert rows[program, form]["outcome"] == "clean"


@both_forms
@pytest.mark.parametrize(("program", "rate"), LEAKING.items())
def test_a_leak_has_its_line_and_its_rate(rows, form, program, rate):
    [leak] = rows[program, form]["answer"]["leaks"]
    assert leak["source"].endswith("# leaks")
    assert leak["bytes_per_step"] == pytest.approx(rate, abs=8)


def test_a_recording_says_what_holds_the_tensors(rows):
    answer = rows["validation_without_no_grad", "recording"]["answer"]
    holder = answer["leaks"][0]["held_by"][0]["description"]
    assert "autograd graph" in holder and "`total`" in holder
    assert f"The tensors are held by {holder}." in answer["summary"]
