"""Attention written out by hand on 8 sequences of 4096 tokens, forward and backward.

Written for tallyheap, to repeat the job behind mem_snapshot.pickle in
github.com/silmont2000/assignment2-systems at 133f064.
"""

import torch


def attend(query, key, value):
    match = torch.einsum("bqd,bkd->bqk", query, key) / 4.0
    raised = (match - match.max(-1, keepdim=True).values).exp()
    return torch.einsum("bqk,bkd->bqd", raised / raised.sum(-1, keepdim=True), value)


inputs = [torch.randn(8, 4096, 16, device="cuda", requires_grad=True) for _ in range(3)]
mixed = attend(*inputs)
total = mixed.sum()
total.backward()
print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
