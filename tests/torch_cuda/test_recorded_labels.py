import sys

import standin


def test_backward_passes_and_graphs_are_labelled(on_standin, tmp_path):
    finished = on_standin.run(
        sys.executable,
        standin.HERE / "labelled_script.py",
        tmp_path / "t",
        PYTHONPATH=f"{standin.build_folder() / 'python'}:{standin.CHECKOUT / 'tests/python'}",
        TALLYHEAP_STANDIN=f"holds_bytes:0,capacity:{560 << 20}",
    )
    assert "tallyheap:" not in finished.stderr
