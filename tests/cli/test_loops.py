"""What counts as a step, and growth in loops outside the steps."""

import os
import pickle
import time

import pytest
from recordings import AUTOMATIC, LIBRARY_FRAME, Recording, Snapshot, leaky, stack_at, train
from test_replay import PUBLIC_TRACES, needs_public_traces
from trace_files import GIB, KIB, MIB

TORCH = "/env/lib/python3.11/site-packages/torch"
MODULE_CALL = (f"{TORCH}/nn/modules/module.py", 1700, "_call_impl")
NEW_WEIGHT = (f"{TORCH}/nn/modules/linear.py", 109, "__init__")
BACKWARD = (f"{TORCH}/_tensor.py", 600, "backward")
EMBEDDING = (f"{TORCH}/nn/functional.py", 2500, "embedding")
UPDATE = (f"{TORCH}/optim/optimizer.py", 500, "wrapper")
both_kinds = pytest.mark.parametrize("builder", [Recording, Snapshot])


def at(line, function="main"):
    return ("/home/me/job.py", line, function)


def build(trace, layers=12):
    for _ in range(2 * layers):
        trace.alloc(4 * MIB, (NEW_WEIGHT, at(1)))
    return trace


def forward(trace, *callers, layers=12):
    """An embedding, the layers and a head. Returns what autograd would keep."""
    model = (MODULE_CALL, *callers)
    kept = [trace.alloc(MIB, (at(50, "forward"), *model))]
    for _ in range(layers):
        layer = (MODULE_CALL, at(52, "forward"), *model)
        trace.free(trace.alloc(MIB, (at(60, "forward"), *layer)))
        kept.append(trace.alloc(2 * MIB, (at(61, "forward"), *layer)))
    return [*kept, trace.alloc(MIB, (at(53, "forward"), *model))]


def free_all(trace, addresses):
    while addresses:
        trace.free(addresses.pop())


def without_stacks(trace):
    for entry in trace.history:
        entry["frames"] = []
    return with_unknown_weights(trace)


def assert_no_steps(result, what):
    assert (result["steps"], result["leak_verdict"], result["leaks"]) == (0, "unknown", [])
    assert f"may be the {what}" in result["summary"][0]
    assert "Record three or more whole steps" in result["summary"][0]


@both_kinds
def test_one_forward_pass_has_no_steps(ask, cli, save, builder):
    trace = build(builder())
    forward(trace, at(5))
    assert_no_steps(ask("leaks", save(trace)), "layers")
    assert ask("report", save(trace))["peak"]["step"] is None


def test_one_forward_pass_without_stacks_has_no_steps(ask, save):
    trace = build(Snapshot(), 24)
    forward(trace, at(5), layers=24)
    result = ask("leaks", save(without_stacks(trace)))
    assert (result["steps"], result["leak_verdict"]) == (0, "unknown")


@needs_public_traces
@pytest.mark.parametrize(
    "name", ["formats/lm-one-forward-pass", "bench/lm-medium-infer-ctx1024-steady"]
)
def test_public_snapshots_of_one_pass_have_no_steps(ask, name):
    assert_no_steps(ask("leaks", PUBLIC_TRACES / f"{name}.pickle"), "layers")


@both_kinds
@pytest.mark.parametrize("keeps", [False, True])
def test_passes_are_steps_though_nothing_outside_the_model_allocates(ask, save, builder, keeps):
    trace = build(builder())
    for _ in range(6):
        free_all(trace, forward(trace, at(5))[: -1 if keeps else None])
    result = ask("leaks", save(trace), status=int(keeps))
    assert result["steps"] == 5
    assert [leak["site"] for leak in result["leaks"]] == keeps * ["job.py:53 in forward"]


def test_layers_that_the_script_calls_itself_are_not_steps(ask, save):
    trace = build(Snapshot())
    for _ in range(12):
        trace.free(trace.alloc(MIB, (at(60, "forward"), MODULE_CALL, at(5))))
        trace.alloc(MIB, (at(6),))
    assert_no_steps(ask("leaks", save(trace)), "layers")


