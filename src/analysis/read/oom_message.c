#include "analysis/read/oom_message.h"

#include "analysis/model/trace.h"
#include "base/size_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

/* A size that the driver cannot tell is printed as 2^64 bytes. */
#define LARGEST_FIGURE (INT64_C(1) << 60)

enum { LISTED_PROCESS = TH_FIGURE_COUNT, MOST_PROCESSES = 64 };

const char *const th_oom_openings[TH_OOM_OPENINGS] = {
    "out of memory", "Tried to allocate", "DefaultCPUAllocator", "Allocation on device",
    "_STATUS_ALLOC_FAILED",
    /* As copied from a web page */
    "out\u00a0of\u00a0memory", "Tried\u00a0to\u00a0allocate"};

/* The words on either side of a size. */
typedef struct label {
    const char *before, *after;
    int figure;
} label;

/* Sources: PyTorch's CUDACachingAllocator.cpp,
 * CUDAMallocAsyncAllocator.cpp, XPUCachingAllocator.cpp, MPSAllocator.mm and alloc_cpu.cpp;
 * torch_npu's NPUCachingAllocator.cpp and NPUWorkspaceAllocator.cpp. */
static const label LABELS[] = {
    {"triedtoallocate", "", TH_FIGURE_REQUEST},
    {"requestedsize:", "", TH_FIGURE_REQUEST},
    /* Up to PyTorch 2.0, and torch_npu */
    {"", "totalcapacity", TH_FIGURE_TOTAL},
    {"", "alreadyallocated", TH_FIGURE_ALLOCATED},
    {";", "free", TH_FIGURE_FREE},
    {";", "cached", TH_FIGURE_CACHED},
    {"", "allowed;", TH_FIGURE_LIMIT},
    {"", "reservedintotal", TH_FIGURE_RESERVED},
    /* From 2.1, which misspells a word */
    {"totalcapacityof", "", TH_FIGURE_TOTAL},
    {"totalcapactyof", "", TH_FIGURE_TOTAL},
    {"ofwhich", "isfree", TH_FIGURE_FREE},
    {"thisprocesshas", "", TH_FIGURE_THIS_PROCESS},
    {"has", "memoryinuse", LISTED_PROCESS},
    {"", "isallocatedbypytorch", TH_FIGURE_ALLOCATED},
    {"with", "allocatedinprivatepools", TH_FIGURE_PRIVATE},
    {"", "isreservedbypytorch", TH_FIGURE_CACHED},
    /* backend:cudaMallocAsync */
    {"currentlyallocated:", "", TH_FIGURE_ALLOCATED},
    {"requested:", "", TH_FIGURE_REQUEST},
    {"devicelimit:", "", TH_FIGURE_TOTAL},
    {"(accordingtocuda):", "", TH_FIGURE_FREE},
    {"(accordingtohip):", "", TH_FIGURE_FREE},
    {"memoryfraction):", "", TH_FIGURE_LIMIT},
    /* MPS, whose "allocated" includes its cache */
    {"mpsallocated:", "", TH_FIGURE_RESERVED},
    {"otherallocations:", "", TH_FIGURE_NON_PYTORCH},
    {"maxallowed:", "", TH_FIGURE_LIMIT},
};

/* From base/oom.c. Programs print such words too, so they count only in a message of ours. */
static const label OUR_LABELS[] = {
    {".request", "", TH_FIGURE_REQUEST},   {",allocated", "", TH_FIGURE_ALLOCATED},
    {",pending", "", TH_FIGURE_PENDING},   {",cached", "", TH_FIGURE_CACHED},
    {",limit", "", TH_FIGURE_LIMIT},       {",devicefree", "", TH_FIGURE_FREE},
    {",devicetotal", "", TH_FIGURE_TOTAL},
};

static bool ends(th_slice text, const char *suffix) {
    size_t size = strlen(suffix);
    return text.size >= size && memcmp(text.data + text.size - size, suffix, size) == 0;
}

/* Steps over a number, and its unit if it has one. PyTorch's "GB" are binary too. */
static int64_t take_size(const char **text) {
    static const struct {
        const char *written, *meant;
    } units[] = {{"bytes", "B"}, {"kib", "KiB"}, {"mib", "MiB"}, {"gib", "GiB"}, {"tib", "TiB"},
                 {"pib", "PiB"}, {"kb", "KiB"},  {"mb", "MiB"},  {"gb", "GiB"},  {"b", "B"}};
    const char *number = *text, *end = number + strspn(number, "0123456789");
    if (end[0] == '.' && isdigit((unsigned char)end[1]))
        end += 1 + strspn(end + 1, "0123456789");
    *text = end;
    for (size_t i = 0; i < TH_COUNT(units); i++) {
        if (!th_text_starts(end, units[i].written))
            continue;
        *text += strlen(units[i].written);
        th_message size = th_message_of("%.*s%s", (int)(end - number), number, units[i].meant);
        uint64_t bytes;
        return th_parse_size(size.text, &bytes) && bytes <= LARGEST_FIGURE ? (int64_t)bytes
                                                                           : TALLY_UNSET;
    }
    return TALLY_UNSET;
}

