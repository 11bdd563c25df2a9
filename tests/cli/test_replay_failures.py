"""The cause of a failed request, and what `report` and `replay` promise about capacities."""

import pickle

import pytest
from recordings import OOM, Recording, Snapshot, stack_at
from trace_files import BASE, GIB, MIB

ROOM = 1000 * MIB
FRAGMENTED = 3
in_both_formats = pytest.mark.parametrize("builder", [Snapshot, Recording])


class Job:
    """Sizes are in MiB. Its allocator holds all the room, and blames pieces whenever it can."""

    def __init__(self, builder):
        self.trace, self.live = builder(ROOM), {}

    def alloc(self, size):
        self.trace.next_address = max(map(sum, self.live.items()), default=BASE)
        address = self.trace.alloc(size * MIB)
        self.live[address] = size * MIB
        return address

    def free(self, address):
        self.trace.free(address)
        del self.live[address]

    def layers(self, count, kept, passing=10):
        blocks = []
        for _ in range(count):
            blocks.append(self.alloc(kept))
            self.free(self.alloc(passing))
        return blocks

    def step(self, count, kept):
        for address in reversed(self.layers(count, kept)):
            self.free(address)

    def fail(self, size, limit=None):
        live = sum(self.live.values())
        if isinstance(self.trace, Snapshot):
            self.trace.add("oom", size * MIB, stack_at(50), device_free=0)
        else:
            books = size * MIB, live, 0, ROOM - live, ROOM, MIB
            bounds = (limit + 1, GIB + 1) if limit else (0, 1)
            self.trace.add(OOM, 1, 0, 0, FRAGMENTED, *books, *bounds)
        return self.trace


def first_forward(builder, layers=48, **options):
    job = Job(builder)
    job.layers(layers, 20)
    return job.fail(30, **options)


def steady(builder):
    """It has been higher in every step."""
    job = Job(builder)
    for _ in range(6):
        job.step(49, 20)
    job.layers(48, 20)
    return job.fail(20)


def leaking(builder):
    """As steady, but it has only just come that far."""
    job = Job(builder)
    for _ in range(40):
        job.alloc(20)
        job.step(9, 20)
    job.layers(8, 20)
    return job.fail(20)


def longer_batch(builder):
    """A new peak, which a seventh of the device in pieces stands in the way of."""
    job = Job(builder)
    for _ in range(6):
        job.step(42, 20)
    job.layers(43, 20)
    return job.fail(50)


def loaded_then_pinned(builder):
    job = Job(builder)
    for _ in range(70):
        job.alloc(10)
    job.free(job.alloc(200))
    job.alloc(30)
    return job.fail(200)


@in_both_formats
@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        (first_forward, "full"),
        (lambda builder: first_forward(builder, layers=43), "full"),
        (lambda builder: first_forward(builder, layers=30), "fragmented"),
        (leaking, "full"),
        (steady, "fragmented"),
        (longer_batch, "fragmented"),
        (loaded_then_pinned, "fragmented"),
    ],
)
def test_pieces_are_blamed_only_where_they_are_the_cause(ask, save, builder, job, verdict):
    result = ask("report", save(job(builder)), status=1)
    assert result["oom"]["needed_bytes"] <= result["oom"]["room_bytes"] == ROOM
    assert result["oom"]["verdict"] == verdict
    assert ("in pieces" in result["summary"][0]) == (verdict == "fragmented")


def test_a_job_that_fills_its_limit_is_over_the_limit(ask, save):
    result = ask("report", save(first_forward(Recording, limit=ROOM)), status=1)
    assert result["oom"]["verdict"] == "over_limit"
    assert "filling the allocator's limit" in result["summary"][0]


def test_a_device_that_has_shrunk_is_not_in_pieces(ask, save):
    job = Job(Recording)
    job.step(60, 20)
    job.layers(48, 20)
    assert ask("report", save(job.fail(20)), status=1)["oom"]["verdict"] == "held_outside"


def test_a_crumb_of_cache_is_no_cause_where_a_segment_does_not_fit(ask, save):
    trace = Snapshot(64 * MIB)
    trace.alloc(64 * MIB - 512)
    trace.add("oom", 2 * MIB, device_free=10 * MIB)
    assert ask("report", save(trace), status=1)["oom"]["verdict"] == "full"


