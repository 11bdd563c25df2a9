"""An ordinary transformers training script, which knows nothing of the allocator under it.

Usage: trainer_script.py cpu|cuda FOLDER

Trains a tiny Llama on random text of changing lengths, and writes FOLDER/result.json.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import enable_full_determinism

VOCABULARY = 2048
PADDING, IGNORED = 0, -100


def sentences(count):
    """Each counts upward from a random word, so there is something to learn."""
    starts, lengths = torch.randint(1, 64, (count,)), torch.randint(8, 160, (count,))
    return [torch.arange(start, start + n) for start, n in zip(starts, lengths, strict=True)]


def collate(rows):
    words = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)
    return {"input_ids": words, "labels": words.masked_fill(words == PADDING, IGNORED)}


def main(device, folder):
    enable_full_determinism(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        attention_dropout=0.1,
        attn_implementation="eager",
    )
    model = LlamaForCausalLM(config)
    arguments = TrainingArguments(
        folder,
        use_cpu=device == "cpu",
        max_steps=12,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=3e-3,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, data_collator=collate, train_dataset=sentences(96))
    trainer.train()
    result = {
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        "device": model.device.type,
        "weight_bytes": sum(each.nbytes for each in model.parameters()),
    }
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