@pytest.mark.parametrize(("passes", "verdict"), [(6, "unknown"), (12, "leak"), (40, "leak")])
def test_a_few_passes_before_a_failure_may_be_micro_batches(ask, save, passes, verdict):
    trace = build(Snapshot())
    for _ in range(passes):
        trace.alloc(MIB, (at(4),))
        forward(trace, at(5))
    trace.add("oom", GIB, (at(5),), device_free=0)
    result = ask("leaks", save(trace), status=int(verdict == "leak"))
    assert result["leak_verdict"] == verdict
    assert ("torch.no_grad()" in result["summary"][0]) == (verdict == "unknown")


def test_gradient_accumulation_is_one_step(ask, save):
    trace = build(Snapshot())
    for _ in range(8):
        kept = forward(trace, at(5))
        trace.free(trace.alloc(4, (BACKWARD, at(6))))
        free_all(trace, kept[:-1])
    trace.alloc(8 * MIB, (UPDATE, at(7)))
    assert_no_steps(ask("leaks", save(trace)), "micro-batches")


def test_loading_weights_has_no_steps(ask, save):
    trace = Snapshot()
    for size in 10 * [MIB, KIB, 4 * MIB]:
        staged = trace.alloc(2 * size, (at(5),))
        trace.alloc(size, (at(6),))
        trace.free(staged)
    assert_no_steps(ask("leaks", save(trace)), "loading")


def decode(trace, cache, tokens, function):
    """Each token replaces each layer's block of the cache with a longer one."""
    state = []
    for _ in range(tokens):
        newer = trace.alloc(KIB, (at(20, function), at(5)))
        free_all(trace, state)
        state.append(newer)
        for layer, (address, size) in enumerate(cache):
            cache[layer] = trace.alloc(size + KIB, (at(22, function), at(5))), size + KIB
            if address:
                trace.free(address)
    free_all(trace, state)


@both_kinds
@pytest.mark.parametrize("function", ["generate", "answer"])
def test_the_tokens_of_one_request_are_not_steps(ask, save, builder, function):
    trace = builder()
    decode(trace, 4 * [(None, 0)], 50, function)
    assert_no_steps(ask("leaks", save(trace)), "tokens")


@both_kinds
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_cache_leaks_only_if_it_outlives_requests(ask, save, builder, is_shared):
    trace, cache = builder(), 4 * [(None, 0)]
    for tokens in 7 * [10] if is_shared else range(8, 43, 5):
        decode(trace, cache, tokens, "answer")
        if not is_shared:
            free_all(trace, [address for address, _ in cache])
            cache = 4 * [(None, 0)]
    result = ask("leaks", save(trace), status=int(is_shared))
    assert result["steps"] == 6
    assert [leak["bytes_per_step"] for leak in result["leaks"]] == is_shared * [40 * KIB]


def evaluate(trace, batches=10, size=MIB):
    kept = []
    for _ in range(batches):
        batch = trace.alloc(MIB, (at(70),))
        kept.append(trace.alloc(size, (LIBRARY_FRAME, at(71))))
        trace.free(batch)
    return kept


@both_kinds
@pytest.mark.parametrize("when", [[20], [8], [8, 16]], ids=["last", "once between", "twice"])
def test_an_evaluation_loop_is_judged(ask, save, builder, when):
    trace = builder()
    train(trace, 19, lambda step: step in when and evaluate(trace))
    if 20 in when:
        evaluate(trace)
    result = ask("leaks", save(trace), status=1)
    [leak] = result["leaks"]
    assert (leak["frames"][0]["line"], leak["bytes_per_step"]) == (71, MIB)
    assert leak["loop"] == "job.py:70 in main"
    assert "each iteration of a loop outside the steps" in result["summary"][0]


def test_data_that_is_prepared_before_the_steps_is_no_leak(ask, save):
    trace = Recording()
    evaluate(trace)
    assert ask("leaks", save(train(trace, 5)))["leak_verdict"] == "clean"


def test_results_that_each_evaluation_replaces_are_no_leak(ask, save):
    trace, kept = Recording(), []

    def validate(step):
        if step % 8 == 0:
            free_all(trace, kept)
            kept.extend(evaluate(trace, batches=step * 2))

    assert ask("leaks", save(train(trace, 17, validate)))["leak_verdict"] == "clean"


