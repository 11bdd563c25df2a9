"""What `report` infers and advises, against real programs. bench/advice.py has many more."""

import json
import subprocess
import sys

import pytest
import standin

sys.path.append(str(standin.CHECKOUT / "bench"))

from advice import SOURCES, Trials

MIB = 1 << 20


@pytest.fixture(scope="module")
def trials(on_standin, tmp_path_factory):
    variables = on_standin.variables | {
        "TALLYHEAP_STANDIN": f"holds_bytes:0,capacity:{4096 * MIB}",
        "XDG_CACHE_HOME": str(standin.build_folder() / "test-cache"),
    }
    jobs = ("transformer+autocast", "perceptron")
    return Trials(standin.build_folder(), tmp_path_factory.mktemp("advice"), jobs, variables)


def test_kinds_inferred_from_a_snapshot_agree_with_a_recording(trials):
    for job, reports in trials.reports.items():
        assert [reports[source]["peak"]["kinds_inferred"] for source in SOURCES] == [False, True]
        assert trials.misplaced(job) < 0.01
    modules = trials.reports["transformer+autocast"]["recorded"]["summary"]
    assert "holds the most is Classifier.stack.layers.*," in " ".join(modules)


def test_following_each_piece_of_advice_saves_what_it_says(trials):
    followed = trials.follow_advice()
    assert len({trial.change for trial in followed}) == 6
    for trial in followed:
        assert trial.advised == dict.fromkeys(SOURCES, pytest.approx(trial.saved, rel=0.05)), trial


def report(path):
    program = standin.build_folder() / "bin/tallyheap"
    return json.loads(
        subprocess.run([program, "report", "--json", path], capture_output=True).stdout
    )


def test_the_advised_allocator_needs_as_much_less_as_was_said(cuda_python, tmp_path):
    cuda_python(
        """
        import ctypes, json, os, subprocess

        def gets_through(mib, settings="", path=None):
            if child := os.fork():
                return os.waitpid(child, 0)[1] == 0
            ctypes.CDLL("libcuda.so.1").standin_set(b"capacity", ctypes.c_int64(mib * MIB))
            torch._C._accelerator_setAllocatorSettings(settings)
            torch.cuda.memory._record_memory_history(stacks="python")
            torch.cuda.mem_get_info()  # makes the context current
            try:
                kept = []
                for _ in range(4):  # a small block pins each large segment
                    block(200 * MIB)
                    kept += [block(20 * MIB), block(180 * MIB)]
                del kept[1::2]
                block(600 * MIB)
            except torch.OutOfMemoryError:
                if path:
                    torch.cuda.memory._dump_snapshot(path)
                os._exit(1)
            os._exit(0)

        path = os.environ["SNAPSHOT"]
        assert not gets_through(1000, path=path)
        command = [os.environ["CLI"], "report", "--json", path]
        answer = subprocess.run(command, capture_output=True).stdout
        piece = json.loads(answer)["advice"][0]
        assert piece["change"] == "allocator" and "expandable_segments:True" in piece["text"]
        assert gets_through(1400) and not gets_through(1398)
        less = 1400 - piece["bytes"] // MIB
        assert gets_through(less, "expandable_segments:True")
        assert not gets_through(less - 2, "expandable_segments:True")
        """,
        SNAPSHOT=tmp_path / "failed.pickle",
        CLI=standin.build_folder() / "bin/tallyheap",
        TALLYHEAP_STANDIN="holds_bytes:0",
        TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=0,  # otherwise it asks NVML
    )


def test_a_first_forward_pass_and_compiled_code(cuda_python, tmp_path):
    cuda_python(
        """
        import os, torch.fx.experimental._config as fx

        def widen(value):
            return value.repeat(32)

        os.chdir(os.environ["FOLDER"])
        fx.enrich_profiler_metadata = True
        torch.cuda.memory._record_memory_history(stacks="python")
        with torch.device("cuda"):
            layers = [torch.nn.TransformerEncoderLayer(256, 4) for _ in range(12)]
            model = torch.nn.Sequential(torch.nn.Embedding(100, 256), *layers)
            with raises(torch.OutOfMemoryError):
                model(torch.zeros(128, 32, dtype=torch.long))
        torch.cuda.memory._dump_snapshot("forward.pickle")

        del model, layers
        compiled = torch.compile(widen, backend="aot_eager")
        compiled(value := torch.empty(MIB, device="cuda"))
        torch.cuda.memory._record_memory_history(stacks="python", clear_history=True)
        kept = compiled(value)
        torch.cuda.memory._dump_snapshot("compiled.pickle", augment_with_fx_traces=True)
        """,
        FOLDER=tmp_path,
        TALLYHEAP_STANDIN=f"holds_bytes:0,capacity:{700 * MIB}",
    )
    failed = report(tmp_path / "forward.pickle")
    assert "The first forward pass filled the device with activations." in failed["summary"]
    assert failed["advice"][0]["change"] == "checkpointing"
    assert report(tmp_path / "compiled.pickle")["peak"]["sites"][0]["site"].endswith("in widen")


def test_an_evaluation_loop_that_keeps_its_losses(cuda_python, tmp_path):
    cuda_python(
        """
        import json, os, subprocess

        layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True, device="cuda")
        model = torch.nn.TransformerEncoder(layer, 4)

        def evaluate(keep):
            losses = []
            for _ in range(20):
                losses.append(keep(model(torch.zeros(8, 128, 256, device="cuda")).sum()))

        torch.cuda.memory._record_memory_history(stacks="python")
        evaluate(torch.Tensor.detach)
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
        try:
            evaluate(lambda loss: loss)
        except torch.OutOfMemoryError:
            torch.cuda.memory._dump_snapshot(os.environ["SNAPSHOT"])
        command = [os.environ["CLI"], "report", "--json", os.environ["SNAPSHOT"]]
        answer = json.loads(subprocess.run(command, capture_output=True).stdout)
        (piece,) = (each for each in answer["advice"] if each["change"] == "drop_outputs")
        assert f"for a peak of {peak / MIB:.2f} MiB" in piece["text"], (piece, peak)
        """,
        SNAPSHOT=tmp_path / "failed.pickle",
        CLI=standin.build_folder() / "bin/tallyheap",
        TALLYHEAP_STANDIN=f"holds_bytes:0,capacity:{700 * MIB}",
    )
