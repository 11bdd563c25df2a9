"""Cross entropy over a large vocabulary, forward and backward.

Written for tallyheap, to repeat the job behind vanilla_ce_snapshot.pickle in
github.com/fdrose/efficient-dl-systems at 086ab0f.
"""

import torch

ROWS, WORDS = 1024, 128_000
scores = torch.randn(ROWS, WORDS, device="cuda", dtype=torch.bfloat16, requires_grad=True)
answers = torch.randint(WORDS, (ROWS,), device="cuda")
error = torch.nn.functional.cross_entropy(scores, answers)
error.backward()
print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