@in_both_formats
def test_a_failure_that_the_replay_lacks_is_not_denied(ask, cli, save, builder):
    path = save(steady(builder))
    result = ask("report", path, status=1)
    (recorded,) = (row for row in result["oom"]["allocators"] if row["is_recorded"])
    if builder is Snapshot:
        assert recorded["allocator"] == "pytorch"
    assert (recorded["gets_past"], result["oom"]["is_reproduced"]) == (False, False)
    assert recorded["min_capacity_bytes"] > ROOM
    assert "does not fail where the job did" in " ".join(result["summary"])
    done = cli("replay", path, "--capacity", ROOM, "--allocator", recorded["allocator"])
    assert done.returncode == 1
    assert "is not enough: this allocator ran out of memory" in done.stdout


@in_both_formats
def test_the_card_that_a_growing_job_died_on_is_never_enough(ask, cli, save, builder):
    path = save(first_forward(builder))
    for options in (["--compare"], ["--allocator=pytorch-expandable"]):
        result = ask("replay", path, "--capacity=1GiB", *options, status=1)
        assert result["lower_bound"]
        assert "Do not expect 1.00 GiB to be enough" in result["summary"][1]
    larger = ask("replay", path, "--capacity=2GiB")
    assert (larger["oom"], larger["lower_bound"]) == (None, True)
    assert "cannot tell whether it is enough" in larger["summary"][1]
    for options in (["--compare"], ["--find-capacity"]):
        text = cli("replay", path, *options).stdout
        assert "Capacity, lower bound" in text
        assert "Smallest" not in text


def test_a_capacity_must_hold_the_request_that_failed(ask, cli, save):
    job = Job(Snapshot)
    job.alloc(900)
    path = save(job.fail(600))
    roomy = ask("replay", path, "--find-capacity")
    assert (roomy["events"], roomy["peak_committed_bytes"]) == (1, 900 * MIB)
    assert roomy["min_capacity_bytes"] == 1500 * MIB
    oom = ask("replay", path, "--capacity=1200MiB", status=1)["oom"]
    assert (oom["request_bytes"], oom["location"]) == (600 * MIB, "device_traces[0][1]")
    assert "the request that failed in the job" in cli("replay", path, "--capacity=1GiB").stdout


def test_a_request_that_the_program_did_without_is_left_out(ask, save):
    job = Job(Snapshot)
    job.fail(5000)
    job.step(10, 20)
    result = ask("replay", save(job.trace), "--capacity", ROOM)
    assert (result["oom"], result["lower_bound"]) == (None, True)
    assert "the program went on" in result["summary"][0]
    assert "The program went on" in ask("report", save(job.trace), status=1)["summary"][1]


@pytest.mark.parametrize("size", [1 << 42, 1 << 50, (1 << 64) - 1])
def test_an_absurd_request_gets_a_verdict(ask, save, size):
    trace = Snapshot(64 * MIB)
    trace.alloc(MIB)
    trace.add("oom", size, device_free=GIB)
    assert ask("report", save(trace), status=1)["oom"]["verdict"] == "full"
    assert ask("replay", save(trace), "--compare", "--capacity=1GiB", status=1)["lower_bound"]


def test_a_long_trace_is_replayed_from_its_last_part(ask, save):
    job = Job(Recording)
    job.alloc(900)
    job.trace.flush()
    for _ in range(1000):
        job.trace.free(job.trace.alloc(512))
    job.trace.flush()
    job.trace.chunks += job.trace.chunks[-1:] * 110
    result = ask("report", save(job.fail(200)), status=1)
    assert "Replays of the last part of the trace" in result["summary"][2]
    for row in result["oom"]["allocators"]:
        assert 1100 * MIB <= row["min_capacity_bytes"] <= 1104 * MIB


def test_growth_is_not_claimed_without_a_history(ask, save):
    trace = first_forward(Snapshot)
    del trace.history[:-1]
    result = ask("report", save(trace), status=1)
    assert (result["oom"]["verdict"], result["oom"]["was_growing"]) == ("full", None)
    assert "had all but filled the device" in result["summary"][0]
    again = ask("replay", save(trace), "--capacity", ROOM, status=1)
    assert "growing" not in " ".join(result["summary"] + again["summary"])


