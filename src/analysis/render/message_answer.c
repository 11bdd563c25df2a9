#include "analysis/render/message_answer.h"

#include "analysis/answer/message.h"
#include "analysis/render/failure_answer.h"

#include <inttypes.h>

static const struct {
    const char *name, *key, *holder;
    int64_t verdict;
} CAUSES[TH_CAUSE_COUNT] = {
    [TH_CAUSE_UNKNOWN] = {"unknown", NULL, "cannot tell", 0},
    [TH_CAUSE_THIS_JOB] = {"this_job", "allocated_bytes", "this job's tensors", TALLY_OOM_FULL},
    [TH_CAUSE_LIMIT] = {"limit", NULL, "a limit on this process", TALLY_OOM_OVER_LIMIT},
    [TH_CAUSE_CACHE] = {"cache", "cached_bytes", "the allocator's cache", TALLY_OOM_FRAGMENTED},
    [TH_CAUSE_PRIVATE_POOL] = {"private_pool", "private_idle_bytes", "idle memory in private pools",
                               TALLY_OOM_HELD_OUTSIDE},
    [TH_CAUSE_OTHER_PROCESS] = {"other_process", "other_processes_bytes",
                                "other processes and the driver", TALLY_OOM_HELD_OUTSIDE},
    [TH_CAUSE_NON_PYTORCH] = {"non_pytorch", "non_pytorch_bytes",
                              "this process, outside its allocator", TALLY_OOM_HELD_OUTSIDE},
    [TH_CAUSE_OUTSIDE] = {"outside", "outside_bytes",
                          "other processes, or this one outside its allocator",
                          TALLY_OOM_HELD_OUTSIDE},
};

static const struct {
    const char *module, *setting, *processes;
} PARTS[] = {
    [TH_PART_CUDA] = {"torch.cuda", "PYTORCH_CUDA_ALLOC_CONF", "nvidia-smi or rocm-smi"},
    [TH_PART_NPU] = {"torch_npu.npu", "PYTORCH_NPU_ALLOC_CONF", "npu-smi info"},
    [TH_PART_XPU] = {NULL, "PYTORCH_ALLOC_CONF", "xpu-smi"},
    [TH_PART_MPS] = {NULL, NULL, "Activity Monitor"},
    [TH_PART_HOST] = {NULL, NULL, "top"},
    [TH_PART_TALLYHEAP] = {NULL, NULL, "'tallyheap ps' or the vendor's tool"},
};

static th_message share(int64_t bytes, int64_t total) {
    return total > 0 ? th_message_of("%s (%.0f%% of %s)", TH_SIZE(bytes), th_percent(bytes, total),
                                     TH_SIZE(total))
                     : th_message_of("%s", TH_SIZE(bytes));
}

static void say_unknown(json_t *lines, const th_oom_message *m, int64_t rest) {
    const int64_t *figures = m->figures;
    if (m->part == TH_PART_HOST)
        TH_SAY(lines, "It is the host's memory that ran out, not a GPU's. The message cannot tell "
                      "who held it.");
    else if (figures[TH_FIGURE_REQUEST] == TALLY_UNSET)
        TH_SAY(
            lines,
            "The message has no figures, so it cannot tell who held the memory. If it came as the "
            "program started, look for another process on the device with %s.",
            PARTS[m->part].processes);
    else if (figures[TH_FIGURE_FREE] >= figures[TH_FIGURE_REQUEST])
        TH_SAY(
            lines,
            "The figures cannot tell why: the device had %s free, which is enough. Another process "
            "may have just let go of memory, or the host may lack memory or address space.",
            TH_SIZE(figures[TH_FIGURE_FREE]));
    else if (rest > 0)
        TH_SAY(lines,
               "The message cannot tell whether %s was the allocator's cache, this process's "
               "libraries, or another process; %s can show the last.",
               share(rest, figures[TH_FIGURE_TOTAL]).text, PARTS[m->part].processes);
    else
        TH_SAY(lines, "The message lacks some figures, so it cannot tell who held the memory.");
}

