"""Ordinary uses of transformers, peft, torch.compile and loaders. Each must pass in a dry run."""

import sys

import torch
import transformers
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

VOCABULARY, NEW_TOKENS = 4096, 12
SIZES = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"hidden_size": 512, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WIDE = {"intermediate_size": 1024, "num_key_value_heads": 2}
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(**SIZES),
    "llama": lambda: transformers.LlamaConfig(**SIZES, **WIDE),
    "mixtral": lambda: transformers.MixtralConfig(**SIZES, **WIDE, num_local_experts=4),
}


def build(name, **options):
    return AutoModelForCausalLM.from_config(CONFIGS[name](), **options)


def shapes_of_generation(model, device, **options):
    """The shape that enters each layer in each pass, and the result's."""
    shapes = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
        for layer in model.modules()
        if isinstance(layer, torch.nn.Linear | transformers.Conv1D)
    ]
    prompt = torch.tensor([[0, 0, 5, 6, 7], [3, 4, 5, 6, 7]], device=device)
    tokens = model.generate(
        prompt, attention_mask=prompt != 0, max_new_tokens=NEW_TOKENS, **options
    )
    assert torch.equal(tokens[:, :5], prompt), tokens
    assert 0 <= tokens.min() <= tokens.max() < VOCABULARY, tokens
    for hook in hooks:
        hook.remove()
    return shapes, tokens.shape


def generation_runs_to_its_limit(*names):
    ways = {}, {"do_sample": True, "top_k": 20, "top_p": 0.9}, {"num_beams": 3}
    for name in names or CONFIGS:
        model = build(name).eval()
        real = [
            shapes_of_generation(model, "cpu", min_new_tokens=NEW_TOKENS, **way) for way in ways
        ]
        model.cuda()
        for way, expected in zip(ways, real, strict=True):
            found = shapes_of_generation(model, "cuda", **way)
            assert found[1] == (2, 5 + NEW_TOKENS) and found == expected, (name, way, found[1])


def train(model, **options):
    rows = [torch.randint(3, VOCABULARY, (96,)) for _ in range(24)]
    masks = [(torch.arange(96) < 96 - index).long() for index in range(24)]
    data = [
        {"input_ids": row, "labels": row, "attention_mask": mask}
        for row, mask in zip(rows, masks, strict=True)
    ]
    arguments = TrainingArguments(
        "output",
        max_steps=3,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=1,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8])
    assert trainer.train().global_step == 3 and model.device.type == "cuda"
    trained = [each for each in model.parameters() if each.requires_grad]
    assert [trainer.optimizer.state[each]["step"].item() for each in trained] == [3] * len(trained)
    assert trainer.evaluate()["eval_loss"] > 0


def trainer_trains():
    train(build("gpt2"), fp16=True, dataloader_num_workers=2)
    train(build("llama"), bf16=True, gradient_checkpointing=True)
    train(build("mixtral", dtype=torch.bfloat16))
    train(build("mixtral", experts_implementation="eager"), gradient_checkpointing=True)


def lora_trains():
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"])
    model = peft.get_peft_model(build("llama", dtype=torch.bfloat16), config)
    train(model, gradient_checkpointing=True)


def loaders_give_real_batches():
    data = torch.utils.data.TensorDataset(torch.arange(64), torch.randn(64, 1 << 16))
    loader = torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=2, pin_memory=True)
    seen = []
    for numbers, images in loader:
        assert images.is_pinned() and images.cuda(non_blocking=True).shape == (8, 1 << 16)
        seen += numbers.cuda(non_blocking=True).tolist()
    assert sorted(seen) == list(range(64))


def pretrained_weights_are_not_read():
    from host_tensors import MIB, resident

    for name in "llama", "mixtral":
        config = CONFIGS[name]()
        config.intermediate_size, config.vocab_size = 32768, 65536
        with torch.device("cuda"):
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(name)
        for options in {}, {"dtype": torch.float32}, {"dtype": torch.half, "device_map": "cuda"}:
            before = resident()
            model = AutoModelForCausalLM.from_pretrained(name, **options)
            grown = resident() - before
            model.cuda()
            assert max(grown, resident() - before) < 64 * MIB, (name, options, grown)


def compiled_results_are_not_stale():
    @torch.compile
    def forward(x, weight):
        hidden = (x @ weight).sin()
        return hidden.square().mean(), hidden > 0.5

    x, weight = torch.randn(8, 8, device="cuda"), torch.randn(8, 8, device="cuda").requires_grad_()
    for _ in range(2):
        # These leave known zeros in the blocks that the results will get.
        [torch.zeros(64, device="cuda") for _ in range(8)]
        loss, mask = forward(x, weight)
        loss.backward()
        assert loss.item() == 1 and len(x[mask]) == 64
    graphed = torch.compile(lambda x: x.cos().sum(), mode="reduce-overhead")
    assert [graphed(x).item() for _ in range(4)] == [1] * 4


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
