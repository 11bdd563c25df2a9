"""Runs the same jobs on the GPU and under `tallyheap dry-run`, and compares their peaks.

Each check is a line that starts with `passed`, `failed` or `skipped`, as scripts/check-gpu wants.
"""

import argparse
import contextlib
import functools
import gc
import importlib.util
import json
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from report import Table, add_build_argument, cell

MIB, MARK, TOLERANCE = 1 << 20, "peaks: ", 0.01
# By compute capability. The real card's capacity replaces theirs, and its own name is tried first.
LIKE = {(7, 5): "t4", (8, 0): "a100-80", (8, 6): "a10", (8, 9): "l40s", (9, 0): "h100"}
LIKE |= {(10, 0): "b200", (12, 0): "5090"}
NAMED = ("l4", "4090", "h200")
USES_CUDNN = ("cudnn", "convolution")


def attention(kernel: str) -> None:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    shape, dtype = (4, 16, 1024, 64), torch.float16
    query, key, value = (
        torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for _ in range(3)
    )
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        torch.autograd.backward(mixed.sum())


def train(model: Any, loss: Callable[[], Any]) -> None:
    import torch

    optimizer = torch.optim.AdamW(model.cuda().parameters())
    for _ in range(2):
        with torch.autocast("cuda", torch.float16):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()


def convolutions(is_channels_last: bool) -> None:
    import torch
    from torch import nn

    layers: list[nn.Module] = []
    for narrow, wide in (3, 64), (64, 128), (128, 256):
        layers += [nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.ReLU()]
        layers += [nn.Conv2d(wide, wide, 3, 1, 1), nn.ReLU()]
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    model = nn.Sequential(*layers).to(memory_format=layout)
    images = torch.randn(32, 3, 224, 224, device="cuda").to(memory_format=layout)
    train(model, lambda: model(images).float().mean())


def language_model(family: str, generates: bool) -> None:
    import torch
    import transformers

    sizes = {"hidden_size": 512, "num_hidden_layers": 4, "num_attention_heads": 8}
    if family != "gpt2":
        sizes |= {"intermediate_size": 1408, "num_key_value_heads": 4}
    config = transformers.AutoConfig.for_model(family, **sizes)
    model: Any = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    tokens = torch.randint(100, 30000, (4, 512), device="cuda")
    if generates:
        model.cuda().eval().generate(tokens, min_new_tokens=8, max_new_tokens=8, do_sample=False)
    else:
        train(model, lambda: model(tokens, labels=tokens).loss)


def jobs(is_short: bool) -> dict[str, Callable[[], None]]:
    kernels = ("MATH", "EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION")
    found: dict[str, Callable[[], None]] = {
        f"attention, {each.partition('_')[0].lower()}": functools.partial(attention, each)
        for each in (kernels[:1] if is_short else kernels)
    }
    if is_short:
        return found
    found["convolutions"] = functools.partial(convolutions, False)
    found["convolutions, channels last"] = functools.partial(convolutions, True)
    for family in ("gpt2", "llama", "mixtral") if importlib.util.find_spec("transformers") else ():
        found[f"{family}, training"] = functools.partial(language_model, family, False)
        found[f"{family}, generate"] = functools.partial(language_model, family, True)
    return found


def work(is_short: bool) -> None:
    import torch

    card = torch.cuda.get_device_properties(0)
    peaks: dict[str, Any] = {}
    for name, job in jobs(is_short).items():
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        peaks[name] = None
        with contextlib.suppress(RuntimeError):  # an older card lacks some kernels
            job()
            figures = torch.cuda.memory_stats()
            peaks[name] = [figures[f"{kind}_bytes.all.peak"] for kind in ("requested", "reserved")]
    free, total = torch.cuda.mem_get_info()
    facts = {"name": card.name, "capability": [card.major, card.minor], "capacity": total}
    outside = total - free - torch.cuda.memory_reserved()
    print(f"\n{MARK}{json.dumps(facts | {'outside': outside, 'peaks': peaks})}")


def measure(*command: object) -> Any:
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    found = re.search(f"^{MARK}(.*)", finished.stdout, re.MULTILINE)
    if found is None:
        print(f"{finished.stderr}\nfailed   the program ended with status {finished.returncode}")
        sys.exit(1)
    return json.loads(found[1])


def judge(name: str, real: Any, dry: Any) -> str:
    if real is None and dry is None:
        return f"skipped  {name}: this card has no such kernel"
    if real is None or dry is None:
        return f"failed   {name}: only the {'dry' if dry else 'real'} run could do it"
    # cuDNN's workspaces count as zero, so there the dry peak is only a lower bound.
    lowest = 0 if any(word in name for word in USES_CUDNN) else 1 - TOLERANCE
    is_close = lowest <= dry[0] / real[0] <= 1 + TOLERANCE
    return f"{'passed' if is_close else 'failed'}   {name}: dry over real is {dry[0] / real[0]:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--standin", action="store_true", help="only the first job")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.standin)
        return
    worker = [sys.executable, __file__, "--worker", *(["--standin"] if options.standin else [])]
    real = measure(*worker)
    named = (each for each in NAMED if each in real["name"].lower().split())
    card = next(named, LIKE.get(tuple(real["capability"])))
    if card is None:
        print(f"skipped  no card of a dry run has the compute capability of {real['name']}")
        return
    flags = [f"--gpu={card}", f"--capacity={real['capacity']}", "--steps=1000"]
    dry = measure(options.build / "bin/tallyheap", "dry-run", *flags, "--", *worker)
    pairs = {name: (each, dry["peaks"][name]) for name, each in real["peaks"].items()}
    rows = [
        [name, *(cell(each[kind] / MIB, 1) for kind in (0, 1) for each in pair)]
        for name, pair in pairs.items()
        if all(pair)
    ]
    print(f"\n{real['name']}, against --gpu {card}. Its capacity is {real['capacity']:,} bytes,")
    print(f"and {real['outside'] / MIB:.0f} MiB were in use outside the allocator.\n")
    header = ["Peak, MiB", "Requested: real", "Dry", "Reserved: real", "Dry"]
    print(Table("", header, rows).markdown(padded=True), end="\n\n")
    lines = [judge(name, *pair) for name, pair in pairs.items()]
    print("\n".join(lines))
    sys.exit(any(line.startswith("failed") for line in lines))


if __name__ == "__main__":
    main()