static void say_limit(json_t *lines, const th_oom_message *m) {
    const int64_t *figures = m->figures;
    th_message amount = {""};
    if (m->exceeds_segment) {
        TH_SAY(lines, "The cause is a limit on this process: the request is larger than an "
                      "expandable segment may grow. Raise expandable_segments_reserve in "
                      "PYTORCH_CUDA_ALLOC_CONF.");
        return;
    }
    if (figures[TH_FIGURE_LIMIT] != TALLY_UNSET && figures[TH_FIGURE_RESERVED] != TALLY_UNSET)
        amount =
            th_message_of(": it may use %s, and its allocator held %s",
                          TH_SIZE(figures[TH_FIGURE_LIMIT]), TH_SIZE(figures[TH_FIGURE_RESERVED]));
    TH_SAY(lines, "The cause is a limit on this process%s. Raise %s, or make the job smaller.",
           amount.text,
           m->part == TH_PART_MPS ? "PYTORCH_MPS_HIGH_WATERMARK_RATIO" : "its memory fraction");
}

static void say_this_job(json_t *lines, const th_oom_message *m, const th_diagnosis *d) {
    int64_t tensors = d->held[TH_CAUSE_THIS_JOB];
    int64_t total = m->figures[TH_FIGURE_TOTAL], request = m->figures[TH_FIGURE_REQUEST];
    int64_t free_bytes = m->figures[TH_FIGURE_FREE];
    th_message room = {""};
    if (request > total || tensors == TALLY_UNSET) {
        TH_SAY(lines, "The cause is this job: the request alone is larger than the device. Check "
                      "the shapes in the last line of the traceback.");
        return;
    }
    if (d->absent) {
        TH_SAY(lines, "The cause is this job: the process held %s.",
               share(m->figures[TH_FIGURE_THIS_PROCESS], total).text);
        return;
    }
    if (free_bytes != TALLY_UNSET && free_bytes < request && tensors <= total)
        room = th_message_of(", where there was room for %s", TH_SIZE(tensors + free_bytes));
    TH_SAY(lines,
           "The cause is this job: its tensors held %s, and with the request they take %s%s.",
           share(tensors, total).text, TH_SIZE(tensors + request), room.text);
    if (tensors > total)
        TH_SAY(
            lines,
            "That is more than the device has: either the driver was already using the "
            "host's memory, as it may on Windows, or some was unmapped, as by vLLM's sleep mode.");
}

static void say_cause(json_t *lines, const th_oom_message *m, const th_diagnosis *d) {
    th_message held = share(d->held[d->cause], m->figures[TH_FIGURE_TOTAL]);
    const char *processes = PARTS[m->part].processes, *setting = PARTS[m->part].setting;
    if (m->verdict)
        TH_SAY(lines, "tallyheap gave the cause: %s.", th_explain_oom(m->verdict));
    else if (d->cause == TH_CAUSE_UNKNOWN)
        say_unknown(lines, m, d->held[TH_CAUSE_OUTSIDE]);
    else if (d->cause == TH_CAUSE_LIMIT)
        say_limit(lines, m);
    else if (d->cause == TH_CAUSE_THIS_JOB)
        say_this_job(lines, m, d);
    else if (d->cause == TH_CAUSE_CACHE)
        TH_SAY(lines,
               "The cause is the cache: %s was reserved but unallocated, in pieces that the "
               "request could not use. Try %s=expandable_segments:True%s.",
               held.text, setting ? setting : "PYTORCH_ALLOC_CONF",
               m->is_before_2_1
                   ? ", which needs PyTorch 2.1; this message is from an earlier release, "
                     "where max_split_size_mb (from 1.10) may help"
                   : "");
    else if (d->cause == TH_CAUSE_PRIVATE_POOL)
        TH_SAY(lines,
               "The cause is private pools, such as those of CUDA graphs: they kept %s idle, which "
               "other requests cannot use. Capture fewer graphs, or let them share a pool.",
               held.text);
    else if (d->cause == TH_CAUSE_OTHER_PROCESS)
        TH_SAY(lines,
               "The cause is another process: other processes held %s. %s lists them; they may be "
               "this job's other ranks.",
               held.text, processes);
    else if (d->cause == TH_CAUSE_NON_PYTORCH)
        TH_SAY(lines,
               "The cause is this process outside PyTorch's allocator: it held %s there, as "
               "communication buffers or another framework do.",
               held.text);
    else
        TH_SAY(lines,
               "The cause is outside PyTorch's allocator: %s was held by another process, or by "
               "this one's context and libraries. The message cannot tell which; %s can.",
               held.text, processes);
}

