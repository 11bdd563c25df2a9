"""Programs that were written after the detector was finished."""

import copy
import gc
import random
import tempfile
from collections import OrderedDict
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from leak_programs import VOCABULARY, fit, mlp, program, tokens, transformer, update


def small_convnet(device: str) -> nn.Module:
    stages = [
        nn.Sequential(nn.Conv2d(width, 2 * width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        for width in (3, 6, 12)
    ]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(24 * 4, 10)).to(device)


def pictures(count: int) -> DataLoader[Any]:
    data = TensorDataset(torch.randn(8 * count, 3, 16, 16), torch.randint(10, (8 * count,)))
    return DataLoader(data, batch_size=8, shuffle=True)


@program(leaks=False)
def trainer_with_evaluation(device: str) -> object:
    model = transformer(device, "GPT2LMHeadModel", layers=2)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(VOCABULARY, (24, 16))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=device == "cpu",
            max_steps=9,
            per_device_train_batch_size=2,
            per_device_eval_batch_size=3,
            gradient_accumulation_steps=2,
            eval_strategy="steps",
            eval_steps=4,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return trainer


@program(leaks=False)
def convnet_epochs_with_accuracy(device: str) -> object:
    model, loader = small_convnet(device), pictures(6)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(3):
        for images, labels in loader:
            update(optimizer, functional.cross_entropy(model(images.to(device)), labels.to(device)))
        correct = torch.zeros((), device=device)
        with torch.no_grad():
            for images, labels in loader:
                correct += (model(images.to(device)).argmax(1) == labels.to(device)).sum()
    return model, optimizer, correct


@program(leaks=False)
def gan_with_two_optimizers(device: str) -> object:
    maker, critic = mlp(device, 16, 128, 64), mlp(device, 64, 128, 1)
    for_maker, for_critic = (torch.optim.Adam(net.parameters()) for net in (maker, critic))
    for _ in range(8):
        fake = maker(torch.randn(32, 16, device=device))
        real = torch.randn(32, 64, device=device)
        update(for_critic, critic(fake.detach()).mean() - critic(real).mean())
        update(for_maker, -critic(fake).mean())
    return maker, critic, for_maker, for_critic, fake


@program(leaks=False)
def truncated_backpropagation(device: str) -> object:
    cell = nn.RNNCell(32, 64).to(device)
    optimizer, state = torch.optim.RMSprop(cell.parameters()), torch.zeros(8, 64, device=device)
    for length in (6, 9, 12, 15, 18, 21):
        outputs = []
        for frame in torch.randn(length, 8, 32, device=device):
            state = cell(frame, state)
            outputs.append(state)
        update(optimizer, torch.stack(outputs).square().mean())
        state = state.detach()
    return cell, optimizer, outputs


@program(leaks=False)
def checkpointed_layers_with_an_average(device: str) -> object:
    layers = nn.ModuleList(mlp(device, 64, 256, 64) for _ in range(6))
    average, optimizer = copy.deepcopy(layers), torch.optim.AdamW(layers.parameters())
    for _ in range(5):
        hidden = torch.randn(16, 64, device=device, requires_grad=True)
        for layer in layers:
            hidden = hidden + checkpoint(layer, hidden, use_reentrant=False)
        update(optimizer, hidden.mean())
        for old, new in zip(average.parameters(), layers.parameters(), strict=True):
            old.data = 0.99 * old.data + 0.01 * new.data
    return layers, average, optimizer


@program(leaks=False, has_steps=False)
def one_translation(device: str) -> object:
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_decoder_layers": 3}
    model = transformer(device, "T5ForConditionalGeneration", decoder_start_token_id=0, **sizes)
    options = {"return_dict_in_generate": True, "output_hidden_states": True}
    return model, model.eval().generate(tokens(device, 2, 20), max_new_tokens=16, **options)


@program(leaks=False, has_steps=False)
def prompt_read_in_chunks(device: str) -> object:
    model = transformer(device, "MistralModel", num_key_value_heads=2).eval()
    cache = transformers.DynamicCache()
    with torch.inference_mode():
        for chunk in torch.split(tokens(device, 1, 160), 16, dim=1):
            last = model(chunk, cache=cache).last_hidden_state
    return model, cache, last


@program(leaks=False, has_steps=False, last_allocations=150)
def the_end_of_one_encoder_pass(device: str) -> object:
    model = transformer(device, "RobertaModel", layers=24)
    return model, model(tokens(device, 2, 24), output_hidden_states=True)


@program(leaks=False, has_steps=False, limit_mib=128)
def deep_network_of_plain_tensors_runs_out(device: str) -> object:
    weights = [torch.randn(256, 256, device=device, requires_grad=True) for _ in range(48)]
    hidden = torch.randn(2048, 256, device=device)
    for weight in weights:
        normed = functional.layer_norm(hidden, (256,))
        hidden = hidden + torch.relu(normed @ weight)
    return weights, hidden


@program(leaks=False)
def server_with_a_small_lru_cache(device: str) -> object:
    model = transformer(device, "DistilBertModel", layers=2, hidden_dim=128).eval()
    recent: OrderedDict[int, torch.Tensor] = OrderedDict()
    for request in range(30):
        with torch.no_grad():
            recent[request] = model(tokens(device, 1, random.randint(8, 40))).last_hidden_state
        if len(recent) > 8:
            recent.popitem(last=False)
    return model, recent


@program(leaks=False)
def teacher_features_made_first(device: str) -> object:
    teacher, student = mlp(device, 64, 512, 32), mlp(device, 64, 64, 32)
    inputs = [torch.randn(32, 64, device=device) for _ in range(20)]
    with torch.no_grad():
        targets = [functional.normalize(teacher(batch)) for batch in inputs]
    optimizer = torch.optim.Adam(student.parameters())
    for batch, target in zip(inputs[:6], targets, strict=False):
        update(optimizer, functional.mse_loss(student(batch), target))
    return teacher, student, optimizer, inputs, targets


@program(leaks=False)
def benchmark_of_batch_sizes(device: str) -> object:
    model = transformer(device, "GPTNeoXForCausalLM", layers=2)
    for rows in (1, 2, 4, 8, 16, 32):
        batch = tokens(device, rows, 16)
        for _ in range(3):
            logits = model(batch).logits
            logits.sum().backward()
            model.zero_grad()
    return model, logits


@program(leaks=False)
def layers_thaw_one_by_one(device: str) -> object:
    model = transformer(device, "BertForSequenceClassification", layers=6)
    model.bert.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())
    for layer in reversed(model.bert.encoder.layer):
        layer.requires_grad_(True)
        for _ in range(2):
            optimizer.zero_grad()
            model(tokens(device, 2, 16)).logits.square().mean().backward()
            optimizer.step()
    return model, optimizer


