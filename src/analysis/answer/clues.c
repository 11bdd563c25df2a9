#include "analysis/answer/clues.h"

#include "analysis/answer/sites.h"

#include <fnmatch.h>

enum {
    ACTIVITIES = 2 * TH_CLUE_WORKSPACE - 1,
    /* Of single frames only. */
    DEFINES_MODULE = 1 << 20,
    COMPUTES = 1 << 21,
    OF_FRAME_ONLY = DEFINES_MODULE | COMPUTES
};

/* A file has the text in its path, and a function matches the pattern. Files are known by their
 * last folders alone, since people shorten paths before they share a snapshot. */
static const struct {
    const char *file, *function;
    uint32_t flags;
} RULES[] = {
    {"torch/", "*", TH_CLUE_TORCH},
    {"torch_npu/", "*", TH_CLUE_TORCH},
    {"", "torch::*", TH_CLUE_TORCH},
    {"", "aten::*", TH_CLUE_TORCH},

    {".py", "forward", TH_CLUE_FORWARD | DEFINES_MODULE},
    {"nn/modules/module.py", "_call_impl", TH_CLUE_FORWARD},
    {"nn/functional.py", "*", COMPUTES},

    {".py", "backward", TH_CLUE_BACKWARD},
    {"autograd/graph.py", "_engine_run_backward", TH_CLUE_BACKWARD},
    {"autograd/__init__.py", "grad", TH_CLUE_BACKWARD},
    {"utils/checkpoint.py", "unpack_hook", TH_CLUE_BACKWARD},
    {"utils/checkpoint.py", "recompute_fn", TH_CLUE_BACKWARD},
    {"", "torch::autograd::Engine::*", TH_CLUE_BACKWARD},
    {"", "torch::autograd::generated::*Backward*", TH_CLUE_BACKWARD},
    {"", "autograd::engine::evaluate_function*", TH_CLUE_BACKWARD},

    {"optim/optimizer.py", "wrapper", TH_CLUE_OPTIMIZER},
    {"torch/optim/", "step", TH_CLUE_OPTIMIZER},
    {"optim/optimizer.py", "*load_state_dict", TH_CLUE_OPTIMIZER},
    {"torch/optim/", "__init__", TH_CLUE_OPTIMIZER},
    {"optim/adam", "_multi_tensor_adam*", TH_CLUE_FOREACH_ADAM},
    {"", "zero_grad", TH_CLUE_CLEARS_GRADIENTS},

    {"nn/modules/module.py", "_apply", TH_CLUE_BUILDS_MODEL},
    {"nn/modules/module.py", "load_state_dict", TH_CLUE_BUILDS_MODEL},
    {"nn/modules/", "__init__", TH_CLUE_BUILDS_MODEL | DEFINES_MODULE},
    {"transformers/models/", "__init__", TH_CLUE_BUILDS_MODEL | DEFINES_MODULE},
    {"transformers/pytorch_utils.py", "__init__", TH_CLUE_BUILDS_MODEL | DEFINES_MODULE},
    {"nn/parameter.py", "__deepcopy__", TH_CLUE_BUILDS_MODEL},
    {"nn/parameter.py", "materialize", TH_CLUE_BUILDS_MODEL},
    {"modeling_utils.py", "from_pretrained", TH_CLUE_BUILDS_MODEL},
    {"transformers/core_model_loading.py", "*", TH_CLUE_BUILDS_MODEL},
    {"fsdp/", "_init_sharded_param", TH_CLUE_BUILDS_MODEL},
    {"fsdp/", "_init_param_handle_from_*", TH_CLUE_BUILDS_MODEL},
    {"fsdp/", "*all_gather*", TH_CLUE_BUILDS_MODEL},
    {"fsdp/", "*unshard", TH_CLUE_BUILDS_MODEL},

    {"", "at::cuda::*Workspace*", TH_CLUE_WORKSPACE},
    {"", "at::cuda::getCurrentCUDABlas*", TH_CLUE_WORKSPACE},
    {"parallel/distributed.py", "_ddp_init_helper", TH_CLUE_WORKSPACE},
    {"parallel/distributed.py", "_pre_forward", TH_CLUE_WORKSPACE},

    {"/fsdp/", "*", TH_CLUE_LEAN_OPTIMIZER},
    {"zero_redundancy_optimizer.py", "*", TH_CLUE_LEAN_OPTIMIZER},
    {"deepspeed/runtime/zero/", "*", TH_CLUE_LEAN_OPTIMIZER},
    {"distrib_optimizer.py", "*", TH_CLUE_LEAN_OPTIMIZER},
    {"bitsandbytes/optim/", "*", TH_CLUE_LEAN_OPTIMIZER},
    {"torchao/optim/", "*", TH_CLUE_LEAN_OPTIMIZER},

    {"utils/checkpoint.py", "*", TH_CLUE_CHECKPOINT},
    {"activation_checkpointing/", "*", TH_CLUE_CHECKPOINT},
    {"", "*[sS]oft[mM]ax*", TH_CLUE_SOFTMAX},
    {"", "*[aA]ttention*", TH_CLUE_ATTENTION},
    {"", "at::native::_scaled_dot_product_attention_math*", TH_CLUE_MATH_ATTENTION},
    {"", "*attn*", TH_CLUE_ATTENTION},
    {"transformers/models/", "*", TH_CLUE_TRANSFORMERS},
    {"bert", "forward", TH_CLUE_BERT_OR_GPT2},
    {"gpt2", "forward", TH_CLUE_BERT_OR_GPT2},
    {"", "*dropout*", TH_CLUE_DROPOUT},
    {"", "*cross_entropy*", TH_CLUE_LOSS},
    {"", "*log_softmax*", TH_CLUE_LOSS},
    {"transformers/loss/", "*", TH_CLUE_LOSS},
    {"nn/modules/linear.py", "forward", TH_CLUE_APPLIES_WEIGHT},
    {"nn/modules/conv.py", "*forward", TH_CLUE_APPLIES_WEIGHT},
    {"nn/functional.py", "multi_head_attention_forward", TH_CLUE_APPLIES_WEIGHT},
    {"transformers/pytorch_utils.py", "forward", TH_CLUE_APPLIES_WEIGHT},
    {"", "at::autocast::cached_cast*", TH_CLUE_CAST},
    {"", "at::autocast::*", TH_CLUE_LOW_PRECISION},
    {"amp/autocast_mode.py", "decorate_autocast", TH_CLUE_LOW_PRECISION},
    {"amp/grad_scaler.py", "*", TH_CLUE_LOW_PRECISION},
    {"bitsandbytes/nn/", "*", TH_CLUE_LOW_PRECISION},
};