/* In a container the driver knows this process by another id, so the message lists it among the
 * others. It is then the smallest one that can hold what PyTorch has reserved. */
static void sort_out_processes(th_oom_message *m, const int64_t *listed, size_t count) {
    int64_t *figures = m->figures, *own = &figures[TH_FIGURE_THIS_PROCESS], sum = 0;
    int64_t reserved = figures[TH_FIGURE_RESERVED];
    /* NVML may give 0 bytes where it cannot tell. A process with a context has more. */
    if (*own == 0) {
        *own = TALLY_UNSET;
        return;
    }
    bool is_named = *own != TALLY_UNSET;
    for (size_t i = 0; i < count; i++) {
        sum = sum + listed[i] < LARGEST_FIGURE ? sum + listed[i] : LARGEST_FIGURE;
        if (!is_named && reserved != TALLY_UNSET && listed[i] >= reserved - reserved / 100 &&
            (*own == TALLY_UNSET || listed[i] < *own))
            *own = listed[i];
    }
    m->is_process_inferred = !is_named && *own != TALLY_UNSET;
    if (*own != TALLY_UNSET || (count && reserved != TALLY_UNSET))
        figures[TH_FIGURE_OTHER_PROCESSES] = sum - (m->is_process_inferred ? *own : 0);
}

static void complete_figures(int64_t *figures) {
    int64_t *allocated = &figures[TH_FIGURE_ALLOCATED], *cached = &figures[TH_FIGURE_CACHED];
    int64_t *reserved = &figures[TH_FIGURE_RESERVED], pending = figures[TH_FIGURE_PENDING];
    if (*allocated == TALLY_UNSET)
        return;
    if (*cached != TALLY_UNSET)
        *reserved = *allocated + *cached + (pending > 0 ? pending : 0);
    else if (*reserved >= *allocated)
        *cached = *reserved - *allocated;
    /* PyTorch sums the free blocks of its private pools, and counts them as allocated. */
    if (figures[TH_FIGURE_PRIVATE] > 0 && figures[TH_FIGURE_PRIVATE] <= *allocated)
        *allocated -= figures[TH_FIGURE_PRIVATE];
}

static const label *find_label(const label *table, size_t count, th_slice before,
                               const char *after) {
    for (size_t i = 0; i < count; i++)
        if (ends(before, table[i].before) && th_text_starts(after, table[i].after))
            return &table[i];
    return NULL;
}

static void read_figures(const char *text, th_oom_message *m) {
    int64_t listed[MOST_PROCESSES];
    size_t listed_count = 0;
    for (const char *at = text; *(at += strcspn(at, "0123456789"));) {
        th_slice before = {text, (size_t)(at - text)};
        int64_t size = take_size(&at);
        const label *found = find_label(LABELS, TH_COUNT(LABELS), before, at);
        if (!found && m->part == TH_PART_TALLYHEAP)
            found = find_label(OUR_LABELS, TH_COUNT(OUR_LABELS), before, at);
        if (!found || size == TALLY_UNSET)
            continue;
        if (found->figure == LISTED_PROCESS && listed_count < MOST_PROCESSES)
            listed[listed_count++] = size;
        else if (found->figure != LISTED_PROCESS && m->figures[found->figure] == TALLY_UNSET)
            m->figures[found->figure] = size;
    }
    if (strstr(text, "triedtoallocatemorethan1eb"))
        m->figures[TH_FIGURE_REQUEST] = LARGEST_FIGURE;
    complete_figures(m->figures);
    sort_out_processes(m, listed, listed_count);
}

/* Ends the text where the next message starts. A message of ours that follows "tallyheap:" is part
 * of PyTorch's, and not the next. */
static void cut_at_next_message(char *text) {
    static const char *const openings[] = {"outofmemory.", "outofmemory(", "outofmemoryon",
                                           "allocationondevice", "defaultcpuallocator"};
    for (size_t i = 0; i < TH_COUNT(openings); i++) {
        char *next = strstr(text + 1, openings[i]);
        if (next && ends((th_slice){text, (size_t)(next - text)}, "tallyheap:"))
            next = strstr(next + 1, openings[i]);
        if (next)
            *next = '\0';
    }
    char *request = strstr(text, "triedtoallocate");
    if (request && (request = strstr(request + 1, "triedtoallocate")))
        *request = '\0';
}

/* "out of memory on cuda:0 (fragmented)" */
static bool read_our_heading(const char *text, th_oom_message *m) {
    char name[sizeof m->device_name], verdict[32];
    text = strstr(text, "outofmemoryon");
    if (!text || sscanf(text, "outofmemoryon%31[-a-z0-9:_](%31[a-z_])", name, verdict) != 2)
        return false;
    m->verdict = th_oom_verdict_named(verdict);
    const char *colon = strrchr(name, ':');
    m->device = colon ? strtoll(colon + 1, NULL, 10) & INT32_MAX : TALLY_UNSET;
    m->part = TH_PART_TALLYHEAP;
    memcpy(m->device_name, name, strlen(name) + 1);
    return true;
}

