"""Prints how far a recording's peak is from MemTracker's, for models too slow for the tests."""

import os
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from labelled.tracker import both_peaks

import tallyheap

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))


def gpt2():
    sizes = {"n_layer": 3, "n_embd": 128, "n_head": 4, "vocab_size": 2000, "n_positions": 128}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    model.register_forward_hook(lambda _, inputs, output: output.logits)
    return model, lambda rows: torch.randint(2000, (rows, 128)), lambda x: x.flatten()


def resnet18():
    import models

    def targets_of(images):
        return torch.zeros(len(images), dtype=torch.long)

    return models.resnet18(), lambda rows: torch.randn(rows, 3, 96, 96), targets_of


def compare(make, rows):
    ours, theirs = both_peaks(make, rows)
    peak = sum(theirs.values())
    total = sum(ours.values()) / peak - 1
    worst = max(abs(ours[kind] - theirs[kind]) for kind in ours) / peak
    print(f"{make.__name__}, batch {rows}: peak {total:.2%}, worst kind {worst:.2%}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tallyheap.torch.install("cpu")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for arguments in ((gpt2, 1), (gpt2, 8), (resnet18, 2), (resnet18, 48)):
            if os.fork() == 0:  # MemTracker never lets go of a model
                compare(*arguments)
                os._exit(0)
            os.wait()
