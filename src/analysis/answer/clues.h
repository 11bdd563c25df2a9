/* What the frames of PyTorch, and of the libraries on it, give away about an allocation. */
#ifndef TH_ANALYSIS_CLUES_H
#define TH_ANALYSIS_CLUES_H

#include "analysis/model/trace.h"

/* The first six say what the program was doing, and the innermost frame that shows one decides. */
enum {
    TH_CLUE_FORWARD = 1 << 0,
    TH_CLUE_BACKWARD = 1 << 1, /* together with FORWARD: a forward pass that is done again */
    TH_CLUE_OPTIMIZER = 1 << 2,
    TH_CLUE_BUILDS_MODEL = 1 << 3,
    TH_CLUE_CLEARS_GRADIENTS = 1 << 4,
    TH_CLUE_WORKSPACE = 1 << 5,      /* of a library, or for communication */
    TH_CLUE_MATH_ATTENTION = 1 << 6, /* what PyTorch falls back on without a fused kernel */
    TH_CLUE_FOREACH_ADAM = 1 << 7,
    TH_CLUE_LEAN_OPTIMIZER = 1 << 8, /* sharded, quantized or factored */
    TH_CLUE_CHECKPOINT = 1 << 9,
    TH_CLUE_SOFTMAX = 1 << 10,
    TH_CLUE_ATTENTION = 1 << 11,
    TH_CLUE_DROPOUT = 1 << 12,
    TH_CLUE_LOSS = 1 << 13,
    TH_CLUE_LOW_PRECISION = 1 << 14,
    TH_CLUE_APPLIES_WEIGHT = 1 << 15,
    TH_CLUE_CAST = 1 << 16,
    TH_CLUE_TRANSFORMERS = 1 << 17,
    TH_CLUE_BERT_OR_GPT2 = 1 << 18,
    TH_CLUE_TORCH = 1 << 19
};

typedef struct th_clue {
    uint32_t flags;
    uint32_t module_file; /* a text: where the innermost forward or constructor is written */
} th_clue;

typedef struct th_clues {
    th_clue *of_stack;
    uint32_t anywhere; /* the flags of all frames */
} th_clues;

/* Free `of_stack`. */
th_clues th_find_clues(const th_trace_names *names);

#endif
