#include "analysis/answer/signs.h"

#include "analysis/answer/frame_names.h"

#include <fnmatch.h>

/* A row applies where the frame's path contains `file` and its function matches the pattern. Paths
 * are given by their last folders alone, since people shorten them before they share a snapshot. */
static const struct {
    const char *file, *function;
    th_signs signs;
} ROWS[] = {
    /* Any of PyTorch */
    {"torch/", "*", {.clues = TH_CLUE_TORCH}},
    {"torch_npu/", "*", {.clues = TH_CLUE_TORCH}},
    {"", "torch::*", {.clues = TH_CLUE_TORCH}},
    {"", "aten::*", {.clues = TH_CLUE_TORCH}},
    {"", "at::*", {.traits = TH_TRAIT_OPERATOR}},
    {"torch/nn/", "*", {.traits = TH_TRAIT_TORCH_NN | TH_TRAIT_CALLBACK}},

    /* Forward passes */
    {"", "forward", {.activities = TH_IN_MODEL, .traits = TH_TRAIT_FORWARD}},
    {".py", "forward", {.clues = TH_CLUE_FORWARD, .traits = TH_TRAIT_DEFINES_MODULE}},
    {"nn/modules/module.py", "_call_impl", {.clues = TH_CLUE_FORWARD}},
    {"torch/nn/modules/", "*_call_impl", {.activities = TH_IN_MODEL | TH_IN_MODULE}},
    {"torch/nn/modules/", "forward", {.activities = TH_IN_MODEL | TH_IN_MODULE}},
    {"torch/nn/modules/", "*", {.traits = TH_TRAIT_TORCH_MODULE}},
    {"torch/nn/modules/container.py", "*", {.traits = TH_TRAIT_CONTAINER}},
    {"torch/nn/modules/rnn.py", "forward", {.traits = TH_TRAIT_RECURRENT}},
    {"torch/nn/functional.py", "embedding", {.activities = TH_IN_EMBEDDING}},
    {"nn/functional.py", "*", {.traits = TH_TRAIT_COMPUTES}},

    /* Backward passes */
    {".py", "backward", {.clues = TH_CLUE_BACKWARD}},
    {"torch/_tensor.py", "backward", {.activities = TH_IN_BACKWARD}},
    {"torch/autograd/__init__.py", "backward", {.activities = TH_IN_BACKWARD}},
    {"autograd/graph.py", "_engine_run_backward", {.clues = TH_CLUE_BACKWARD}},
    {"autograd/__init__.py", "grad", {.clues = TH_CLUE_BACKWARD, .activities = TH_IN_BACKWARD}},
    {"utils/checkpoint.py", "unpack_hook", {.clues = TH_CLUE_BACKWARD}},
    {"utils/checkpoint.py", "recompute_fn", {.clues = TH_CLUE_BACKWARD}},
    {"", "torch::autograd::Engine::*", {.clues = TH_CLUE_BACKWARD}},
    {"", "torch::autograd::generated::*Backward*", {.clues = TH_CLUE_BACKWARD}},
    {"", "autograd::engine::evaluate_function*", {.clues = TH_CLUE_BACKWARD}},
    {"", "torch::autograd::[Eg]*", {.traits = TH_TRAIT_ENGINE}},

    /* Autograd's threads enter Python in hooks and recomputations, which come once a layer */
    {"", "*backward*", {.traits = TH_TRAIT_CALLBACK}},
    {"", "*hook*", {.traits = TH_TRAIT_CALLBACK}},
    {"torch/autograd/", "*", {.traits = TH_TRAIT_CALLBACK}},
    {"torch/utils/", "*", {.traits = TH_TRAIT_CALLBACK}},

    /* Optimizers */
    {"optim/optimizer.py", "wrapper", {.clues = TH_CLUE_OPTIMIZER, .activities = TH_IN_OPTIMIZER}},
    {"torch/optim/", "step", {.clues = TH_CLUE_OPTIMIZER}},
    {"optim/optimizer.py", "*load_state_dict", {.clues = TH_CLUE_OPTIMIZER}},
    {"torch/optim/", "__init__", {.clues = TH_CLUE_OPTIMIZER}},
    {"optim/adam", "_multi_tensor_adam*", {.clues = TH_CLUE_FOREACH_ADAM}},
    {"", "zero_grad", {.clues = TH_CLUE_CLEARS_GRADIENTS}},
    {"", "*closure*", {.traits = TH_TRAIT_CLOSURE}},

    /* The building and loading of models */
    {"nn/modules/module.py",
     "_apply",
     {.clues = TH_CLUE_BUILDS_MODEL, .activities = TH_IN_LOADING}},
    {"nn/modules/module.py", "load_state_dict", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"nn/modules/",
     "__init__",
     {.clues = TH_CLUE_BUILDS_MODEL,
      .activities = TH_IN_LOADING,
      .traits = TH_TRAIT_DEFINES_MODULE}},
    {"transformers/models/",
     "__init__",
     {.clues = TH_CLUE_BUILDS_MODEL, .traits = TH_TRAIT_DEFINES_MODULE}},
    {"transformers/pytorch_utils.py",
     "__init__",
     {.clues = TH_CLUE_BUILDS_MODEL, .traits = TH_TRAIT_DEFINES_MODULE}},
    {"nn/parameter.py", "__deepcopy__", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"nn/parameter.py", "materialize", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"modeling_utils.py", "from_pretrained", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"transformers/core_model_loading.py", "*", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"fsdp/", "_init_sharded_param", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"fsdp/", "_init_param_handle_from_*", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"fsdp/", "*all_gather*", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"fsdp/", "*unshard", {.clues = TH_CLUE_BUILDS_MODEL}},
    {"torch/serialization.py", "*load", {.activities = TH_IN_LOADING}},
    {"copy.py", "deepcopy", {.activities = TH_IN_LOADING}},
    {"", "from_pretrained", {.activities = TH_IN_LOADING}},
    {"", "*load_*state_dict*", {.activities = TH_IN_LOADING}},
    {"", "*load_model*", {.activities = TH_IN_LOADING}},
    {"", "*load_weights*", {.activities = TH_IN_LOADING}},
    {"", "*load_checkpoint*", {.activities = TH_IN_LOADING}},

    /* Other code whose loops are not steps */
    {"", "__init__", {.activities = TH_IN_SUBTASK, .traits = TH_TRAIT_CONSTRUCTOR}},
    {"multiprocessing/", "__init__", {.traits = TH_TRAIT_STARTS_PROCESS}},
    {"torch/distributed/pipelin", "*", {.activities = TH_IN_SUBTASK}},

    /* The generation of text */
    {"", "*generate", {.activities = TH_IN_GENERATION}},
    {"", "generate*", {.activities = TH_IN_GENERATION}},
    {"", "*decode", {.activities = TH_IN_GENERATION}},
    {"", "decode*", {.activities = TH_IN_GENERATION}},
    {"", "sample*", {.activities = TH_IN_GENERATION}},
    {"", "*sample", {.activities = TH_IN_GENERATION}},
    {"", "*beam_search", {.activities = TH_IN_GENERATION}},

    /* Workspaces */
    {"", "at::cuda::*Workspace*", {.clues = TH_CLUE_WORKSPACE}},
    {"", "at::cuda::getCurrentCUDABlas*", {.clues = TH_CLUE_WORKSPACE}},
    {"parallel/distributed.py", "_ddp_init_helper", {.clues = TH_CLUE_WORKSPACE}},
    {"parallel/distributed.py", "_pre_forward", {.clues = TH_CLUE_WORKSPACE}},

    /* What the advice asks about */
    {"/fsdp/", "*", {.clues = TH_CLUE_LEAN_OPTIMIZER}},
    {"zero_redundancy_optimizer.py", "*", {.clues = TH_CLUE_LEAN_OPTIMIZER}},
    {"deepspeed/runtime/zero/", "*", {.clues = TH_CLUE_LEAN_OPTIMIZER}},
    {"distrib_optimizer.py", "*", {.clues = TH_CLUE_LEAN_OPTIMIZER}},
    {"bitsandbytes/optim/", "*", {.clues = TH_CLUE_LEAN_OPTIMIZER}},
    {"torchao/optim/", "*", {.clues = TH_CLUE_LEAN_OPTIMIZER}},
    {"utils/checkpoint.py", "*", {.clues = TH_CLUE_CHECKPOINT}},
    {"activation_checkpointing/", "*", {.clues = TH_CLUE_CHECKPOINT}},
    {"", "*[sS]oft[mM]ax*", {.clues = TH_CLUE_SOFTMAX}},
    {"", "*[aA]ttention*", {.clues = TH_CLUE_ATTENTION}},
    {"", "at::native::_scaled_dot_product_attention_math*", {.clues = TH_CLUE_MATH_ATTENTION}},
    {"", "*attn*", {.clues = TH_CLUE_ATTENTION}},
    {"transformers/models/", "*", {.clues = TH_CLUE_TRANSFORMERS}},
    {"bert", "forward", {.clues = TH_CLUE_BERT_OR_GPT2}},
    {"gpt2", "forward", {.clues = TH_CLUE_BERT_OR_GPT2}},
    {"", "*dropout*", {.clues = TH_CLUE_DROPOUT}},
    {"", "*cross_entropy*", {.clues = TH_CLUE_LOSS}},
    {"", "*log_softmax*", {.clues = TH_CLUE_LOSS}},
    {"transformers/loss/", "*", {.clues = TH_CLUE_LOSS}},
    {"nn/modules/linear.py", "forward", {.clues = TH_CLUE_APPLIES_WEIGHT}},
    {"nn/modules/conv.py", "*forward", {.clues = TH_CLUE_APPLIES_WEIGHT}},
    {"nn/functional.py", "multi_head_attention_forward", {.clues = TH_CLUE_APPLIES_WEIGHT}},
    {"transformers/pytorch_utils.py", "forward", {.clues = TH_CLUE_APPLIES_WEIGHT}},
    {"", "at::autocast::cached_cast*", {.clues = TH_CLUE_CAST}},
    {"", "at::autocast::*", {.clues = TH_CLUE_LOW_PRECISION}},
    {"amp/autocast_mode.py", "decorate_autocast", {.clues = TH_CLUE_LOW_PRECISION}},
    {"amp/grad_scaler.py", "*", {.clues = TH_CLUE_LOW_PRECISION}},
    {"bitsandbytes/nn/", "*", {.clues = TH_CLUE_LOW_PRECISION}},
};