def test_results_that_are_gathered_at_the_end_are_no_leak(ask, save):
    trace = train(Recording(), 5)
    evaluate(trace)
    trace.alloc(10 * MIB, (at(72),))
    assert [row["pattern"] for row in ask("leaks", save(trace))["bounded"]] == ["released"]


def test_results_that_are_dropped_before_a_snapshot_are_no_leak(ask, save):
    trace = build(Snapshot(), 1)
    free_all(trace, evaluate(trace))
    assert [row["pattern"] for row in ask("leaks", save(trace))["bounded"]] == ["released"]


def test_a_number_for_each_batch_is_left_undecided(ask, save):
    trace = train(Recording(), 5)
    evaluate(trace, size=4)
    result = ask("leaks", save(trace))
    assert (result["leak_verdict"], result["undecided"][0]["pattern"]) == ("unknown", "results")


def test_optimizer_state_that_comes_late_is_left_undecided(ask, save):
    trace = Recording()
    train(trace, 8, lambda step: trace.alloc(MIB, (UPDATE, at(7))))
    result = ask("leaks", save(trace))
    assert result["undecided"][0]["pattern"] == "optimizer_state"
    assert result["summary"][0].startswith("Cannot tell")


def test_growth_after_the_steps_in_no_loop_is_not_called_clean(ask, save):
    trace = train(Recording(), 5)
    forward(trace, at(5), layers=40)
    result = ask("leaks", save(trace))
    assert result["leak_verdict"] == "unknown"
    assert "memory rises after the last" in result["summary"][0]


def test_the_last_output_of_ever_longer_inputs_is_no_leak(ask, save):
    trace = Recording()
    output = [trace.alloc(1)]

    def replace_output(step):
        output.append(trace.alloc(step * MIB, stack_at(25)))
        trace.free(output.pop(0))

    train(trace, 10, replace_output, width=lambda step: step * MIB)
    assert ask("leaks", save(trace))["leak_verdict"] == "clean"


def test_a_queue_that_was_full_before_the_history_began_is_no_leak(ask, save):
    trace = Snapshot()
    queue = [trace.alloc(MIB, stack_at(25)) for _ in range(30)]
    trace.history.clear()

    def push(step):
        queue.append(trace.alloc(MIB, stack_at(25)))
        trace.free(queue.pop(0))
        trace.free(trace.alloc(4, (BACKWARD, *stack_at(26)[1:])))

    assert ask("leaks", save(train(trace, 12, push)))["leak_verdict"] == "clean"


def test_a_leak_shows_its_source_line_until_the_file_changes(ask, cli, save, tmp_path):
    source, trace = tmp_path / "job.py", Recording()
    source.write_text("def step():\n    kept.append(model(batch))  # \x1b[2J\n")
    path = save(train(trace, 5, lambda step: trace.alloc(MIB, stack_at(2, file=str(source)))))
    result = ask("leaks", path, status=1)
    assert result["leaks"][0]["source"] == "kept.append(model(batch))  # \x1b[2J"
    assert "kept.append(model(batch))" in result["summary"][1]
    assert "| kept.append(model(batch))  # \\x1b[2J" in cli("leaks", path).stdout
    os.utime(source, (0, time.time() + 60))
    assert ask("leaks", path, status=1)["leaks"][0]["source"] is None


def test_a_trace_cannot_have_a_file_quoted_that_is_not_source(ask, save, tmp_path):
    notes, trace = tmp_path / "notes.txt", Recording()
    notes.write_text("private\n")
    train(trace, 5, lambda step: trace.alloc(MIB, ((str(notes), 1, "f"),)))
    assert ask("leaks", save(trace), status=1)["leaks"][0]["source"] is None


def test_a_snapshot_names_no_holder(ask, save):
    assert ask("leaks", save(leaky(Snapshot())), status=1)["leaks"][0]["held_by"] == []


def test_ever_larger_models_that_replace_each_other_are_no_leak(ask, save):
    trace, weights = Recording(), []

    def build_the_next(step):
        if step % 5 == 1:
            free_all(trace, weights)
            weights.extend(trace.alloc(MIB, stack_at(25)) for _ in range(step))

    assert ask("leaks", save(train(trace, 30, build_the_next)))["leak_verdict"] == "clean"


