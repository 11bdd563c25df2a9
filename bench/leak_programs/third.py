"""Programs that were written without sight of the detector or of the other programs."""

import collections
import functools
import random
import tempfile
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from leak_programs import VOCABULARY, mlp, program, tokens, transformer, update


def sentences(count: int) -> list[dict[str, torch.Tensor]]:
    rows = (torch.randint(2, VOCABULARY, (24,)) for _ in range(count))
    return [{"input_ids": row, "labels": row} for row in rows]


def train_with(trainer_class: Any, device: str, metrics: Any = None, **options: Any) -> object:
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=device == "cpu",
            per_device_train_batch_size=4,
            per_device_eval_batch_size=4,
            logging_nan_inf_filter=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            dataloader_pin_memory=False,
            **options,
        )
        trainer = trainer_class(
            transformer(device, "LlamaForCausalLM", layers=2),
            arguments,
            train_dataset=sentences(64),
            eval_dataset=sentences(32),
            compute_metrics=metrics,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return trainer


@program(leaks=False)
def trainer_that_evaluates(device: str) -> object:
    return train_with(
        transformers.Trainer,
        device,
        lambda result: {"rows": len(result.predictions)},
        max_steps=12,
        eval_strategy="steps",
        eval_steps=4,
        gradient_accumulation_steps=2,
    )


@program(leaks=False)
def ten_plain_steps(device: str) -> object:
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = TensorDataset(torch.randn(150, 3, 16, 16), torch.randn(150, 10))
    for images, wanted in DataLoader(data, batch_size=16, shuffle=True):
        optimizer.zero_grad()
        loss: Any = functional.mse_loss(model(images.to(device)), wanted.to(device))
        loss.backward()
        optimizer.step()
    return model, optimizer, loss, data


@program(leaks=False)
def averaged_weights_and_a_schedule(device: str) -> object:
    model = mlp(device, 64, 256, 256, 8)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=14)
    average: dict[str, torch.Tensor] = {}
    for step in range(14):
        for _ in range(3):
            loss = model(torch.randn(16, 64, device=device)).square().mean() / 3
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step >= 9:
            for name, weight in model.state_dict().items():
                average[name] = 0.99 * average.get(name, weight) + 0.01 * weight
    return model, optimizer, average


@program(leaks=False)
def agent_with_a_replay_buffer(device: str) -> object:
    policy = mlp(device, 256, 128, 4)
    optimizer = torch.optim.Adam(policy.parameters())
    buffer: collections.deque[torch.Tensor] = collections.deque(maxlen=60)
    for turn in range(120):
        state = torch.randn(256, device=device)
        with torch.no_grad():
            policy(state).argmax()
        buffer.append(state)
        if turn >= 16 and turn % 4 == 0:
            update(optimizer, policy(torch.stack(random.sample(buffer, 16))).square().mean())
    return policy, optimizer, buffer


@program(leaks=False)
def generation_for_ever_longer_prompts(device: str) -> object:
    model = transformer(device, "Qwen2ForCausalLM", layers=2, num_key_value_heads=2).eval()
    for length in (5, 9, 12, 20, 26, 33, 41, 56):
        text = model.generate(tokens(device, 2, length), max_new_tokens=5, do_sample=False)
    return model, text


@program(leaks=False, has_steps=False)
def sampling_that_keeps_its_scores(device: str) -> object:
    """One request, with a window, so that only the list of scores grows."""
    model = transformer(device, "GPT2LMHeadModel", layers=2).eval()
    text, scores = tokens(device, 2, 12), []
    with torch.inference_mode():
        for _ in range(20):
            logits = model(text[:, -12:], use_cache=False).logits[:, -1].float().softmax(-1)
            scores.append(logits)
            text = torch.cat([text, logits.argmax(-1, keepdim=True)], dim=1)
    return model, text, scores


