"""A decoder with hand-written attention. Arguments: small|medium, context, infer|train, [bf16].

Written for tallyheap, to repeat the jobs behind cs336_systems/memory_snapshot.pickle in
github.com/Charan6924/assignment2-systems at 4e7e497 (small), and
results/medium_1024_training_memory_snapshot.pickle in github.com/Wedsonlin/assignment2-systems at
8630bcf (medium).
"""

import sys

import torch

size, context, task, half = sys.argv[1], int(sys.argv[2]), sys.argv[3], "bf16" in sys.argv
width, depth = {"small": (768, 12), "medium": (1024, 24)}[size]
WORDS, BATCH, HEAD, weights = 10_000, 4, 64, []


def new(*shape):
    weights.append(torch.zeros(*shape, device="cuda", requires_grad=True))
    return weights[-1]


def project(x, w):
    return torch.einsum("bti,oi->bto", x, w)


def scaled(x, gain):
    return gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


def turned(x):
    (even, odd), (c, s) = x.unflatten(-1, (-1, 2)).unbind(-1), angles
    return torch.cat((c * even - s * odd, s * even + c * odd), -1)


def shares(x):
    lowered = x - x.max(-1, keepdim=True).values
    raised = lowered.exp()
    return raised / raised.sum(-1, keepdim=True)


def attend(x, wq, wk, wv, wo):
    q, k, v = (project(x, w).unflatten(-1, (-1, HEAD)).transpose(1, 2) for w in (wq, wk, wv))
    q, k, place = turned(q), turned(k), torch.arange(context, device="cuda")
    allowed = place[:, None] >= place
    match = torch.where(allowed, torch.einsum("bhqd,bhkd->bhqk", q, k) / 8, -torch.inf)
    mixed = torch.einsum("bhqk,bhkd->bhqd", shares(match), v)
    return project(mixed.transpose(1, 2).flatten(2), wo)


def widen(x, gate, down, up):
    return project((lambda g: g * g.sigmoid())(project(x, gate)) * project(x, up), down)


def model(tokens):
    x = _looked_up = table[tokens]  # stays alive to the end, as in the real runs
    for attention, feed, gains in layers:
        y = x + attend(scaled(x, gains[0]), *attention)
        x = y + widen(scaled(y, gains[1]), *feed)
        del y
    return project(scaled(x, last_gain), head)


def error(scores, answers):
    scores = scores - scores.max(-1, keepdim=True).values
    return (
        (-(scores - scores.exp().sum(-1, keepdim=True).log())).gather(-1, answers[..., None]).mean()
    )


table, last_gain, head = new(WORDS, width), new(width), new(WORDS, width)
angles = torch.zeros(2, context, HEAD // 2, device="cuda")
layers = [
    (
        [new(width, width) for _ in range(4)],
        [new(4 * width, width), new(width, 4 * width), new(4 * width, width)],
        [new(width), new(width)],
    )
    for _ in range(depth)
]
copies = 12 if task == "train" else 6 if size == "medium" else 1  # batches the real run held
tokens = torch.zeros(copies, BATCH, context, dtype=torch.long, device="cuda")
moments = [torch.zeros_like(w) for w in weights * 2 if task == "train"]  # Adam's; not at the peak
for _ in range(2):
    with torch.set_grad_enabled(task == "train"), torch.autocast("cuda", torch.bfloat16, half):
        scores = model(tokens[0])
        loss = error(scores, tokens[1]) if task == "train" else None
    if loss is not None:
        loss.backward()
    for w in weights:
        w.grad = None
    del scores, loss
print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