def test_updates_within_the_backward_pass_are_not_steps(ask, save):
    trace = build(Recording())
    for _ in range(5):
        kept = forward(trace, at(5))
        while kept:
            trace.free(kept.pop())
            trace.free(trace.alloc(MIB, (UPDATE, at(9, "hook"), BACKWARD, at(6))))
            trace.step(AUTOMATIC)
    result = ask("leaks", save(trace))
    assert (result["steps"], result["steps_inferred"], result["leak_verdict"]) == (4, True, "clean")


def test_a_few_buffers_that_fill_the_device_are_no_leak(ask, save):
    trace = Snapshot()
    for _ in range(5):
        trace.free(trace.alloc(20 * MIB, (at(4),)))
        trace.alloc(20 * MIB, (at(5),))
    trace.add("oom", GIB, (at(6),), device_free=0)
    assert_no_steps(ask("leaks", save(trace)), "loading")


def test_the_input_of_ever_longer_steps_is_left_undecided(ask, save):
    trace = Recording()
    sequence = [trace.alloc(1)]

    def unroll(step):
        sequence.append(trace.alloc(step * KIB, stack_at(25)))
        trace.free(sequence.pop(0))
        for _ in range(step):
            trace.free(trace.alloc(KIB, stack_at(26)))

    result = ask("leaks", save(train(trace, 8, unroll)))
    assert (result["leak_verdict"], result["undecided"][0]["pattern"]) == ("unknown", "inputs")


def test_a_mask_that_grows_with_each_request_does_not_make_it_a_token(ask, save):
    trace, cache = Snapshot(), 4 * [(None, 0)]
    for request in range(1, 9):
        for line in (30, 31):
            trace.free(trace.alloc((8 + request) * KIB, (at(line, "forward"), MODULE_CALL, at(4))))
        for line in range(32, 40):
            trace.free(trace.alloc(KIB, (at(line, "forward"), MODULE_CALL, at(4))))
        decode(trace, cache, 10, "answer")
    [leak] = ask("leaks", save(trace), status=1)["leaks"]
    assert leak["bytes_per_step"] == 40 * KIB


def predict(trace, positions, reads=0):
    """One call of a language model of width 1 KiB. Its scores are kept."""
    model = (at(50, "forward"), MODULE_CALL, at(5))
    trace.free(trace.alloc(8 * positions, (at(4),)))
    trace.free(trace.alloc(positions * KIB, (EMBEDDING, *model)))
    for line in range(60, 68):
        trace.free(trace.alloc(positions * KIB, (at(line, "forward"), *model)))
    if reads:
        trace.free(trace.alloc(reads * KIB, (at(70, "forward"), *model)))
    trace.alloc(32 * KIB, (at(6),))


def language_model():
    trace = build(Snapshot(), 2)
    for _ in range(5):
        trace.alloc(KIB, (NEW_WEIGHT, at(2)))
    return trace


@pytest.mark.parametrize(
    ("prompt", "positions", "reads_back", "verdict"),
    [
        pytest.param(40, 2, False, "unknown", id="a static cache after a prompt"),
        pytest.param(2, 2, True, "unknown", id="a cache that is read back"),
        pytest.param(2, 2, False, "leak", id="short requests"),
        pytest.param(512, 128, False, "leak", id="requests after a large warm-up"),
    ],
)
def test_calls_for_one_position_each_are_tokens(ask, save, prompt, positions, reads_back, verdict):
    trace = language_model()
    predict(trace, prompt, reads_back)
    for turn in range(2, 20):
        predict(trace, positions, reads_back * turn)
    assert ask("leaks", save(trace), status=int(verdict == "leak"))["leak_verdict"] == verdict


