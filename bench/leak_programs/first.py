"""The programs that the detector was developed with."""

import random
from collections import deque
from typing import Any

import torch
import transformers
from torch import nn

from leak_programs import fit, mlp, program, tokens, transformer, update


@program(leaks=False)
def llama_training_on_changing_lengths(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(8):
        batch = tokens(device, 2, random.randint(8, 64))
        output = model(batch, labels=batch)
        update(optimizer, output.loss)
    return model, optimizer, output


@program(leaks=False, has_steps=False)
def one_forward_pass(device: str) -> object:
    model = transformer(device, "GPT2LMHeadModel", layers=12)
    return model, model(tokens(device, 2, 32))


@program(leaks=False, has_steps=False, has_stacks=False)
def one_forward_pass_without_stacks(device: str) -> object:
    model = transformer(device, "LlamaModel", layers=16)
    return model, model(tokens(device, 2, 32))


@program(leaks=False, has_steps=False, limit_mib=96)
def first_forward_pass_runs_out(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM", layers=22, attn_implementation="eager")
    batch = tokens(device, 4, 192)
    update(torch.optim.AdamW(model.parameters()), model(batch, labels=batch).loss)
    return model


@program(leaks=False, has_steps=False)
def one_generation(device: str) -> object:
    model = transformer(device, "GPT2LMHeadModel").eval()
    return model, model.generate(
        tokens(device, 1, 16), max_new_tokens=20, return_dict_in_generate=True, output_scores=True
    )


@program(leaks=False, has_steps=False)
def decoding_by_hand(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM").eval()
    text, scores, cache = tokens(device, 2, 8), [], transformers.DynamicCache()
    with torch.no_grad():
        output = model(text, cache=cache)
        for _ in range(20):
            scores.append(output.logits[:, -1])
            chosen = scores[-1].argmax(-1, keepdim=True)
            text = torch.cat([text, chosen], 1)
            output = model(chosen, cache=cache)
    return model, output, text, scores


@program(leaks=False)
def requests_that_get_longer(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM", layers=2).eval()
    for length in range(4, 12):
        answer = model.generate(tokens(device, 1, 4 * length), max_new_tokens=length)
    return model, answer


@program(leaks=False)
def micro_batches_of_one_step(device: str) -> object:
    model = mlp(device, 64, 256, 8)
    optimizer = torch.optim.Adam(model.parameters())
    outputs = [model(torch.randn(32, 64, device=device)) for _ in range(8)]
    for output in outputs:
        output.sum().backward()
    optimizer.step()
    return model, optimizer, outputs


@program(leaks=False, has_steps=False)
def layers_called_by_the_script(device: str) -> object:
    layers = [mlp(device, 64, 256, 64) for _ in range(12)]
    hidden = torch.randn(32, 64, device=device)
    for layer in layers:
        hidden = hidden + layer(hidden)
    return layers, hidden


@program(leaks=False, has_steps=False)
def loading_weights(device: str) -> object:
    weights = {}
    for name, saved in transformer("meta", "BertModel", layers=8).state_dict().items():
        loaded = torch.empty(saved.shape, device=device)
        weights[name] = loaded.half()
    return weights


@program(leaks=False)
def experts_get_their_state_late(device: str) -> object:
    experts = nn.ModuleList(mlp(device, 64, 128, 64) for _ in range(12))
    optimizer = torch.optim.Adam(experts.parameters())
    for expert in experts[:10]:
        update(optimizer, expert(torch.randn(16, 64, device=device)).sum())
    return experts, optimizer


@program(leaks=False, last_allocations=400)
def full_queue_in_a_cut_history(device: str) -> object:
    model = mlp(device, 64, 256, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    queue: deque[torch.Tensor] = deque(maxlen=60)
    for _ in range(150):
        features = model(torch.randn(32, 64, device=device))
        queue.append(features.detach())
        update(optimizer, features.square().mean())
    return model, queue


@program(leaks=False)
def validation_that_cleans_up(device: str) -> object:
    model = mlp(device, 64, 256, 8)
    for _ in range(2):
        optimizer = fit(model, device, 64, 6)
        with torch.no_grad():
            outputs = [model(torch.randn(64, 64, device=device)) for _ in range(10)]
        scores = torch.cat(outputs)
    return model, optimizer, outputs, scores


@program(leaks=True)
def losses_with_their_graphs(device: str) -> object:
    model = transformer(device, "BertForMaskedLM", layers=2)
    optimizer, history = torch.optim.AdamW(model.parameters()), []
    for _ in range(6):
        batch = tokens(device, 2, 16)
        update(optimizer, model(batch, labels=batch).loss)
        history.append(model(batch, labels=batch).loss)  # leaks
    return model, optimizer, history


@program(leaks=True, limit_mib=160)
def validation_without_no_grad(device: str) -> object:
    model = mlp(device, 256, 1024, 256)
    optimizer = fit(model, device, 256, 10)
    total = 0
    for _ in range(400):
        total += model(torch.randn(512, 256, device=device)).sum()  # leaks
    return model, optimizer, total


@program(leaks=True)
def validation_between_two_epochs(device: str) -> object:
    model, predictions = mlp(device, 64, 256, 32), []
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 25):
        update(optimizer, model(torch.randn(32, 64, device=device)).sum())
        for _ in range(8 if step % 10 == 0 else 0):
            with torch.no_grad():
                predictions.append(model(torch.randn(64, 64, device=device)))  # leaks
    return model, optimizer, predictions


@program(leaks=True)
def server_keeps_its_logits(device: str) -> object:
    model, log = transformer(device, "GPT2LMHeadModel").eval(), []
    prompt = tokens(device, 1, 24)
    with torch.no_grad():
        for _ in range(10):
            log.append(model(prompt).logits)  # leaks
    return model, log


@program(leaks=True)
def requests_keep_their_caches(device: str) -> object:
    model, sessions = transformer(device, "LlamaForCausalLM", layers=2).eval(), []
    for _ in range(6):
        prompt = tokens(device, 1, random.randint(4, 20))
        options = {"max_new_tokens": random.randint(4, 10), "return_dict_in_generate": True}
        sessions.append(model.generate(prompt, **options))  # leaks
    return model, sessions


@program(leaks=True)
def cache_shared_by_all_requests(device: str) -> object:
    def generate(cache: list[torch.Tensor]) -> None:
        for _ in range(12):
            state = torch.ones(1, 512, device=device)
            for layer, past in enumerate(cache):
                cache[layer] = torch.cat([past, state + layer])  # leaks

    cache = [torch.empty(0, 512, device=device)] * 3
    for _ in range(7):
        generate(cache)
    return cache


@program(leaks=True)
def hook_keeps_activations(device: str) -> object:
    model, seen = mlp(device, 64, 128, 128, 8), []

    def remember(module: nn.Module, inputs: Any, output: torch.Tensor) -> None:
        seen.append(output.detach().clone())  # leaks

    model[2].register_forward_hook(remember)
    return model, fit(model, device, 64, 8), seen


@program(leaks=True)
def features_concatenated_for_ever(device: str) -> object:
    model, bank = mlp(device, 64, 128, 32), torch.empty(0, 32, device=device)
    with torch.no_grad():
        for _ in range(12):
            features = model(torch.randn(16, 64, device=device))
            bank = torch.cat([bank, features])  # leaks
    return model, bank


@program(leaks=True)
def state_that_is_never_detached(device: str) -> object:
    cell = nn.Linear(64, 64).to(device)
    head = mlp(device, 64, 32, 1)
    optimizer, state = torch.optim.Adam(head.parameters()), torch.zeros(16, 64, device=device)
    for _ in range(10):
        state = torch.tanh(cell(state))  # leaks
        update(optimizer, head(state.detach()).sum())
    return cell, optimizer, state


@program(leaks=True)
def updates_by_hand_keep_gradients(device: str) -> object:
    model, history = mlp(device, 64, 128, 128, 8), []
    for _ in range(8):
        model(torch.randn(32, 64, device=device)).sum().backward()
        for weight in model.parameters():
            assert weight.grad is not None
            weight.data -= 0.01 * weight.grad
            history.append(weight.grad.clone())  # leaks
    return model, history


@program(leaks=True, has_stacks=False)
def outputs_kept_without_stacks(device: str) -> object:
    model, kept = mlp(device, 64, 256, 32), []
    with torch.no_grad():
        for _ in range(30):
            kept.append(model(torch.randn(32, 64, device=device)))
    return model, kept


@program(leaks=True, last_allocations=400)
def outputs_kept_in_a_cut_history(device: str) -> object:
    model, kept = mlp(device, 64, 256, 64), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(100):
        output = model(torch.randn(32, 64, device=device))  # leaks
        kept.append(output.detach())
        update(optimizer, output.square().mean())
    return model, kept


@program(leaks=True)
def sequential_over_ready_batches(device: str) -> object:
    model = mlp(device, 64, 256, 128, 16)
    optimizer, data = fit(model, device, 64, 5), torch.randn(12, 32, 64, device=device)
    return model, optimizer, [model(batch) for batch in data]  # leaks