@program(leaks=False)
def masks_cached_by_bucket(device: str) -> object:
    @functools.cache
    def mask(length: int) -> torch.Tensor:
        return torch.ones(length, length, device=device).tril()

    model = mlp(device, 32, 128, 32)
    optimizer = torch.optim.RMSprop(model.parameters())
    for length in (64, 32, 96, 64, 128, 32, 48, 96, 64, 80, 128, 48, 32, 80, 96, 64):
        loss = (mask(length) @ model(torch.randn(length, 32, device=device))).mean()
        update(optimizer, loss)
    return model, optimizer, mask


@program(leaks=False, last_allocations=700)
def cut_history_of_checkpointed_training(device: str) -> object:
    model = transformer(device, "BertModel", layers=1).train()
    model.activation_checkpointing_enable()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(16):
        loss = model(tokens(device, 4, random.randint(8, 40))).pooler_output.sum()
        update(optimizer, loss)
    return model, optimizer


@program(leaks=False, limit_mib=64)
def one_long_batch_kills_the_job(device: str) -> object:
    model = mlp(device, 64, *[512] * 8, 8)
    optimizer = torch.optim.Adam(model.parameters())
    for rows in (100, 180, 150, 260, 300, 420, 510, 4000):
        update(optimizer, model(torch.randn(rows, 64, device=device)).sum())
    return model, optimizer


@program(leaks=False, has_stacks=False)
def adversaries_without_stacks(device: str) -> object:
    maker, judge = mlp(device, 16, 128, 64), mlp(device, 64, 128, 1)
    makers, judges = (torch.optim.Adam(each.parameters()) for each in (maker, judge))
    for step in range(18):
        fake = maker(torch.randn(32, 16, device=device))
        update(judges, judge(fake.detach()).mean())
        if step % 3 == 2:
            update(makers, -judge(fake).mean())
    return maker, judge, makers, judges


@program(leaks=False, has_stacks=False, has_steps=False, limit_mib=96)
def deep_model_dies_without_stacks(device: str) -> object:
    model = transformer(device, "GPTNeoXForCausalLM", layers=24)
    text = tokens(device, 16, 128)
    return model(text, labels=text).loss


@program(leaks=False)
def cross_validation(device: str) -> object:
    for _ in range(5):
        model = mlp(device, 32, 128, 4)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(4):
            update(optimizer, model(torch.randn(16, 32, device=device)).sum())
        with torch.no_grad():
            guesses = [model(torch.randn(64, 32, device=device)) for _ in range(6)]
            score = torch.cat(guesses).mean()
    return model, optimizer, guesses, score


@program(leaks=True)
def trainer_that_keeps_its_logits(device: str) -> object:
    kept = []

    class Curious(transformers.Trainer):
        def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
            output = model(**inputs)  # leaks
            kept.append(output.logits.detach())
            return output.loss

    return train_with(Curious, device, max_steps=8, gradient_accumulation_steps=2), kept


@program(leaks=True)
def average_that_is_not_detached(device: str) -> object:
    model = mlp(device, 64, 128, 64)
    optimizer = torch.optim.Adam(model.parameters())
    centre = torch.zeros(64, device=device)
    for _ in range(10):
        update(optimizer, model(torch.randn(32, 64, device=device)).square().mean())
        features = model(torch.randn(32, 64, device=device))  # leaks
        centre = 0.9 * centre + 0.1 * features.mean(0)
    return model, optimizer, centre


@program(leaks=True)
def replay_buffer_holds_graphs(device: str) -> object:
    policy = mlp(device, 256, 128, 4)
    optimizer = torch.optim.Adam(policy.parameters())
    buffer = []
    for episode in range(10):
        for _ in range(random.randint(3, 12)):
            state = torch.randn(256, device=device)  # leaks
            buffer.append((state, policy(state).softmax(0)))  # leaks
        if episode:
            batch = torch.stack([state for state, _ in random.sample(buffer, 6)])
            update(optimizer, policy(batch).square().mean())
    return policy, optimizer, buffer


