"""The model of PyTorch's allocator beside the real one, on the benchmarks' stand-in driver."""

import peers
import pytest
import pytorch_model
from allocators import PYTORCH_MODES, find_allocators

HARNESS = "libbench_harness.a"


def test_every_pass_agrees_with_room_and_under_pressure(build, tmp_path):
    try:
        package = peers.find_pytorch(peers.Cache(tmp_path, may_download=False))
    except peers.MissingError as reason:
        pytest.skip(str(reason))
    folder = build / "bench"
    (folder / HARNESS).symlink_to((folder / "flatten").resolve().with_name(HARNESS))
    peers.build("pytorch", package, folder)
    traces = pytorch_model.write_generated(tmp_path / "generated", range(20))
    allocators, missing = find_allocators(build, PYTORCH_MODES)
    assert not missing
    for allocator in allocators:
        runs = pytorch_model.compare(build, allocator, traces, tmp_path)
        assert [run for run in runs if run.real != run.model] == []
        # Some run out of memory, and some get by on releases, which wait for the device.
        assert any(not run.real for run in runs)
        assert any(waits for run in runs if len(run.real) == 2 for _, _, waits in run.real)