@program(leaks=True)
def metric_keeps_every_prediction(device: str) -> object:
    model, seen = small_convnet(device), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for images, labels in pictures(12):
        scores = model(images.to(device))
        update(optimizer, functional.cross_entropy(scores, labels.to(device)))
        seen.append(scores.detach().softmax(1))  # leaks
    return model, seen


@program(leaks=True)
def running_loss_of_a_frozen_probe(device: str) -> object:
    model, probe = mlp(device, 64, 128, 64), mlp(device, 64, 256, 1)
    optimizer, running = torch.optim.Adam(model.parameters()), torch.zeros((), device=device)
    for _ in range(9):
        features = model(torch.randn(32, 64, device=device))
        update(optimizer, features.square().mean())
        running = 0.9 * running + 0.1 * probe(features.detach()).mean()  # leaks
    return model, probe, optimizer, running


@program(leaks=True)
def weights_saved_on_the_device(device: str) -> object:
    model, saved = transformer(device, "OPTForCausalLM", layers=2, ffn_dim=128), []
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 17):
        batch = tokens(device, 2, 12)
        update(optimizer, model(batch, labels=batch).loss)
        if step % 3 == 0:
            saved.append(copy.deepcopy(model.state_dict()))  # leaks
    return model, optimizer, saved


@program(leaks=True)
def embeddings_without_no_grad(device: str) -> object:
    model, index = transformer(device, "BertModel", layers=4).eval(), {}
    for document in range(8):
        output = model(tokens(device, 1, random.randint(10, 50)))  # leaks
        index[document] = output.pooler_output
    return model, index


