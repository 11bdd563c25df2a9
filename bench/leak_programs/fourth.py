"""Programs that were written after reading the detector, to find where it goes wrong."""

import collections
import random
from typing import Any

import torch
import transformers
from torch import nn

from leak_programs import VOCABULARY, fit, mlp, program, tokens, transformer, update


@program(leaks=False, has_steps=False)
def decoding_into_a_static_cache(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM", layers=2).eval()
    cache = transformers.StaticCache(config=model.config, max_cache_len=64)
    chosen, scores = tokens(device, 2, 8), []
    with torch.no_grad():
        for _ in range(20):
            scores.append(model(chosen, cache=cache).logits[:, -1])
            chosen = scores[-1].argmax(-1, keepdim=True)
    return model, cache, scores


@program(leaks=False, has_steps=False)
def decoding_with_a_list_of_entries(device: str) -> object:
    embed, head = nn.Embedding(VOCABULARY, 128).to(device), mlp(device, 128, VOCABULARY)
    layers = [nn.Linear(128, 128).to(device) for _ in range(4)]
    cache: list[list[torch.Tensor]] = [[] for _ in layers]
    word = tokens(device, 4, 1)
    with torch.no_grad():
        for _ in range(24):
            hidden = embed(word)
            for layer, entries in zip(layers, cache, strict=True):
                entries.append(layer(hidden))
                keys = torch.cat(entries, dim=1)
                hidden = (hidden @ keys.mT).softmax(-1) @ keys
            word = head(hidden).argmax(-1)
    return embed, layers, head, cache


@program(leaks=False)
def denoising_that_keeps_its_latest_estimates(device: str) -> object:
    model, latest = mlp(device, 256, 512, 256), collections.deque[torch.Tensor](maxlen=4)
    image = torch.randn(8, 256, device=device)
    with torch.no_grad():
        for _ in range(10):
            latest.append(model(image))
            image = image - 0.1 * sum(latest)
    return model, image, latest


@program(leaks=False)
def quasi_newton_history(device: str) -> object:
    """An optimizer whose state is a bounded history, and has yet to fill."""

    class Remembering(torch.optim.SGD):
        def step(self, closure: Any = None) -> Any:
            for weight in self.param_groups[0]["params"]:
                past = self.state[weight].setdefault("past", collections.deque(maxlen=100))
                past.append(weight.grad.clone())

    model = mlp(device, 64, 128, 8)
    optimizer = Remembering(model.parameters())
    for _ in range(10):
        update(optimizer, model(torch.randn(16, 64, device=device)).sum())
    return model, optimizer


@program(leaks=False)
def losses_averaged_every_few_steps(device: str) -> object:
    model, losses = mlp(device, 64, 128, 8), []
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(1, 30):
        loss = model(torch.randn(16, 64, device=device)).sum()
        update(optimizer, loss)
        losses.append(loss.detach())
        if step % 10 == 0:
            torch.stack(losses).mean()
            losses.clear()
    return model, optimizer, losses


@program(leaks=False)
def rollouts_that_are_cleared_after_each_update(device: str) -> object:
    policy = mlp(device, 128, 128, 4)
    memory: list[tuple[torch.Tensor, torch.Tensor]] = []
    optimizer = torch.optim.Adam(policy.parameters())
    for _ in range(5):
        memory.clear()
        for _ in range(random.randint(12, 30)):
            state = torch.randn(2, 128, device=device)
            with torch.no_grad():
                memory.append((state, policy(state)))
        for _ in range(8):
            update(optimizer, policy(torch.cat([state for state, _ in memory])).sum())
    return policy, optimizer, memory


@program(leaks=False, has_steps=False)
def layers_quantized_one_by_one(device: str) -> object:
    model = transformer(device, "LlamaModel", layers=10).eval()
    hidden, packed = torch.randn(4, 16, 64, device=device), []
    with torch.no_grad():
        for layer in model.layers:
            hidden = layer.mlp(layer.post_attention_layernorm(hidden))
            for linear in (layer.mlp.up_proj, layer.mlp.down_proj):
                scale = linear.weight.abs().amax(1, keepdim=True)
                packed.append((linear.weight / scale * 127).to(torch.int8))
    return model, packed


@program(leaks=False)
def ten_steps_then_a_sample(device: str) -> object:
    model = transformer(device, "GPT2LMHeadModel", layers=2)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        batch = tokens(device, 4, 32)
        update(optimizer, model(batch, labels=batch).loss)
    return model, optimizer, model.eval().generate(tokens(device, 1, 8), max_new_tokens=16)


@program(leaks=False, has_stacks=False)
def ten_steps_by_hand_without_stacks(device: str) -> object:
    model = mlp(device, 64, 256, 256, 8)
    for _ in range(10):
        model(torch.randn(32, 64, device=device)).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                assert weight.grad is not None
                weight.sub_(0.01 * weight.grad)
        model.zero_grad()
    return model


@program(leaks=False, has_stacks=False, has_steps=False)
def generation_without_stacks(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM", layers=4).eval()
    options = {"return_dict_in_generate": True, "output_scores": True}
    return model, model.generate(tokens(device, 2, 16), max_new_tokens=24, **options)


@program(leaks=False)
def validation_under_way(device: str) -> object:
    """The trace ends in the first validation, whose losses would be averaged."""
    model = mlp(device, 64, 256, 8)
    optimizer = fit(model, device, 64, 10)
    with torch.no_grad():
        losses = [model(torch.randn(32, 64, device=device)).mean() for _ in range(12)]
    return model, optimizer, losses


@program(leaks=False, has_steps=False, limit_mib=64)
def long_recurrence_dies_in_its_first_step(device: str) -> object:
    cell, state = nn.RNNCell(64, 256).to(device), torch.zeros(256, 256, device=device)
    optimizer, loss = torch.optim.Adam(cell.parameters()), torch.zeros((), device=device)
    for frame in torch.randn(300, 1, 64, device=device):
        state = cell(frame.expand(256, 64), state)
        loss = loss + state.square().mean()
    update(optimizer, loss)
    return cell


@program(leaks=True, limit_mib=96)
def validation_dies_after_five_batches(device: str) -> object:
    model = mlp(device, 256, 1024, 256)
    optimizer = fit(model, device, 256, 4)
    batch = torch.randn(1400, 256, device=device)
    return optimizer, [model(batch).sum() for _ in range(50)]  # leaks


@program(leaks=True)
def evaluation_gathers_labels_and_keeps_logits(device: str) -> object:
    model, log = transformer(device, "BertForMaskedLM", layers=2).eval(), []
    labels = torch.empty(0, dtype=torch.long, device=device)
    with torch.no_grad():
        for _ in range(12):
            log.append(model(tokens(device, 4, 16)).logits)  # leaks
            labels = torch.cat([labels, log[-1][:, 0].argmax(-1)])
    return model, log, labels


@program(leaks=True)
def documents_sorted_by_length_are_kept(device: str) -> object:
    model, states = transformer(device, "BertModel", layers=2).eval(), []
    with torch.no_grad():
        for length in sorted(random.sample(range(8, 200), 12)):
            states.append(model(tokens(device, 2, length)).last_hidden_state)  # leaks
    return model, states


@program(leaks=True)
def leak_in_a_function_named_sample(device: str) -> object:
    model, gallery = mlp(device, 256, 512, 256), []

    def generate_images() -> None:
        with torch.no_grad():
            for _ in range(10):
                image = torch.randn(8, 256, device=device)
                for _ in range(6):
                    image = image - 0.1 * model(image)  # leaks
                gallery.append(image)

    generate_images()
    return model, gallery


@program(leaks=True)
def accumulation_that_keeps_each_loss(device: str) -> object:
    model, total = transformer(device, "GPT2LMHeadModel", layers=2), 0
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 17):
        batch = tokens(device, 2, 16)
        loss = model(batch, labels=batch).loss  # leaks
        loss.backward(retain_graph=True)
        total += loss
        if step % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()
    return model, optimizer, total


@program(leaks=True, has_stacks=False)
def training_leaks_without_stacks(device: str) -> object:
    model, kept = transformer(device, "LlamaForCausalLM", layers=2), []
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(12):
        batch = tokens(device, 2, random.randint(8, 64))
        output = model(batch, labels=batch)
        update(optimizer, output.loss)
        kept.append(output.logits.detach())
    return model, optimizer, kept