static void read_device(const th_squeezed *squeezed, th_oom_message *m) {
    static const char *const before_index[] = {"(gpu", ".gpu", "(npu", "allocationondevice",
                                               "deviceid:"};
    static const char *const names[] = {[TH_PART_CUDA] = "GPU",
                                        [TH_PART_NPU] = "NPU",
                                        [TH_PART_XPU] = "XPU",
                                        [TH_PART_MPS] = "MPS",
                                        [TH_PART_HOST] = "the host"};
    const char *text = squeezed->text, *first = NULL;
    th_slice lead = th_slice_of(squeezed->lead);
    for (size_t i = 0; i < TH_COUNT(before_index); i++) {
        const char *found = strstr(text, before_index[i]);
        if (found && (!first || found < first) && found - text < 100)
            first = found + strlen(before_index[i]);
    }
    if (first && isdigit((unsigned char)*first))
        m->device = strtoll(first, NULL, 10) & INT32_MAX;
    m->part = th_text_starts(text, "defaultcpuallocator")          ? TH_PART_HOST
              : ends(lead, "npu") || (first && first[-3] == 'n')   ? TH_PART_NPU
              : ends(lead, "xpu") || ends(lead, "xpuoutofmemory.") ? TH_PART_XPU
              : th_text_starts(text, "outofmemory(mps")            ? TH_PART_MPS
                                                                   : TH_PART_CUDA;
    if (m->device == TALLY_UNSET)
        (void)snprintf(m->device_name, sizeof m->device_name, "%s%s",
                       m->part < TH_PART_MPS ? "the " : "", names[m->part]);
    else
        (void)snprintf(m->device_name, sizeof m->device_name, "%s %" PRId64, names[m->part],
                       m->device);
}

/* Programs mention these words too, in quotes, so only an error or a line of its own counts. */
static bool is_bare_message(const th_squeezed *squeezed) {
    static const char *const leads[] = {
        "cudaerror:", "hiperror:", "cudadrivererror:", "cuda", "hip", "npu", "xpu"};
    static const char *const whole_leads[] = {
        "error:cudaruntimeerror(2):", "error:tritonerror[cuda]:", "cudafailure2'", "cudafailure'"};
    th_slice lead = th_slice_of(squeezed->lead);
    if (th_text_starts(squeezed->text, "_status_alloc_failed"))
        return strstr(squeezed->lead, "error:") && !strpbrk(squeezed->lead, "\"'");
    if (th_text_starts(squeezed->text, "allocationondevice"))
        return ends(lead, "outofmemoryerror:");
    if (!th_text_starts(squeezed->text, "outofmemory"))
        return false;
    for (size_t i = 0; i < TH_COUNT(whole_leads); i++)
        if (ends(lead, whole_leads[i]))
            return true;
    for (size_t i = 0; i < TH_COUNT(leads); i++) {
        if (!ends(lead, leads[i]))
            continue;
        lead.size -= strlen(leads[i]);
        return !lead.size || ends(lead, "error:") || ends(lead, "what():");
    }
    return false;
}

/* True for an opening that figures follow. After any other, the figures that come next belong to a
 * later message. */
static bool opens_figures(const char *text) {
    static const char *const openings[] = {"outofmemory.triedtoallocate",
                                           "outofmemory.npuworkspaceallocator",
                                           "outofmemory.allocationwaspreemptively",
                                           "outofmemory(mps",
                                           "outofmemoryon",
                                           "triedtoallocate",
                                           "defaultcpuallocator:"};
    for (size_t i = 0; i < TH_COUNT(openings); i++)
        if (th_text_starts(text, openings[i]))
            return true;
    return th_text_starts(text, "allocationondevice") && strstr(text, "wouldexceedallowedmemory");
}

bool th_read_oom_message(th_squeezed *squeezed, th_oom_message *m) {
    const char *text = squeezed->text;
    *m = (th_oom_message){.count = 1, .rank = squeezed->rank, .device = TALLY_UNSET};
    for (size_t i = 0; i < TH_FIGURE_COUNT; i++)
        m->figures[i] = TALLY_UNSET;
    cut_at_next_message(squeezed->text);
    read_device(squeezed, m);
    if (!opens_figures(text))
        return is_bare_message(squeezed);
    if (!read_our_heading(text, m) && th_text_starts(text, "outofmemoryon"))
        return false;
    read_figures(text, m);
    m->is_at_limit = th_text_starts(text, "outofmemory.allocationwaspreemptively");
    m->exceeds_segment = strstr(text, "exceedstheexpandable-segmentreserve");
    m->is_before_2_1 = m->part == TH_PART_CUDA && strstr(text, "totalcapacity;");
    /* Other programs say "Tried to allocate" too. */
    if (th_text_starts(text, "triedtoallocate") && m->figures[TH_FIGURE_TOTAL] == TALLY_UNSET)
        return false;
    return m->figures[TH_FIGURE_REQUEST] != TALLY_UNSET || is_bare_message(squeezed);
}
