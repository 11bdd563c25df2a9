"""Checks of the values that a dry run computes and invents. Each must pass within one."""

import copy
import gc
import sys
import threading

import pytest
import torch
from torch.nn import functional

LARGE = 1 << 23


def invented(*shape):
    return torch.randn(shape, device="cuda") + torch.randn(LARGE, device="cuda")[0]


def in_place(x):
    y = x.clone()
    y[1:3].add_(5).mul_(2)
    y.t()[0] = -1
    y[:, ::2] += x[:, 1::2]
    y[y > 12] = 0
    return y.index_put_((x[0] % 4,), x[1], accumulate=True)


def into_out(x):
    total, filled = x.new_empty(0), x.new_empty(3, 6)
    torch.add(x, 2, out=total)
    for row in range(3):
        torch.cumsum(x[row], 0, out=filled[row])
    powers = (
        torch.pow(x, x % 3, out=x.clone()),
        torch.pow(2, x, out=x.clone()),
        1**x,
        0.5 ** x[0, 0],
    )
    return *powers, total, filled, x.clone().resize_(5, 6)[:4]


def over_lists(x):
    counters = [x.clone(), x.new_ones(LARGE), x.new_zeros(())]
    torch._foreach_add_(counters, 3)
    return counters[0], counters[2], torch._foreach_mul(counters, 2)[0]


def in_inference_mode(x):
    with torch.inference_mode():
        return (x + 1).nonzero(), x.sum().item()


def in_backward(x):
    seen = []
    weight = torch.ones(3, device=x.device, requires_grad=True)
    weight.register_hook(lambda gradient: seen.extend([(x > 3).sum().item(), gradient.tolist()]))
    (weight * 2).sum().backward()
    return seen


def in_thread(x):
    seen = []
    thread = threading.Thread(target=lambda: seen.append(x[x > 4].tolist()))
    thread.start()
    thread.join()
    return seen


