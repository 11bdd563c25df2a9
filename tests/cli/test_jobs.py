"""`report` and `leaks` on all the files of a job."""

import pickle

import pytest
from recordings import END, HEADER, OPEN, PROCESS, Recording, chunk, leaky, record, stack_at, train
from trace_files import MIB, mid_run_snapshot

WORKER_LOOP = (("/env/site-packages/torch/utils/data/_utils/worker.py", 300, "_worker_loop"),)
MESSAGE = "RuntimeError: CUDA error: out of memory\n"


def process(pid, parent, rank=None):
    return record(PROCESS, pid, parent, 0, 0 if rank is None else rank + 1)


def on_gpu(*identity):
    trace = Recording()
    trace.payload = process(*identity) + trace.payload
    return trace


def on_cpu(*identity, stack=()):
    trace = on_gpu(*identity)
    trace.add(OPEN, 2, trace.string("cpu"), 0, 0)
    for _ in range(5):
        trace.alloc(MIB, stack, pool=2)
    return trace


def idle(*identity):
    return HEADER + chunk(process(*identity) + record(END, 1))


@pytest.fixture
def job(save):
    return lambda *traces: [save(trace, f"job.{i}") for i, trace in enumerate(traces)]


def roles_of(answer):
    files = sorted(answer["files"] + answer["others"], key=lambda file: file["file"])
    return [file["role"] for file in files]


def test_launchers_and_loaders_are_not_ranks(ask, cli, job):
    paths = job(
        idle(10, 1),
        leaky(on_gpu(11, 10, 0)),
        train(on_gpu(12, 10, 1), 10),
        on_cpu(13, 11, 0, stack=WORKER_LOOP),
        on_cpu(14, 12, 1),
    )
    report, leaks = ask("report", *paths), ask("leaks", *paths, status=1)
    for answer in (report, leaks):
        assert roles_of(answer) == ["launcher", "rank", "rank", "loader", "helper"]
        assert [(f["rank"], f["leak_verdict"]) for f in answer["files"]] == [
            (0, "leak"),
            (1, "clean"),
        ]
        assert answer["summary"][0] == f"{paths[1]} (rank 0) is the odd one: it leaks."
    assert (report["odd_one"]["index"], leaks["leak_verdict"]) == (0, "leak")
    assert "train.py:25" in cli("leaks", *paths).stdout
    assert "2 ranks, 1 launcher, 1 data loader" in cli("report", *paths).stdout


FAMILIES = {
    "a launcher under srun has a rank too": (
        [on_cpu(10, 1, 0), on_cpu(11, 10, 0), on_cpu(12, 10, 1), on_cpu(13, 12, 1)],
        ["launcher", "rank", "rank", "helper"],
    ),
    "spawned ranks have no number": (
        [on_cpu(10, 1), train(on_gpu(11, 10), 4), train(on_gpu(12, 10), 4)],
        ["launcher", "rank", "rank"],
    ),
    "rank 0 starts the others": (
        [train(on_gpu(10, 1), 4), train(on_gpu(11, 10), 4), on_cpu(12, 10), idle(13, 10)],
        ["rank", "rank", "helper", "idle"],
    ),
    "nothing tells them apart": ([on_cpu(10, 1), on_cpu(11, 10)], ["rank", "rank"]),
    "loaders alone": (
        [on_cpu(pid, 1, stack=WORKER_LOOP) for pid in (11, 12)],
        ["loader", "loader"],
    ),
}


@pytest.mark.parametrize(("traces", "roles"), FAMILIES.values(), ids=FAMILIES)
def test_roles(ask, job, traces, roles):
    assert roles_of(ask("report", *job(*traces))) == roles


def test_the_file_that_run_leaves_empty_is_the_launcher(ask, save):
    paths = [save(idle(9, 1), "job"), save(train(on_gpu(11, 10, 0), 4), "job.11")]
    assert roles_of(ask("report", *paths)) == ["launcher", "rank"]


def test_one_rank_among_loaders_gets_its_whole_report(cli, job):
    done = cli("report", *job(train(on_gpu(10, 1), 4), on_cpu(11, 10)))
    assert "Live at the peak, by site" in done.stdout


def test_a_loader_that_leaks_is_not_hidden(ask, job):
    loader = on_gpu(11, 10)
    train(loader, 10, lambda step: loader.alloc(MIB, stack_at(25) + WORKER_LOOP))
    leaks = ask("leaks", *job(train(on_gpu(10, 1), 10), loader), status=1)
    assert "(a loader) is the odd one: it leaks" in leaks["summary"][0]