@pytest.mark.parametrize(
    ("prompt", "first_line", "verdict"), [(5, 7, "unknown"), (0, 7, "leak"), (0, 8, "leak")]
)
def test_a_text_that_goes_on_from_a_prompt_is_tokens_and_labels_are_not(
    ask, save, prompt, first_line, verdict
):
    trace, text = language_model(), []
    for turn in range(1, 20):
        predict(trace, 128)
        longer = trace.alloc(16 * (prompt + turn), (at(7 if text else first_line),))
        free_all(trace, text)
        text.append(longer)
    assert ask("leaks", save(trace), status=int(verdict == "leak"))["leak_verdict"] == verdict


def test_layers_that_each_call_three_modules_are_not_whole_passes(ask, save):
    trace = build(Snapshot(), 15)
    for _ in range(10):
        for line in (60, 61, 62):
            inner = (at(90, "forward"), MODULE_CALL, at(70, "forward"), MODULE_CALL, at(5))
            trace.free(trace.alloc(MIB, inner))
            trace.free(trace.alloc(MIB, (at(line, "forward"), MODULE_CALL, at(5))))
        trace.alloc(MIB, (at(6),))
    assert_no_steps(ask("leaks", save(trace)), "layers")


def test_a_recurrence_that_dies_before_its_backward_pass_is_no_leak(ask, save):
    trace = build(Snapshot(), 1)
    for _ in range(60):
        trace.alloc(MIB, ((f"{TORCH}/nn/modules/rnn.py", 1600, "forward"), MODULE_CALL, at(5)))
        for _ in range(5):
            trace.free(trace.alloc(MIB, (at(6),)))
    trace.add("oom", GIB, (at(5),), device_free=0)
    assert_no_steps(ask("leaks", save(trace)), "micro-batches")


def test_attention_that_grows_with_a_shared_cache_does_not_excuse_it(ask, save):
    trace, cache = Snapshot(), 4 * [(None, 0)]
    for request in range(1, 9):
        model = (MODULE_CALL, at(4))
        trace.free(trace.alloc(64 * KIB, (EMBEDDING, *model)))
        for line in range(30, 38):
            size = (request if line < 35 else 1) * 64 * KIB
            trace.free(trace.alloc(size, (at(line, "forward"), *model)))
        decode(trace, cache, 10, "answer")
    [leak] = ask("leaks", save(trace), status=1)["leaks"]
    assert leak["bytes_per_step"] == 40 * KIB


def source_of_a_leak_in(ask, save, file, function="step"):
    trace = Recording()
    train(trace, 5, lambda step: trace.alloc(MIB, ((str(file), 2, function),)))
    return ask("leaks", save(trace), status=1)["leaks"][0]["source"]


@pytest.mark.parametrize(
    ("text", "function", "is_shown"),
    [
        ("def step(batch):\n    keep()\n", "step", True),
        ("async  def step (batch):\n    keep()\n", "Trainer.step", True),
        ("import os\nkeep()\n", "<module>", True),
        ("def steps(batch):\n    keep()\n", "step", False),
        ("import os\nkeep()\ndef step(): pass\n", "step", False),
    ],
)
def test_a_file_without_the_function_is_another_file(ask, save, tmp_path, text, function, is_shown):
    (tmp_path / "job.py").write_text(text)
    shown = source_of_a_leak_in(ask, save, tmp_path / "job.py", function)
    assert shown == ("keep()" if is_shown else None)