static void say_next(json_t *lines, const th_oom_message *m) {
    const char *module = PARTS[m->part].module;
    bool runs_on_ours = m->part == TH_PART_CUDA || m->part >= TH_PART_HOST;
    TH_SAY(lines, "A message is one moment: it cannot show what the tensors are, whether they "
                  "leak, or how much more the job needs.");
    /* The job must stay on the allocator that failed, and only our own message has a verdict. */
    if (runs_on_ours)
        TH_SAY(lines,
               "Next, record the job with 'tallyheap run %s--record job.tally -- PROGRAM', "
               "and report on job.tally.",
               m->verdict ? "" : "--observe ");
    if (module)
        TH_SAY(lines,
               "%s a snapshot: call %s.memory._record_memory_history() at the start, and "
               "_dump_snapshot(FILE) after the failure.",
               runs_on_ours ? "Or record" : "Next, record", module);
    else if (!runs_on_ours)
        TH_SAY(lines, "Next, record the job with torch.profiler and profile_memory=True, and "
                      "report on its trace.");
}

static json_t *verdict_of(const th_oom_message *m, const th_diagnosis *d) {
    json_t *lines = json_array();
    th_message rank = {""}, request = {""}, lack = {""};
    if (m->rank != TALLY_UNSET)
        rank = th_message_of(" in rank %" PRId64, m->rank);
    if (m->figures[TH_FIGURE_REQUEST] != TALLY_UNSET)
        request =
            th_message_of(": a request for %s failed", TH_SIZE(m->figures[TH_FIGURE_REQUEST]));
    if (d->lacking != TALLY_UNSET)
        lack = th_message_of(", %s short", TH_SIZE(d->lacking));
    TH_SAY(lines, "Out of memory on %s%s%s%s.", m->device_name, rank.text, request.text, lack.text);
    say_cause(lines, m, d);
    if (d->second >= TH_CAUSE_CACHE)
        TH_SAY(lines, "Besides, %s went to %s.",
               share(d->held[d->second], m->figures[TH_FIGURE_TOTAL]).text,
               CAUSES[d->second].holder);
    if (d->absent)
        TH_SAY(lines,
               "PyTorch counts %s more than the process had on the device, as when vLLM's sleep "
               "mode has unmapped memory. So its own figures do not split the device.",
               TH_SIZE(d->absent));
    if (m->is_process_inferred)
        TH_SAY(lines,
               "The message lists this process under another id, as in a container. It is inferred "
               "to be the one with %s.",
               TH_SIZE(m->figures[TH_FIGURE_THIS_PROCESS]));
    if (m->count > 1)
        TH_SAY(lines, "That is the last of %" PRIu64 " different messages for this device.",
               m->count);
    return lines;
}

static json_t *message_json(const th_oom_message *m, const th_diagnosis *d) {
    const int64_t *figures = m->figures;
    int64_t verdict = m->verdict ? m->verdict : CAUSES[d->cause].verdict;
    json_t *json = json_pack(
        "{so ss so so ss sI ss ss? so so so so so so}", "file", th_json_text(m->path), "location",
        th_message_of("line %" PRIu64, m->line).text, "rank", th_json_quantity(m->rank), "device",
        th_json_quantity(m->device), "device_name", m->device_name, "count", (json_int_t)m->count,
        "cause", CAUSES[d->cause].name, "verdict", verdict ? tally_oom_verdict_name(verdict) : NULL,
        "request_bytes", th_json_quantity(figures[TH_FIGURE_REQUEST]), "device_total_bytes",
        th_json_quantity(figures[TH_FIGURE_TOTAL]), "device_free_bytes",
        th_json_quantity(figures[TH_FIGURE_FREE]), "limit_bytes",
        th_json_quantity(figures[TH_FIGURE_LIMIT]), "committed_bytes",
        th_json_quantity(figures[TH_FIGURE_RESERVED]), "pending_bytes",
        th_json_quantity(figures[TH_FIGURE_PENDING]));
    for (th_cause c = 0; c < TH_CAUSE_COUNT; c++)
        if (CAUSES[c].key)
            json_object_set_new(json, CAUSES[c].key, th_json_quantity(d->held[c]));
    return json;
}