static uint32_t flags_of(const th_trace_names *names, th_trace_frame frame) {
    th_message file = th_plain_path(th_names_text(names, frame.file));
    const char *function = th_names_text(names, frame.function);
    uint32_t flags = 0;
    for (size_t i = 0; i < TH_COUNT(RULES); i++)
        if (strstr(file.text, RULES[i].file) && fnmatch(RULES[i].function, function, 0) == 0)
            flags |= RULES[i].flags;
    return flags;
}

static uint32_t activity_within(uint32_t outer, uint32_t own) {
    if (own & TH_CLUE_FORWARD)
        return TH_CLUE_FORWARD | (outer & TH_CLUE_BACKWARD);
    if (own & ACTIVITIES)
        return own & ACTIVITIES;
    if (outer)
        return outer;
    return own & COMPUTES ? TH_CLUE_FORWARD : 0;
}

/* A stack's callers have lower numbers, so one pass in order does for all. */
th_clues th_find_clues(const th_trace_names *names) {
    th_clues clues = {.of_stack = th_zeroed(names->stacks.count + 1, sizeof(th_clue))};
    uint32_t *frame_flags = th_zeroed(names->frames.count, sizeof *frame_flags);
    for (size_t i = 0; i < names->frames.count; i++)
        frame_flags[i] = flags_of(names, names->frames.items[i]);
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        th_stack call = th_names_stack(names, stack);
        th_clue clue = clues.of_stack[call.callers];
        uint32_t own = frame_flags[call.frame];
        clue.flags = activity_within(clue.flags & ACTIVITIES, own) |
                     ((clue.flags | own) & ~(uint32_t)(ACTIVITIES | OF_FRAME_ONLY));
        if (own & DEFINES_MODULE)
            clue.module_file = names->frames.items[call.frame].file;
        clues.of_stack[stack] = clue;
        clues.anywhere |= clue.flags;
    }
    free(frame_flags);
    return clues;
}
