#include "analysis/answer/sites.h"

#include "base/size_text.h"

typedef enum rank { PLUMBING, NATIVE, BACKWARD, FRAMEWORK, LIBRARY, USER } rank;

/* `site` and `part` are stacks, whose innermost frames are the ones chosen. */
struct th_stack_choice {
    uint32_t site, part;
    uint32_t site_number; /* plus one, once it is known */
};

enum { BY_FRAME, BY_TAG, BY_SIZE_CLASS, UNKNOWN };

static bool has_any(const char *text, const char *const *needles) {
    while (*needles && !strstr(text, *needles))
        needles++;
    return *needles != NULL;
}

#define HAS_ANY(text, ...) has_any(text, (const char *const[]){__VA_ARGS__, NULL})

/* Inductor names its files with a hash, which is all that is left of a shortened path. */
static bool is_generated(const char *file) {
    enum { HASH_LENGTH = 52 };
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    return HAS_ANY(file, "/torchinductor_", "<eval_with_key>") ||
           th_text_starts(name, "fx_generated_") ||
           (name[0] == 'c' && strspn(name, "abcdefghijklmnopqrstuvwxyz234567") == HASH_LENGTH);
}

static rank rank_python(const char *file) {
    if (is_generated(file))
        return FRAMEWORK;
    const char *installed = th_installed_path(file);
    const char *package = installed ? installed : file;
    if (th_text_starts(package, "torch/") || th_text_starts(package, "torch_npu/") ||
        th_text_starts(package, "numpy/") || th_text_starts(package, "tallyheap/"))
        return FRAMEWORK;
    if (HAS_ANY(file, "/pydevd", "/debugpy/", "/_pytest/", "/pluggy/", "/ipykernel/", "/IPython/"))
        return FRAMEWORK;
    if (installed)
        return LIBRARY;
    return HAS_ANY(file, "/lib/python", "/lib64/python", "/Lib/", "pytorch/torch/",
                   "/python/tallyheap/", "/tallyheap/_dry_run/", "<frozen ")
               ? FRAMEWORK
               : USER;
}

static rank rank_frame(const th_trace_names *names, th_trace_frame frame) {
    th_message path = th_plain_path(th_names_text(names, frame.file));
    const char *file = path.text;
    const char *function = th_names_text(names, frame.function);
    if (th_is_python_file(file))
        return rank_python(file);
    if (th_backward_node(function))
        return BACKWARD;
    bool is_plumbing = (!*function && !frame.line) || !strcmp(function, "??") ||
                       th_text_starts(function, "tally_") || th_text_starts(function, "Py") ||
                       th_text_starts(function, "_Py") || th_text_starts(function, "_start") ||
                       HAS_ANY(file, "libtallyheap", "libc.so", "libc10", "libpython") ||
                       HAS_ANY(function, "torch::unwind", "CapturedTraceback", "gather_with_cpp",
                               "c10::", "at::detail::", "Allocator::", "__libc_", "clone3",
                               "__clone", "pthread_", "start_thread");
    return is_plumbing ? PLUMBING : NATIVE;
}

static rank rank_of(const th_sites *sites, uint32_t stack) {
    return stack ? sites->frame_ranks[th_names_stack(&sites->trace->names, stack).frame] : PLUMBING;
}

/* A stack's callers have lower numbers, so one pass in order finds every choice. */
th_sites th_sites_start(const th_trace *trace) {
    const th_trace_names *names = &trace->names;
    th_sites sites = {.trace = trace,
                      .frame_ranks = th_zeroed(names->frames.count, 1),
                      .choices = th_zeroed(names->stacks.count + 1, sizeof *sites.choices)};
    for (size_t i = 0; i < names->frames.count; i++)
        sites.frame_ranks[i] = (uint8_t)rank_frame(names, names->frames.items[i]);
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        struct th_stack_choice choice = sites.choices[th_names_stack(names, stack).callers];
        rank own = rank_of(&sites, stack);
        if (own >= rank_of(&sites, choice.site))
            choice = (struct th_stack_choice){.site = stack};
        else if (own >= BACKWARD && own >= rank_of(&sites, choice.part))
            choice.part = stack;
        sites.choices[stack] = choice;
    }
    return sites;
}

static uint32_t number_of(th_sites *sites, uint64_t kind, uint32_t value) {
    uint64_t key = kind << 32 | value;
    size_t number = th_key_map_get(&sites->numbers, key);
    if (number == TH_NOWHERE) {
        th_key_map_set(&sites->numbers, key, number = sites->keys.count);
        TH_APPEND(sites->keys, key);
    }
    return (uint32_t)number;
}

uint32_t th_site_of(th_sites *sites, const th_trace_block *block) {
    if (block->stack) {
        struct th_stack_choice *choice = &sites->choices[block->stack];
        if (!choice->site_number)
            choice->site_number =
                1 + number_of(sites, BY_FRAME,
                              th_names_stack(&sites->trace->names, choice->site).frame);
        return choice->site_number - 1;
    }
    if (block->tag && sites->trace->format != TH_FORMAT_MEMSCOPE)
        return number_of(sites, BY_TAG, block->tag);
    if (sites->trace->has_stacks)
        return number_of(sites, UNKNOWN, 0);
    return number_of(sites, BY_SIZE_CLASS, 63U - (uint32_t)__builtin_clzll(block->size | 1));
}

uint32_t th_part_of(const th_sites *sites, uint32_t stack) {
    uint32_t part = sites->choices[stack].part;
    return part ? th_names_stack(&sites->trace->names, part).frame : TH_NO_FRAME;
}

th_message th_site_label(const th_sites *sites, uint32_t site) {
    const th_trace_names *names = &sites->trace->names;
    uint32_t value = (uint32_t)sites->keys.items[site];
    switch (sites->keys.items[site] >> 32) {
    case BY_FRAME:
        return th_frame_label(names, value);
    case BY_TAG:
        return th_message_of("(tag %.200s)", th_names_text(names, value));
    case BY_SIZE_CLASS:
        return th_message_of("(blocks from %s, under %s)", TH_SIZE(UINT64_C(1) << value),
                             TH_SIZE(UINT64_C(2) << value));
    default:
        return th_message_of(TH_NO_STACK);
    }
}

size_t th_shown_frames(const th_sites *sites, uint32_t stack, bool from_site,
                       uint32_t frames[TH_MAX_STACK_DEPTH]) {
    uint32_t site = sites->choices[stack].site;
    rank best = rank_of(sites, site), lowest = best >= BACKWARD ? BACKWARD : best;
    size_t count = 0;
    stack = from_site ? site : stack;
    lowest = from_site && best >= LIBRARY ? LIBRARY : lowest;
    for (size_t depth = 0; stack && depth < TH_MAX_STACK_DEPTH; depth++) {
        th_stack call = th_names_stack(&sites->trace->names, stack);
        if (rank_of(sites, stack) >= lowest)
            frames[count++] = call.frame;
        stack = call.callers;
    }
    return count;
}

th_frame_owner th_owner_of(const th_sites *sites, uint32_t frame) {
    rank own = sites->frame_ranks[frame];
    return own == USER ? TH_OWNER_USER : own == LIBRARY ? TH_OWNER_LIBRARY : TH_OWNER_FRAMEWORK;
}

void th_sites_release(th_sites *sites) {
    free(sites->frame_ranks);
    free(sites->choices);
    free(sites->keys.items);
    th_key_map_release(&sites->numbers);
}
