#include "analysis/render/advice_answer.h"

#include "analysis/render/failure_answer.h"

enum { MOST_PIECES = 3, LEAST_PERCENT = 5 };

static const struct {
    const char *name, *action;
} WORDING[TH_CHANGE_COUNT] = {
    [TH_SMALLER_BATCH] = {"smaller_batch", "Halve the batch"},
    [TH_CHECKPOINTING] = {"checkpointing",
                          "Checkpoint each repeated layer (torch.utils.checkpoint)"},
    [TH_FUSED_ATTENTION] = {"fused_attention",
                            "Use a fused attention kernel (scaled_dot_product_attention)"},
    [TH_LOWER_PRECISION] = {"lower_precision",
                            "If the model is in float32, as its sizes suggest, put it in bfloat16"},
    [TH_SMALLER_OPTIMIZER] = {"smaller_optimizer", "Shard the optimizer's state over two devices, "
                                                   "or use an optimizer with half as much"},
    [TH_FUSED_OPTIMIZER] = {"fused_optimizer", "Give the Adam optimizer fused=True"},
    [TH_DROP_OUTPUTS] = {"drop_outputs",
                         "What earlier calls of the model made is still live. If no backward pass "
                         "is to come, keep only item() or detach().cpu() of their outputs"}};

static json_t *piece_json(const char *change, uint64_t bytes, bool is_inferred, th_message text) {
    return json_pack("{ss sI sb ss}", "change", change, "bytes", (json_int_t)bytes, "inferred",
                     is_inferred, "text", text.text);
}

static json_t *change_json(const th_report *report, th_job_change change) {
    const th_advice *advice = &report->advice;
    uint64_t saving = advice->savings[change];
    const char *action = WORDING[change].action;
    if (change == TH_FUSED_ATTENTION && advice->is_attention_fallback)
        action = "scaled_dot_product_attention fell back on its math kernel; give it a type and "
                 "mask that a fused kernel takes";
    uint64_t peak = advice->peak_bytes - saving, room = report->failure.shortage.room_bytes;
    const char *reach = "";
    if (report->trace->oom_count)
        reach = room && peak > room ? " up to the failure, which alone is not enough"
                                    : " up to the failure";
    th_message otherwise = {""};
    if (change == TH_LOWER_PRECISION &&
        th_max(saving, advice->precision_otherwise) - th_min(saving, advice->precision_otherwise) >
            saving / 10)
        otherwise = th_message_of(" If its softmax %s float32, it saves %s.",
                                  advice->upcasts_softmax ? "does not ask for" : "asks for",
                                  TH_SIZE(advice->precision_otherwise));
    return piece_json(WORDING[change].name, saving, report->kinds != TH_KINDS_STATED,
                      th_message_of("%s: that saves about %s, for a peak of %s%s.%s", action,
                                    TH_SIZE(saving), TH_SIZE(peak), reach, otherwise.text));
}

static json_t *allocator_json(const th_report *report) {
    const th_failure *failure = &report->failure;
    th_message action = th_message_of("Run under `tallyheap run`");
    if (failure->remedy == TH_ALLOCATOR_EXPANDABLE)
        action = th_message_of("Set %s", th_expandable_setting(report->trace));
    else if (failure->remedy == TH_ALLOCATOR_PYTORCH)
        action = th_message_of("Use PyTorch's allocator with its default settings");
    return piece_json("allocator", failure->remedy_bytes, false,
                      th_message_of("%s: in a replay up to the failure, that takes %s less.",
                                    action.text, TH_SIZE(failure->remedy_bytes)));
}

/* Another allocator comes first, however little it saves: it changes nothing in the job. */
json_t *th_advice_json(const th_report *report) {
    json_t *pieces = json_array();
    if (report->failure.remedy_bytes)
        json_array_append_new(pieces, allocator_json(report));
    th_advice left = report->advice;
    while (json_array_size(pieces) < MOST_PIECES) {
        th_job_change best = 0;
        for (th_job_change change = 1; change < TH_CHANGE_COUNT; change++)
            best = left.savings[change] > left.savings[best] ? change : best;
        if (left.savings[best] <= left.peak_bytes / 100 * LEAST_PERCENT)
            break;
        json_array_append_new(pieces, change_json(report, best));
        left.savings[best] = 0;
    }
    return pieces;
}

void th_say_advice(json_t *lines, const json_t *document, const th_report *report) {
    const json_t *advice = json_object_get(document, "advice");
    if (!json_array_size(advice))
        return;
    if (json_array_size(json_object_get(document, "leaks")) &&
        !report->advice.savings[TH_DROP_OUTPUTS])
        TH_SAY(lines, "Stop the leak first: the changes below only make room for it.");
    TH_SAY(lines, "What to change, each on its own%s%s%s:",
           report->kinds == TH_KINDS_INFERRED ? ", going by the inferred kinds" : "",
           report->advice.is_partial ? ", for the part of this long trace around that moment" : "",
           report->trace->oom_count ? " (the rest of the step may need more than these peaks)"
                                    : "");
    for (size_t i = 0; i < json_array_size(advice); i++)
        TH_SAY(lines, "%zu. %s", i + 1, th_get_text(json_array_get(advice, i), "text"));
}