PROGRAMS = [
    in_place,
    into_out,
    over_lists,
    in_inference_mode,
    in_backward,
    in_thread,
    lambda x: (x.nonzero(), torch.where(x > 4), (x < 0).nonzero(), x.masked_select(x % 2 == 0)),
    lambda x: (x[x > 5], x[x[:, 0] > 2], x.t()[1:, ::2].contiguous(), x.flip(0).expand(2, 4, 6)),
    lambda x: x.unique(return_inverse=True, return_counts=True),
    lambda x: ((x > 3).unique(), (x >= 0).unique(), x.unique_consecutive(return_counts=True)),
    lambda x: ((x[:, :1] % 2).unique(dim=0), x[:0].unique()),
    lambda x: (x[0].repeat_interleave(x[1]), x.flatten().bincount(), functional.one_hot(x)),
    lambda x: (x.sort(stable=True), x.topk(2).values, x.argmax(1), x.max(0), x.cumsum(1)),
    lambda x: (x.float().mean().item(), (x / 2).floor().long(), (x.half() * 0.5).sum(), x // 2),
    lambda x: (2**x, 2.0 ** x.float(), 7 - x, 7 % (x + 1), x & 3, x.where(x > 2, 5), x.clamp(2, 4)),
    lambda x: (torch.equal(x, x), torch.equal(x, x + 1), bool(x.any()), torch.isin(x, x[0])),
    lambda x: (torch.tril_indices(3, 3, device=x.device), x.tril(), x.roll(1), x.cummax(1)),
    lambda x: (torch.arange(3 << 20).to(x.device).view(-1, 1024)[x[0], 5], x.to("cpu", torch.int8)),
    lambda x: (torch.cat([x, x.new_zeros(1, 6)]), torch.searchsorted(x[0].sort().values, x)),
]


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype, value.tolist()
    return [plain(each) for each in value] if isinstance(value, tuple | list) else value


def small_results_are_those_of_the_cpu():
    x = torch.randint(0, 9, (4, 6), generator=torch.Generator().manual_seed(1))
    for program in PROGRAMS:
        expected, found = plain(program(x)), plain(program(x.cuda()))
        assert found == expected, (program.__code__.co_firstlineno, found, expected)


def random_integers_follow_the_gpus_seed():
    def draw():
        return torch.randint(5, 50, (99,), device="cuda").tolist()

    torch.manual_seed(3)
    host_state, first, second = torch.get_rng_state(), draw(), draw()
    assert first != second and len(set(first)) > 9 and 5 <= min(first) <= max(first) < 50
    assert sorted(torch.randperm(99, device="cuda").tolist()) == list(range(99))
    assert torch.equal(torch.get_rng_state(), host_state)
    torch.manual_seed(3)
    assert draw() == first


def invented_values_let_a_program_go_on():
    for scores in invented(64, 8), invented(2048, 4096):
        assert scores.isfinite().all() and not scores.isnan().any() and not (scores < 0).any()
        assert scores.isinf().sum() == 0 and torch.allclose(scores, scores.clone())
        assert scores.mean().item() == scores[:2, 0].tolist()[1] == 1
        assert len(scores[scores < 0.5]) == (scores < 0.5).sum() == scores.numel()
        assert len(scores.unique()) == scores.numel()
    torch.nn.init.trunc_normal_(invented(512, 512), std=0.02, a=-0.04, b=0.04)


def experts_get_every_token():
    chosen = invented(1000, 8).softmax(-1).topk(2).indices
    assert (chosen[:, 0] != chosen[:, 1]).all()
    assert [len(torch.where(chosen == expert)[0]) for expert in range(8)] == [250] * 8
    assert chosen.flatten().bincount().tolist() == chosen.int().histc(8, 0, 7).tolist() == [250] * 8
    logits = invented(300, 32000)
    for tokens in logits.argmax(-1), logits.softmax(-1).multinomial(1):
        assert 1000 < tokens.min() <= tokens.max() < 31000


def every_optimizer_steps_under_a_scaler():
    model = torch.nn.Linear(512, 512, device="cuda")
    for options in {"foreach": True}, {"fused": True}, {"capturable": True}, {"foreach": False}:
        optimizer, scaler = torch.optim.AdamW(model.parameters(), **options), torch.GradScaler()
        for _ in range(2):
            with torch.autocast("cuda"):
                loss = model(torch.randn(4, 512, device="cuda")).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        assert [state["step"].item() for state in optimizer.state.values()] == [2, 2], options
        assert scaler.get_scale() == 65536


def events_of_training():
    """Run with and without values. No branch in it depends on one."""
    gc.disable()  # so that a cycle which holds a tensor shows
    torch.cuda.memory._record_memory_history(context=None)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 1024, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(999, 128), layer, copy.deepcopy(layer)).cuda()
    for options in {"foreach": True}, {"fused": True}:
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        for length in 8, 700:
            tokens = torch.randint(0, 128, (2, length), device="cuda")
            # The cache is freed in the order of host addresses, which differ between runs.
            with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
                hidden = torch.utils.checkpoint.checkpoint(model, tokens, use_reentrant=False)
                hidden = hidden * 2 + hidden.sin() / 3 + (hidden > 0) * 0.5 + model(tokens)
                loss = functional.cross_entropy(hidden.transpose(1, 2), tokens)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            hidden.topk(3).indices.sort().values.cpu(), loss.item()
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    start = trace[0]["addr"]
    return [(each["action"], each["size"], each["addr"] - start) for each in trace]


def values_change_no_allocation():
    from tallyheap._dry_run import kernels

    def send_events(pipe, has_values):
        for library in [] if has_values else kernels._libraries:
            library._destroy()
        assert ((torch.ones(3, device="cuda") * 2).sum().item() == 6) == has_values
        torch.cuda.empty_cache()
        pipe.send(events_of_training())

    forking, events = torch.multiprocessing.get_context("fork"), []
    for has_values in True, False:
        ours, theirs = forking.Pipe()
        child = forking.Process(target=send_events, args=(theirs, has_values))
        child.start()
        theirs.close()
        events.append(ours.recv())
        child.join()
    assert len(events[0]) > 1000, len(events[0])
    for index, (first, second) in enumerate(zip(*events, strict=True)):
        assert first == second, [each[index - 3 : index + 9] for each in events]


def errors_keep_their_types():
    x = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="must match the size"):
        x + x[:2]
    with pytest.raises(IndexError):
        x.sum(3)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