@program(leaks=True)
def hook_collects_during_generation(device: str) -> object:
    model = transformer(device, "LlamaForCausalLM", layers=2).eval()
    seen = []
    model.model.norm.register_forward_hook(lambda _, __, output: seen.append(output))
    for _ in range(7):
        prompt = tokens(device, 1, random.randint(6, 30))
        model.generate(prompt, max_new_tokens=random.randint(3, 7), do_sample=False)  # leaks
    return model, seen


@program(leaks=True)
def sessions_that_are_never_closed(device: str) -> object:
    embed, cell = nn.Embedding(VOCABULARY, 64).to(device), nn.Linear(64 + 256, 256).to(device)
    sessions = {}
    with torch.no_grad():
        for session in range(9):
            state = torch.zeros(4, 256, device=device)
            for word in tokens(device, random.randint(4, 10), 4):
                state = cell(torch.cat([embed(word), state], dim=1)).tanh()  # leaks
            sessions[session] = state
    return embed, cell, sessions


@program(leaks=True)
def cache_keyed_by_a_tensor(device: str) -> object:
    @functools.cache
    def positions(length: torch.Tensor) -> torch.Tensor:
        return torch.randn(int(length), 64, device=device)  # leaks

    model = mlp(device, 64, 128, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(12):
        update(optimizer, model(positions(torch.tensor(random.choice([32, 48, 64])))).sum())
    return model, optimizer, positions


@program(leaks=True, last_allocations=500)
def cut_history_with_kept_gradients(device: str) -> object:
    model = mlp(device, 64, 128, 128, 8)
    optimizer = torch.optim.Adam(model.parameters())
    history = []
    for _ in range(40):
        for _ in range(2):
            model(torch.randn(16, 64, device=device)).sum().backward()
        history.append([each.grad.clone() for each in model.parameters()])  # type: ignore[union-attr]  # leaks
        optimizer.step()
        optimizer.zero_grad()
    return model, optimizer, history


@program(leaks=True, limit_mib=80)
def embedding_a_corpus_until_it_dies(device: str) -> object:
    model = transformer(device, "BertModel", layers=2).eval()
    vectors = []
    for _ in range(400):
        vectors.append(model(tokens(device, 16, random.randint(48, 64))).pooler_output)  # leaks
    return model, vectors


@program(leaks=True, has_stacks=False)
def inference_leaks_without_stacks(device: str) -> object:
    model = mlp(device, 64, 256, 256, 32).eval()
    outputs = []
    with torch.no_grad():
        for _ in range(20):
            outputs.append(model(torch.randn(64, 64, device=device)))
    return model, outputs


@program(leaks=True)
def best_states_pile_up(device: str) -> object:
    model = mlp(device, 64, 256, 8)
    optimizer = torch.optim.Adam(model.parameters())
    states = []
    for _ in range(6):
        for _ in range(7):
            update(optimizer, model(torch.randn(16, 64, device=device)).sum())
        states.append({name: each.clone() for name, each in model.state_dict().items()})  # leaks
    return model, optimizer, states


@program(leaks=True)
def attack_without_an_optimizer(device: str) -> object:
    model = mlp(device, 128, 256, 10)
    image = torch.randn(8, 128, device=device, requires_grad=True)
    for _ in range(12):
        loss = model(image).square().sum()  # leaks
        (slope,) = torch.autograd.grad(loss, image, create_graph=True)  # leaks
        image = image + 0.01 * slope.tanh()  # leaks
    return model, image


@program(leaks=True)
def errors_that_hold_their_frames(device: str) -> object:
    model = mlp(device, 64, 256, 8)
    optimizer = torch.optim.Adam(model.parameters())
    errors = []

    def step(is_bad: bool) -> None:
        loss = model(torch.randn(64, 64, device=device)).sum()  # leaks
        if is_bad:
            raise ValueError("a bad batch")
        update(optimizer, loss)

    for _ in range(40):
        try:
            step(random.random() < 0.3)
        except ValueError as error:
            errors.append(error)
    return model, optimizer, errors
