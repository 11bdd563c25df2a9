"""The cell magic, in a real kernel."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from jupyter_client import KernelManager


@pytest.fixture
def run_cell(build, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(build / "python"))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    (spec := tmp_path / "kernels" / "ours").mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "ours"}))
    manager = KernelManager(kernel_name="ours", transport="ipc", ip="kernel")
    manager.start_kernel()
    client = manager.client()

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=500)

        def of(kind, key):
            return [m["content"][key] for m in messages if m["msg_type"] == kind]

        return SimpleNamespace(
            error=reply["content"].get("ename"),
            number=reply["content"]["execution_count"],
            reports=of("display_data", "data"),
            values=[data["text/plain"] for data in of("execute_result", "data")],
            printed="".join(of("stream", "text")),
        )

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        assert run("%load_ext tallyheap").error is None
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_cell_is_recorded_and_reported(run_cell):
    idle = run_cell("%%tallyheap\nx = 20\nx + 1")
    assert (idle.values, idle.reports) == (["21"], []) and "saw no allocation" in idle.printed

    helper = run_cell(
        "import numpy, tallyheap\ntallyheap.numpy.install()\n"
        "def make(): return numpy.empty(3 << 20, 'u1')"
    )
    cell = run_cell("%%tallyheap\n\n%env A=b\na = make()\nb = numpy.empty(1 << 20, 'u1')\nx")
    [report] = cell.reports
    assert cell.values == ["20"] and report["text/plain"].startswith("This cell: ")
    for form in report.values():
        assert f"In[{helper.number}]:3 in make" in form and f"In[{cell.number}]:5 in" in form
    assert report["text/html"].startswith("<iframe")

    failed = run_cell("%%tallyheap --record 'my cell.tally' --top 1\nmake()\n1 / 0")
    assert failed.error == "ZeroDivisionError" and Path("my cell.tally").exists()
    assert "7.00 MiB" in failed.reports[0]["text/plain"]

    elsewhere = run_cell("%%tallyheap --device cuda:7\nmake().size")
    assert elsewhere.values == [str(3 << 20)] and "nothing on device cuda:7" in elsewhere.printed
    assert run_cell("%%tallyheap\n1 +").error == "SyntaxError"
    assert run_cell("%%tallyheap --nonsense\nx = 0").error == "UsageError"
    run_cell("outer = tallyheap.record('outer.tally')")
    nested = run_cell("%%tallyheap\nx = 0")
    assert nested.error == "UsageError" and "recording already" in nested.printed
    assert run_cell("outer.stop()\nx").values == ["20"]


def test_pytorch_is_watched_from_its_import_in_the_cell(run_cell):
    cell = run_cell("%%tallyheap\nimport torch\nt = torch.empty(5 << 20, dtype=torch.uint8)")
    [report] = cell.reports
    assert f"In[{cell.number}]:3 in" in report["text/plain"] and "5.00 MiB" in report["text/plain"]
