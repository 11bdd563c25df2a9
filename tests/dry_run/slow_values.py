"""Real software in a dry run. `make check-dry-run` runs these."""

from pathlib import Path

import pytest

JOB = Path(__file__).resolve().parent / "jobs/real_software.py"


@pytest.mark.parametrize(
    "check",
    [
        "generation_runs_to_its_limit",
        "trainer_trains",
        "lora_trains",
        "loaders_give_real_batches",
        "pretrained_weights_are_not_read",
        "compiled_results_are_not_stale",
    ],
)
def test_it_runs_unchanged(dry_run, check):
    finished = dry_run(JOB, check, flags=["--steps", "99"])
    assert finished.answer["verdict"] == "fits"
    assert "assertion" not in finished.caveats
    sites = " ".join(each["site"] for each in finished.answer["peak"]["sites"])
    assert "inductor" not in finished.caveats + sites, "generated code is no line of the program"


def test_a_detectors_heads_get_every_proposal_or_a_warning(dry_run):
    pytest.importorskip("torchvision")
    script = """\
        import torch, torchvision
        boxes = torch.tensor([[0.0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30]], device="cuda")
        assert torchvision.ops.nms(boxes, boxes[:, 3], 0.5).tolist() == [2, 0]
        detection = torchvision.models.detection
        model = detection.fasterrcnn_resnet50_fpn(weights_backbone=None).cuda()
        model.roi_heads.box_head.register_forward_pre_hook(lambda _, x: print("rows", len(x[0])))
        with torch.no_grad():
            model.eval()([torch.rand(3, 600, 800).cuda()])
        labels = torch.ones(3, dtype=torch.int64, device="cuda")
        model.train()([torch.rand(3, 600, 800).cuda()], [{"boxes": boxes, "labels": labels}])
        """
    finished = dry_run(script)
    assert "rows 1000" in finished.stderr and "none was kept" in finished.answer["summary"][1]


def test_a_loop_that_waits_for_an_invented_value_is_stopped(dry_run):
    script = """\
        import torch
        error = torch.randn(1024, 1024, device="cuda").norm()
        while error.item() > 0.001:
            pass
        """
    assert "job.py:3 has read an invented value" in dry_run(script, status=2).stderr