def test_a_relative_path_is_not_looked_up_in_the_readers_folder(ask, save, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/job.py").write_text("def step():\n    unrelated()\n")
    monkeypatch.chdir(tmp_path / "other")
    assert source_of_a_leak_in(ask, save, "job.py") is None
    (tmp_path / "job.py").write_text("def step():\n    keep()\n")
    assert source_of_a_leak_in(ask, save, "job.py") == "keep()"


def test_only_a_plain_file_is_read_for_its_line(ask, save, tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "zeros.py").symlink_to("/dev/zero")
    (tmp_path / "folder.py").mkdir()
    for name in ("pipe.py", "zeros.py", "folder.py"):
        assert source_of_a_leak_in(ask, save, tmp_path / name, "<module>") is None


def native(function):
    return ("libtorch_cpu.so", 1, function)


def test_operators_in_native_stacks_are_not_the_programs_loop(ask, save):
    """Without Python's frames, a layer's operators recur just as the calls of a step would."""
    trace = Snapshot()
    for _ in range(11):
        trace.alloc(4 * MIB, (native("at::native::empty"), native("main")))
    for _ in range(12):
        trace.alloc(MIB, (native("at::native::add"), native("main")))
        trace.free(trace.alloc(8 * MIB, (native("at::native::bmm"), native("main"))))
        trace.free(trace.alloc(MIB, (native("at::native::layer_norm"), native("main"))))
        trace.alloc(MIB, (native("at::native::linear"), native("main")))
        trace.free(trace.alloc(MIB, (native("at::native::softmax"), native("main"))))
        trace.alloc(MIB, (native("at::native::gelu"), native("main")))
    assert ask("leaks", save(with_unknown_weights(trace)))["leak_verdict"] == "unknown"


def test_gradients_of_layers_that_thaw_are_excused_on_autograds_thread_too(ask, save):
    engine = (native("at::native::mm"), native("torch::autograd::Engine::thread_main"))

    def thaw(step):
        trace.alloc(MIB, engine)
        trace.alloc(2 * MIB, (UPDATE, at(7)))

    trace = Snapshot()
    result = ask("leaks", save(train(trace, 8, thaw)))
    assert {row["pattern"] for row in result["undecided"]} == {"optimizer_state"}


def with_unknown_weights(trace):
    """As in a history that was switched on after the model was built."""
    data = trace.data()
    for block in data["segments"][0]["blocks"]:
        block["frames"] = []
    return pickle.dumps(data)


def test_layers_in_a_history_that_begins_among_them_are_not_steps(ask, save):
    trace = build(Snapshot())
    temporary = trace.alloc(MIB, (at(60, "forward"), MODULE_CALL, at(5)))
    trace.history.clear()
    trace.free(temporary)
    for _ in range(7):
        trace.free(trace.alloc(MIB, (at(60, "forward"), MODULE_CALL, at(5))))
        trace.alloc(MIB, (at(6),))
    assert_no_steps(ask("leaks", save(with_unknown_weights(trace))), "layers")


def test_tokens_whose_prompt_is_before_the_history_are_not_steps(ask, save):
    trace = language_model()
    chosen = trace.alloc(16, (at(4),))
    trace.history.clear()
    trace.free(chosen)
    for _ in range(20):
        predict(trace, 2)
    assert_no_steps(ask("leaks", save(with_unknown_weights(trace))), "tokens")


def test_a_queue_that_fills_and_then_meets_a_few_long_entries_is_no_leak(ask, save):
    trace, queue = Recording(), []
    sizes = [3, 1, 2, 1, 4, 1, 2, 3, 5, 4, 2, 6]

    def push(step):
        queue.append(trace.alloc(sizes[step - 1] * MIB, stack_at(25)))
        if len(queue) > 8:
            trace.free(queue.pop(0))

    assert ask("leaks", save(train(trace, 12, push)))["leaks"] == []


def test_a_few_requests_that_each_keep_something_are_not_called_clean(ask, save):
    trace = Snapshot()
    for count in (3, 6, 4, 7, 5):
        trace.free(trace.alloc(MIB, (at(4),)))
        for _ in range(count):
            trace.alloc(KIB, (at(5),))
        free_all(trace, forward(trace, at(6)))
    assert ask("leaks", save(trace))["undecided"][0]["pattern"] == "few_rises"


def test_a_job_that_dies_in_a_short_evaluation_is_not_called_clean(ask, save):
    trace = Recording()
    for _ in range(200):
        trace.alloc(KIB, (NEW_WEIGHT, at(1)))
    forward(train(trace, 5), at(5), layers=40)
    assert "memory rises after the last" in ask("leaks", save(trace))["summary"][0]


def test_growth_after_inferred_steps_is_not_called_clean(ask, save):
    trace = build(Snapshot())
    for line, passes in ((5, 12), (8, 5)):
        for _ in range(passes):
            trace.free(trace.alloc(MIB, (at(line - 1),)))
            kept = forward(trace, at(line))
            free_all(trace, kept if line == 5 else [])
    trace.add("oom", GIB, (at(8),), device_free=0)
    assert ask("leaks", save(trace))["leak_verdict"] == "unknown"