@pytest.mark.parametrize(("setting", "recorded"), [(True, ["pytorch-expandable"]), (False, [])])
def test_mapped_memory_against_the_settings_is_not_pytorchs(ask, save, setting, recorded):
    """A snapshot that was taken under tallyheap looks like that."""
    data = first_forward(Snapshot).data() | {"allocator_settings": {"expandable_segments": setting}}
    data["segments"][0]["is_expandable"] = True
    rows = ask("report", save(pickle.dumps(data)), status=1)["oom"]["allocators"]
    assert [row["allocator"] for row in rows if row["is_recorded"]] == recorded


def second_step(tail, is_workspace=False):
    """The optimizer makes 300 MiB of state after the peak of the first step."""
    trace = Snapshot(ROOM)
    start = trace.next_address
    first = [trace.alloc(400 * MIB, stack_at(20)), trace.alloc(150 * MIB, stack_at(50))]
    first.insert(0 if is_workspace else 2, trace.alloc(tail * MIB, stack_at(60)))
    for address in first:
        trace.free(address)
    trace.next_address = start
    trace.alloc(300 * MIB, stack_at(30))
    state = len(trace.history)
    trace.alloc(400 * MIB, stack_at(20))
    trace.add("oom", 150 * MIB, stack_at(50), device_free=0)
    for time, entry in enumerate(trace.history, 1):
        entry["time_us"] = 10 * time
    notes = [
        {"name": "Optimizer.step#Adam.step", "stage": stage, "device": 0, "time_us": time}
        for stage, time in (("START", 10 * state - 1), ("END", 10 * state + 1))
    ]
    return pickle.dumps(trace.data() | {"external_annotations": notes})


def test_pieces_are_not_blamed_where_the_second_step_cannot_fit(ask, save):
    path = save(second_step(tail=400))
    result = ask("report", path, status=1)
    assert (result["oom"]["verdict"], result["oom"]["step_bytes"]) == ("full", 1250 * MIB)
    assert "A step like the one before takes 1.22 GiB" in result["summary"][2]
    assert "allocator" not in [piece["change"] for piece in result["advice"]]
    assert "takes 1.22 GiB" in ask("replay", path, "--capacity=1200MiB", status=1)["summary"][2]
    assert ask("replay", path, "--capacity=1300MiB")["oom"] is None


@pytest.mark.parametrize("options", [{"tail": 100}, {"tail": 400, "is_workspace": True}])
def test_pieces_are_blamed_where_the_second_step_may_fit(ask, save, options):
    assert ask("report", save(second_step(**options)), status=1)["oom"]["verdict"] == "fragmented"


@pytest.mark.parametrize(
    ("job", "verdict"), [(steady, "fragmented"), (first_forward, "over_limit")]
)
def test_a_limit_that_a_snapshot_does_not_state(ask, save, job, verdict):
    trace = job(Snapshot)
    trace.history[-1]["device_free"] = 8 * GIB
    result = ask("report", save(trace), status=1)
    assert (result["oom"]["verdict"], result["oom"]["room_bytes"]) == (verdict, None)
    assert "exceed" not in result["summary"][0] and "limit" in result["summary"][0]


def test_a_failure_that_only_the_newer_choice_among_equal_blocks_gives(ask, save):
    """Of two equal holes, PyTorch 2.16 fills the older, which keeps that segment from emptying."""
    trace = Snapshot(400 * MIB)
    neighbours = []
    for _ in range(2):
        trace.next_address = BASE + len(neighbours) * 200 * MIB
        trace.free(trace.alloc(200 * MIB))
        trace.next_address -= 200 * MIB
        neighbours.append((trace.alloc(100 * MIB), trace.alloc(100 * MIB)))
    for _, second in neighbours:
        trace.free(second)
    trace.next_address = neighbours[0][1]
    trace.alloc(100 * MIB)
    trace.free(neighbours[0][0])
    trace.add("oom", 200 * MIB, device_free=0)
    trace.live = dict(sorted(trace.live.items()))
    oom = ask("report", save(trace), status=1)["oom"]
    assert (oom["verdict"], oom["is_reproduced"]) == ("fragmented", True)