json_t *th_log_json(const th_log *log, bool is_recorded) {
    const th_oom_message *first = log->items;
    th_diagnosis leading = th_diagnose(first);
    json_t *messages = json_array(), *summary = verdict_of(first, &leading);
    size_t alike = 0;
    for (size_t i = 0; i < log->count; i++) {
        th_diagnosis d = th_diagnose(&log->items[i]);
        alike += d.cause == leading.cause;
        json_array_append_new(messages, message_json(&log->items[i], &d));
    }
    if (log->count > 1)
        TH_SAY(summary, "That is the first of %zu ranks or devices that ran out of memory, %s.",
               log->count, alike == log->count ? "all for that cause" : "for different causes");
    if (!is_recorded)
        say_next(summary, first);
    return json_pack("{so ss ss s[] sO so so}", "file", th_json_text(first->path), "format",
                     "message", "description", "out-of-memory message", "warnings", "oom",
                     json_array_get(messages, 0), "messages", messages, "summary", summary);
}

static void write_part(FILE *out, const json_t *message, const char *key, const char *holder) {
    int64_t total = th_get_number(message, "device_total_bytes");
    if (th_get_number(message, key))
        fprintf(out, "%12s %6.1f%%  %s\n", TH_SIZE_AT(message, key),
                th_percent(th_get_number(message, key), total), holder);
}

static const char *size_or_dash(const json_t *message, const char *key, th_size_text *text) {
    *text = th_format_size((uint64_t)th_get_number(message, key));
    return th_has_number(message, key) ? text->text : "-";
}

static void write_messages(FILE *out, const json_t *messages, size_t rows) {
    fprintf(out, "\n%5s %-9s %12s %12s %12s  %-14s\n", "Rank", "Device", "Request", "Allocated",
            "Cached", "Cause");
    for (size_t i = 0; i < th_min(json_array_size(messages), rows); i++) {
        const json_t *m = json_array_get(messages, i);
        th_size_text texts[3];
        th_message rank = th_message_of("%" PRId64, th_get_number(m, "rank"));
        fprintf(out, "%5s %-9s %12s %12s %12s  %-14s %s of ",
                th_has_number(m, "rank") ? rank.text : "-", th_get_text(m, "device_name"),
                size_or_dash(m, "request_bytes", &texts[0]),
                size_or_dash(m, "allocated_bytes", &texts[1]),
                size_or_dash(m, "cached_bytes", &texts[2]), th_get_text(m, "cause"),
                th_get_text(m, "location"));
        th_end_line_with(out, th_get_text(m, "file"));
    }
    th_write_more(out, messages, rows);
}

/* The parts exceed the device where PyTorch counts memory that is not on it. */
static bool fits_the_device(const json_t *message) {
    int64_t total = th_get_number(message, "device_total_bytes");
    int64_t sum = th_get_number(message, "device_free_bytes") +
                  th_get_number(message, "committed_bytes") +
                  th_get_number(message, "other_processes_bytes");
    return total && sum <= total + total / 32;
}

void th_write_log_text(FILE *out, const json_t *log, size_t rows) {
    const json_t *first = json_object_get(log, "oom"), *messages = json_object_get(log, "messages");
    th_write_file_name(out, log);
    fprintf(out, ": %s on %s\n\n", th_get_text(log, "description"), th_get_text(first, "location"));
    th_write_summary(out, log);
    if (th_get_number(first, "allocated_bytes") && fits_the_device(first)) {
        fprintf(out, "\nThe %s of %s at the failure\n", TH_SIZE_AT(first, "device_total_bytes"),
                th_get_text(first, "device_name"));
        bool states_cache = th_has_number(first, "committed_bytes");
        for (th_cause c = 0; c < TH_CAUSE_COUNT; c++)
            if (CAUSES[c].key)
                write_part(out, first, CAUSES[c].key,
                           c == TH_CAUSE_OUTSIDE && !states_cache
                               ? "the cache, libraries or other processes"
                               : CAUSES[c].holder);
        write_part(out, first, "pending_bytes", "freed, but waiting for a stream");
        write_part(out, first, "device_free_bytes", "free");
    }
    if (json_array_size(messages) > 1)
        write_messages(out, messages, rows);
}
