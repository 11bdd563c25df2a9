"""Trains a small model with a framework that sets the ranks up itself, and prints what it chose."""

import sys

import torch
import transformers
from torch.utils.data import DataLoader

CONFIG = transformers.LlamaConfig(
    vocab_size=1024,
    hidden_size=512,
    intermediate_size=1024,
    num_hidden_layers=2,
    num_attention_heads=8,
)
ROWS = [{"input_ids": torch.arange(64), "labels": torch.arange(64)}] * 256


def report(model, steps):
    weights = [getattr(each, "_local_tensor", each) for each in model.parameters()]
    share = "sharded" if 2 * sum(each.numel() for each in weights) < WEIGHTS else "whole"
    print(f"{steps} steps of {torch.distributed.get_world_size()} ranks, {share} weights")


def trainer(**options):
    arguments = transformers.TrainingArguments(
        "out", num_train_epochs=1, bf16=True, eval_strategy="epoch", logging_steps=1, **options
    )
    model = transformers.LlamaForCausalLM(CONFIG)
    job = transformers.Trainer(model, arguments, train_dataset=ROWS, eval_dataset=ROWS)
    steps = job.train().global_step
    report(job.model, steps)


def trainer_with_fsdp():
    trainer(fsdp="full_shard auto_wrap")


def accelerator(compiles=False):
    import accelerate

    device = accelerate.Accelerator(mixed_precision="bf16")
    model = transformers.LlamaForCausalLM(CONFIG)
    model, optimizer, loader = device.prepare(
        model, torch.optim.AdamW(model.parameters()), DataLoader(ROWS, 8, shuffle=True)
    )
    forward = torch.compile(model, backend="aot_eager") if compiles else model
    for batch in loader:
        loss = forward(**batch).loss
        device.backward(loss)
        device.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        assert device.gather(loss.detach()).shape == (device.num_processes,)
    device.wait_for_everyone()
    report(model, len(loader))
    device.end_training()


def compiled_accelerator():
    accelerator(compiles=True)


def lightning(strategy="ddp"):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = transformers.LlamaForCausalLM(CONFIG)

        def training_step(self, batch):
            loss = self.model(**batch).loss
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    job = lightning.Trainer(
        devices=8, strategy=strategy, max_epochs=1, enable_checkpointing=strategy == "ddp"
    )
    module = Module()
    job.fit(module, DataLoader(ROWS, 8))
    report(module, job.global_step)


def lightning_with_fsdp():
    lightning("fsdp")


with torch.device("meta"):
    WEIGHTS = transformers.LlamaForCausalLM(CONFIG).num_parameters()
globals()[sys.argv[1]]()