/* Some tools write a Python function with its class, as "Linear.forward". */
static bool function_matches(const char *pattern, const char *function, bool is_python) {
    const char *dot = is_python ? strrchr(function, '.') : NULL;
    return fnmatch(pattern, function, 0) == 0 || (dot && fnmatch(pattern, dot + 1, 0) == 0);
}

static th_signs signs_of(const th_trace_names *names, th_trace_frame frame) {
    th_message file = th_plain_path(th_names_text(names, frame.file));
    const char *function = th_names_text(names, frame.function);
    bool is_python = th_is_python_file(file.text);
    th_signs found = {.traits = is_python ? TH_TRAIT_PYTHON : 0};
    for (size_t i = 0; i < TH_COUNT(ROWS); i++) {
        if (!strstr(file.text, ROWS[i].file) ||
            !function_matches(ROWS[i].function, function, is_python))
            continue;
        found.clues |= ROWS[i].signs.clues;
        found.activities |= ROWS[i].signs.activities;
        found.traits |= ROWS[i].signs.traits;
    }
    /* A forked worker does all its work within the constructor that started it. */
    if (!is_python || found.traits & TH_TRAIT_STARTS_PROCESS)
        found.activities = 0;
    return found;
}

th_signs *th_read_signs(const th_trace_names *names) {
    th_signs *signs = th_zeroed(names->frames.count, sizeof *signs);
    for (size_t i = 0; i < names->frames.count; i++)
        signs[i] = signs_of(names, names->frames.items[i]);
    return signs;
}
