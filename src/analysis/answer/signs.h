/* All that the analyses know about the frames of PyTorch and of the libraries on it, from one
 * table. clues.h and calls.h add these signs up over whole stacks. */
#ifndef TH_ANALYSIS_SIGNS_H
#define TH_ANALYSIS_SIGNS_H

#include "analysis/model/names.h"

/* Clues to what a block is for. The first six say what the program was doing, and of those only the
 * innermost frame's count. */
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

/* What the frames of a stack say that it is part of. */
typedef enum th_activity {
    TH_IN_MODEL = 1,
    TH_IN_MODULE = 2, /* the model is made of torch.nn modules */
    TH_IN_EMBEDDING = 4,
    TH_IN_BACKWARD = 8,
    TH_IN_OPTIMIZER = 16,
    TH_IN_LOADING = 32,
    TH_IN_GENERATION = 64,
    TH_IN_SUBTASK = 128, /* a constructor, or a pipeline's schedule */
    /* A loop within one of these goes over layers, parameters or micro-batches. */
    TH_IN_ONE_PASS = TH_IN_MODEL | TH_IN_BACKWARD | TH_IN_OPTIMIZER | TH_IN_LOADING | TH_IN_SUBTASK
} th_activity;

/* What is true of a frame itself, and not of the frames that it calls. */
enum {
    TH_TRAIT_PYTHON = 1 << 0,
    TH_TRAIT_FORWARD = 1 << 1,
    TH_TRAIT_CONSTRUCTOR = 1 << 2,
    TH_TRAIT_STARTS_PROCESS = 1 << 3,
    TH_TRAIT_CLOSURE = 1 << 4,
    TH_TRAIT_CALLBACK = 1 << 5, /* Python that one of autograd's threads may enter */
    TH_TRAIT_ENGINE = 1 << 6,   /* autograd's native code */
    TH_TRAIT_OPERATOR = 1 << 7, /* ATen's native code */
    TH_TRAIT_TORCH_NN = 1 << 8,
    TH_TRAIT_TORCH_MODULE = 1 << 9,
    TH_TRAIT_CONTAINER = 1 << 10, /* such as a Sequential */
    TH_TRAIT_RECURRENT = 1 << 11,
    TH_TRAIT_DEFINES_MODULE = 1 << 12, /* its file can stand for the module's name */
    TH_TRAIT_COMPUTES = 1 << 13        /* it is a forward pass unless a caller shows otherwise */
};

typedef struct th_signs {
    uint32_t clues;     /* for the kinds of blocks, and the advice */
    uint8_t activities; /* for the program's loops; only a Python frame has any */
    uint16_t traits;
} th_signs;

/* The signs of each frame, by its number. Free the array. */
th_signs *th_read_signs(const th_trace_names *names);

#endif