def test_loaders_that_leak_are_counted_apart_from_the_ranks(ask, cli, job):
    def loader(*identity):
        trace = on_gpu(*identity)
        return train(trace, 10, lambda step: trace.alloc(MIB, stack_at(25) + WORKER_LOOP))

    ranks = train(on_gpu(10, 1, 0), 10), leaky(on_gpu(11, 1, 1))
    paths = job(loader(12, 10, 0), loader(13, 11, 1), *ranks)
    report = ask("report", *paths)
    assert report["summary"][:2] == [
        f"{paths[3]} (rank 1) is the odd one: it leaks.",
        f"2 processes that are not ranks leak, among them {paths[0]} (a loader).",
    ]
    assert report["odd_one"]["file"] == str(paths[3])
    assert report["odd_one"]["compared_with"] == str(paths[2])
    assert f"{paths[0]} (rank 0), a loader" in cli("leaks", *paths).stdout


def test_a_finding_that_all_ranks_share_still_leads(ask, save, job):
    report = ask("report", *job(leaky(Recording()), leaky(Recording(), size=9 * MIB)))
    assert report["summary"][0].startswith("2 of the 2 ranks leak")
    failed = [save(pickle.dumps(mid_run_snapshot()), name) for name in "ab"]
    report = ask("report", *failed, status=1)
    assert report["summary"][0].startswith("2 of the 2 ranks ran out of memory")


def test_leaks_is_clean_only_if_every_rank_is(ask, job):
    clean = train(Recording(), 10)
    assert ask("leaks", *job(clean, clean))["leak_verdict"] == "clean"
    assert ask("leaks", *job(clean, train(Recording(), 2)))["leak_verdict"] == "unknown"


def test_logs_may_lie_among_the_traces(ask, job):
    paths = job(train(Recording(), 10), "epoch 1\n", MESSAGE)
    report = ask("report", *paths, status=1)
    assert roles_of(report) == ["rank", "text", "log"]
    assert report["log"]["oom"]["file"] == str(paths[2])
    assert ask("leaks", *paths)["leak_verdict"] == "clean"


@pytest.mark.parametrize("command", ["report", "leaks"])
def test_a_damaged_file_or_no_trace_at_all_is_an_error(cli, job, command):
    done = cli(command, *job(train(Recording(), 4), b"\x80\x04\xff"))
    assert (done.returncode, "job.1: " in done.stderr) == (2, True)
    done = cli(command, *job(idle(10, 1), "hello"))
    assert (done.returncode, done.stderr.count("tallyheap: ")) == (2, 2)


@pytest.mark.parametrize("command", ["report", "leaks", "replay"])
def test_a_launchers_empty_trace_points_to_its_children(cli, save, command):
    path = save(idle(10, 1), "job[1].tally")
    save("", "job[1].tally.html")
    assert "allocated nothing" in cli(command, path).stderr
    save(train(on_gpu(11, 10, 0), 4), "job[1].tally.11")
    done = cli(command, path)
    assert done.returncode == 2
    assert f"child processes have traces of their own: {path}.*" in done.stderr


def test_a_folder_is_named_as_one(cli, tmp_path):
    assert "it is a folder; pass the files in it" in cli("report", tmp_path).stderr


@pytest.mark.parametrize("content", ['{"lr": 0.1}', '{"loss": 2}\n{"loss": 1}\n', "[[1, 2]]"])
def test_other_json_may_lie_among_the_traces(ask, cli, job, content):
    paths = job(train(Recording(), 4), content)
    assert roles_of(ask("report", *paths)) == ["rank", "text"]
    assert cli("report", paths[1]).returncode == 2


@pytest.mark.parametrize("content", ['{"segments": [', '{"segments": 3}', '{"traceEvents": [{'])
def test_a_damaged_trace_in_json_is_still_an_error(cli, job, content):
    assert cli("report", *job(train(Recording(), 4), content)).returncode == 2


def test_a_rank_with_several_files_counts_once(ask, job):
    def cycle(rank, extra):
        trace = train(on_gpu(10 + rank, 1, rank), 4)
        trace.alloc(extra)
        return trace

    report = ask("report", *job(*(cycle(r, size) for r in (0, 1) for size in (MIB, 900 * MIB))))
    assert (report["odd_one"], len(report["files"])) == (None, 4)
    assert report["summary"][0].startswith("None of the 2 ranks stands out")
    paths = job(leaky(on_gpu(10, 1, 0)), leaky(on_gpu(10, 1, 0)), cycle(1, MIB), cycle(1, MIB))
    leaks = ask("leaks", *paths, status=1)
    assert leaks["summary"][0] == f"{paths[0]} (rank 0) is the odd one: it leaks."
    assert ask("report", *job(cycle(0, MIB), cycle(0, 900 * MIB)))["odd_one"]["index"] == 1


def test_a_log_beside_the_failed_trace_does_not_ask_for_a_recording(ask, job):
    failed = ask("report", *job(pickle.dumps(mid_run_snapshot()), MESSAGE), status=1)
    clean = ask("report", *job(train(Recording(), 4), MESSAGE), status=1)
    assert "Next, record" not in " ".join(failed["log"]["summary"])
    assert "Next, record" in " ".join(clean["log"]["summary"])