@program(leaks=True)
def perplexity_after_fine_tuning(device: str) -> object:
    model = transformer(device, "Qwen2ForCausalLM", layers=2, num_key_value_heads=2)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for batch in torch.split(tokens(device, 8, 16), 2):
        update(optimizer, model(batch, labels=batch).loss)
    model.eval()
    for batch in torch.split(tokens(device, 14, 24), 2):
        losses.append(model(batch, labels=batch).loss)  # leaks
    return model, optimizer, losses, torch.stack(losses).mean().exp()


@program(leaks=True)
def chat_that_never_forgets(device: str) -> object:
    model, cache = transformer(device, "GPT2LMHeadModel").eval(), transformers.DynamicCache()
    text = tokens(device, 1, 4)
    for _ in range(8):
        text = torch.cat([text, tokens(device, 1, 5)], dim=1)
        text = model.generate(text, cache=cache, max_new_tokens=6)  # leaks
    return model, cache, text


@program(leaks=True)
def cycles_with_the_collector_off(device: str) -> object:
    gc.disable()
    model = mlp(device, 128, 256, 128)
    with torch.no_grad():
        for _ in range(15):
            request: dict[str, Any] = {"input": torch.randn(16, 128, device=device)}  # leaks
            request["reply"] = {"to": request, "output": model(request["input"])}  # leaks
    return model


@program(leaks=True)
def module_remembers_its_attention(device: str) -> object:
    class Attention(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Linear(32, 96)
            self.maps: list[torch.Tensor] = []

        def forward(self, hidden: torch.Tensor) -> torch.Tensor:
            query, key, value = self.project(hidden).chunk(3, -1)
            weights = torch.softmax(query @ key.mT, -1)  # leaks
            self.maps.append(weights.detach())
            return hidden + torch.matmul(weights, value)

    model = nn.Sequential(*(Attention() for _ in range(4))).to(device)
    with torch.no_grad():
        for _ in range(8):
            model(torch.randn(2, 24, 32, device=device))
    return model


@program(leaks=True)
def rollouts_keep_their_log_probabilities(device: str) -> object:
    policy, memory = mlp(device, 16, 128, 4), []
    for _ in range(5):
        for _ in range(random.randint(5, 12)):
            observation = torch.randn(1, 16, device=device)  # leaks
            memory.append(policy(observation).log_softmax(-1))  # leaks
    return policy, memory


@program(leaks=True)
def attack_never_detaches_its_input(device: str) -> object:
    model = mlp(device, 256, 128, 10)
    image = torch.randn(8, 256, device=device, requires_grad=True)
    for _ in range(12):
        loss = model(image).logsumexp(1).sum()  # leaks
        [slope] = torch.autograd.grad(loss, image, create_graph=True)
        image = image + 0.01 * slope  # leaks
    return model, image


@program(leaks=True)
def masks_cached_for_each_length(device: str) -> object:
    model, masks = mlp(device, 32, 64, 32), {}
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(30):
        length = random.randint(16, 200)
        if length not in masks:
            masks[length] = torch.ones(length, length, device=device).tril()  # leaks
        update(optimizer, (masks[length] @ model(torch.randn(length, 32, device=device))).mean())
    return model, optimizer, masks


@program(leaks=True)
def trials_keep_their_models(device: str) -> object:
    results = []
    for _ in range(6):
        model = mlp(device, 64, 128, 8)  # leaks
        fit(model, device, 64, 4)
        results.append(model)
    return results


@program(leaks=True, limit_mib=96, last_allocations=300)
def inference_runs_out_in_a_cut_history(device: str) -> object:
    model, answers = mlp(device, 64, 256, 1024), []
    with torch.no_grad():
        for _ in range(1000):
            answers.append(model(torch.randn(128, 64, device=device)))  # leaks
    return model, answers
