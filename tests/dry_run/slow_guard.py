"""The guard under real software. A logger or format that is not installed is skipped."""

import importlib.util
import os
from pathlib import Path

import pytest
from test_guard import guarded, server, state_of  # noqa: F401

# ruff: noqa: F811


def needs(package):
    """Returns the variables with which the program finds it too."""
    spec = importlib.util.find_spec(package)
    if spec is None:
        pytest.skip(f"{package} is not installed")
    return {"PYTHONPATH": Path(spec.origin).parents[1]}


TRAINING = """
    import importlib.util, os, torch, transformers
    import torch.distributed.checkpoint as checkpoint

    config = transformers.GPT2Config(n_layer=1, n_embd=128, n_head=2, vocab_size=20000)
    model = transformers.GPT2LMHeadModel(config)
    row = {"input_ids": torch.arange(8), "labels": torch.arange(8)}
    loggers = [name for name in ("wandb", "tensorboard") if importlib.util.find_spec(name)]
    arguments = transformers.TrainingArguments(
        "out", max_steps=3, save_steps=1, save_total_limit=1, report_to=loggers, logging_steps=1,
        push_to_hub=True, dataloader_num_workers=1, use_cpu=os.environ["ON"] == "cpu",
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=[row] * 32)
    trainer.train()
    trainer.push_to_hub()
    model.push_to_hub("org/other")
    assert [name for name in os.listdir("out") if "checkpoint" in name] == ["checkpoint-3"]
    transformers.GPT2LMHeadModel.from_pretrained("out/checkpoint-3")

    state = {"w": torch.zeros(1 << 24), "ones": torch.ones(3)}
    torch.save(state, "last.pt")
    checkpoint.save(state, checkpoint_id="sharded")
    for path in "last.pt", "sharded/__0_0.distcp":
        assert os.path.getsize(path) > 1 << 26 and os.stat(path).st_blocks < 1 << 11, path
    assert torch.load("last.pt", mmap=True)["ones"].sum() == 3
    checkpoint.load(state := {"ones": torch.empty(3)}, checkpoint_id="sharded")
    assert state["ones"].sum() == 3
    torch.empty(1, device="cuda")
    print("went to its end")
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_trainer_rotates_and_pushes_in_vain(dry_run, server, device):
    for name in "out/checkpoint-1/model.safetensors", "out/checkpoint-2/optimizer.pt", "last.pt":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("real")
    before = state_of(Path.cwd())
    servers = {"HF_ENDPOINT": server.url, "WANDB_BASE_URL": server.url}
    path = os.environ.get("PYTHONPATH", "")
    options = {"flags": ["--steps", 100], "status": int(device == "cpu")}
    finished = dry_run(TRAINING, ON=device, PYTHONPATH=path, **options, **servers)
    assert ("trained before it used the GPU" in finished.stdout) == (device == "cpu")
    assert "went to its end" in finished.stderr
    assert state_of(Path.cwd()) == before
    assert {method for method, _ in server.requests} <= {"GET", "HEAD"}


FORMATS = {
    "h5py": """
        import h5py
        for name in "one", "two":
            with h5py.File("data.h5", "a") as file:
                file[name] = [1, 2]
        assert list(h5py.File("data.h5")) == ["one", "two"]
    """,
    "pyarrow": """
        import pyarrow, pyarrow.parquet as parquet
        parquet.write_to_dataset(pyarrow.table({"a": [1, 2], "b": [3, 4]}), "set", ["a"])
        assert parquet.read_table("set").num_rows == 2
    """,
}


@pytest.mark.parametrize("package", FORMATS)
def test_a_format_reads_what_it_wrote(guarded, package):
    guarded.python(FORMATS[package], **needs(package))


SENDERS = {
    "wandb": """
        import wandb
        wandb.init(project="p", mode="online").log({"loss": 0})
        wandb.finish()
    """,
    "mlflow": """
        import mlflow, os
        mlflow.set_tracking_uri(os.environ["URL"])
        mlflow.set_experiment("e")
        with mlflow.start_run():
            mlflow.log_metric("loss", 0)
            mlflow.log_text("text", "note.txt")
        mlflow.MlflowClient(os.environ["URL"]).create_registered_model("model")
    """,
    "comet_ml": """
        import comet_ml
        comet_ml.Experiment(api_key="key").log_metric("loss", 0)
        comet_ml.start(api_key="key").log_metric("loss", 0)
    """,
    "clearml": """
        import clearml
        clearml.Task.init("p", "t").get_logger().report_scalar("loss", "train", 0, 0)
    """,
    "swanlab": """
        import swanlab
        swanlab.init(project="p", mode="online")
        swanlab.log({"loss": 0})
    """,
    "dvclive": """
        import dvclive
        with dvclive.Live(save_dvc_exp=False) as live:
            live.log_metric("loss", 0)
            live.next_step()
    """,
    "boto3": """
        import boto3, io, os
        s3 = boto3.Session("id", "key").client("s3", "us-east-1", endpoint_url=os.environ["URL"])
        s3.upload_fileobj(io.BytesIO(bytes(20 << 20)), "bucket", "weights")
        s3.delete_object(Bucket="bucket", Key="older")
    """,
    "requests": """
        import os, requests
        assert requests.put(os.environ["URL"], b"0").status_code == 403
    """,
}


@pytest.mark.parametrize("package", SENDERS)
def test_nothing_is_sent(guarded, server, package):
    addresses = "URL WANDB_BASE_URL COMET_URL_OVERRIDE CLEARML_API_HOST CLEARML_FILES_HOST"
    addresses += " SWANLAB_API_HOST DVC_STUDIO_URL"
    variables = dict.fromkeys(addresses.split(), server.url) | needs(package)
    guarded.python(SENDERS[package], AWS_EC2_METADATA_DISABLED="true", **variables)
    assert server.requests == []
