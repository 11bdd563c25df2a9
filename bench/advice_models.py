"""The models on which bench/advice.py tries the advice. Each gives its loss for a batch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

WIDTH, HEADS, LAYERS, WORDS = 384, 6, 6, 5000


class Stack(nn.Module):
    def __init__(self, layers: list[nn.Module], checkpoints: bool) -> None:
        super().__init__()
        self.layers, self.checkpoints = nn.ModuleList(layers), checkpoints

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.checkpoints else layer(x)
        return x


class Block(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v)
        else:
            scores = q @ k.mT / math.sqrt(q.shape[-1])
            mixed = functional.softmax(scores, dim=-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        x = x + self.mlp(self.norms[1](x))
        return x


class Residual(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x + self.body(x))


class Classifier(nn.Module):
    def __init__(self, *parts: nn.Module) -> None:
        super().__init__()
        self.stem, self.stack, self.head = parts

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = self.stack(x)
        logits = self.head(x).flatten(0, -2)
        return functional.cross_entropy(logits.float(), x.new_zeros(len(logits), dtype=torch.long))


class Pretrained(nn.Module):
    """An architecture of transformers, with random weights."""

    def __init__(self, family: str, fused: bool, checkpoints: bool, **sizes: Any) -> None:
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(
            family,
            hidden_size=WIDTH,
            num_attention_heads=HEADS,
            num_hidden_layers=LAYERS,
            vocab_size=WORDS,
            use_cache=False,
            **sizes,
        )
        maker: Any = transformers.AutoModelForCausalLM
        if family in ("bert", "distilbert", "roberta", "electra"):
            maker = transformers.AutoModelForMaskedLM
        self.model = maker.from_config(config, attn_implementation="sdpa" if fused else "eager")
        if checkpoints:
            self.model.gradient_checkpointing_enable()

    def forward(self, x: Tensor) -> Any:
        return self.model(x, labels=x).loss


def transformer(fused: bool, checkpoints: bool) -> nn.Module:
    stack = Stack([Block(fused) for _ in range(LAYERS)], checkpoints)
    return Classifier(nn.Embedding(WORDS, WIDTH), stack, nn.Linear(WIDTH, WORDS))


def convnet(_: bool, checkpoints: bool) -> nn.Module:
    def block() -> nn.Module:
        first, second = (nn.Conv2d(64, 64, 3, padding=1, bias=False) for _ in range(2))
        return Residual(
            nn.Sequential(first, nn.BatchNorm2d(64), nn.ReLU(), second, nn.BatchNorm2d(64))
        )

    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    stack = Stack([block() for _ in range(8)], checkpoints)
    return Classifier(nn.Conv2d(3, 64, 3, padding=1), stack, head)


def perceptron(_: bool, checkpoints: bool) -> nn.Module:
    layers: list[nn.Module] = [Residual(nn.Linear(2048, 2048)) for _ in range(LAYERS)]
    return Classifier(nn.Linear(100, 2048), Stack(layers, checkpoints), nn.Linear(2048, 10))


def family(name: str, **sizes: Any) -> Callable[[bool, bool], nn.Module]:
    return lambda fused, checkpoints: Pretrained(name, fused, checkpoints, **sizes)


# Each model, and the shape of a sample. One dimension means tokens, except for the perceptron.
MODELS: dict[str, tuple[Callable[[bool, bool], nn.Module], tuple[int, ...]]] = {
    "transformer": (transformer, (512,)),
    "convnet": (convnet, (3, 56, 56)),
    "perceptron": (perceptron, (100,)),
    "llama": (family("llama", intermediate_size=1024), (512,)),
    "gpt2": (family("gpt2", bos_token_id=0, eos_token_id=0), (512,)),
    "bert": (family("bert", intermediate_size=4 * WIDTH), (256,)),
    "opt": (family("opt", ffn_dim=4 * WIDTH, word_embed_proj_dim=WIDTH), (384,)),
    "qwen3": (family("qwen3", intermediate_size=2 * WIDTH, num_key_value_heads=2), (640,)),
    "gpt_neox": (family("gpt_neox", intermediate_size=4 * WIDTH), (1024,)),
    "distilbert": (family("distilbert", hidden_dim=4 * WIDTH), (128,)),
    "mistral": (family("mistral", intermediate_size=1344, num_key_value_heads=6), (768,)),
    "phi": (family("phi", intermediate_size=4 * WIDTH), (512,)),
    "gemma": (family("gemma", intermediate_size=8 * WIDTH, num_key_value_heads=1), (512,)),
    "gptj": (family("gptj", rotary_dim=32), (1024,)),
    "falcon": (family("falcon"), (640,)),
    "roberta": (family("roberta", intermediate_size=4 * WIDTH), (384,)),
    "electra": (family("electra", intermediate_size=4 * WIDTH), (512,)),
    "bloom": (family("bloom"), (512,)),
}
