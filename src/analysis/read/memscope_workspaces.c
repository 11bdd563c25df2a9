/* The tool sets a workspace's `used` to its own size (pta_workspace_pool_trace.cpp). A block of the
 * cache shows that only if no other is live, which the rows before and after it reveal. */
#include "analysis/read/memscope_workspaces.h"

#define WORKSPACE_NAME "PTA_WORKSPACE"

/* SEEMS_CACHED may also be a workspace of just the size that the cache holds. */
typedef enum verdict { CACHED, WORKSPACE, UNDECIDED, SEEMS_CACHED } verdict;

typedef struct finding {
    verdict verdict; /* of a MALLOC; a FREE goes by its `partner` */
    size_t partner;  /* the block's other row, or TH_NOWHERE */
} finding;

static bool is_pta(const th_memscope_row *row) {
    return row->event.kind != TH_EVENT_STEP && row->pool == TH_MEMSCOPE_PTA;
}

static bool allocates(const th_memscope_row *row) {
    return row->event.kind == TH_EVENT_ALLOC;
}

static verdict verdict_of(const th_memscope_rows *rows, const finding *findings, size_t i) {
    bool has_own = allocates(&rows->items[i]) || findings[i].partner == TH_NOWHERE;
    return findings[has_own ? i : findings[i].partner].verdict;
}

static void pair_rows(const th_memscope_rows *rows, const th_trace_names *names,
                      finding *findings) {
    th_key_map live = {0};
    for (size_t i = 0; i < rows->count; i++) {
        const th_memscope_row *row = &rows->items[i];
        findings[i] = (finding){CACHED, TH_NOWHERE};
        if (!is_pta(row))
            continue;
        if (!allocates(row)) {
            findings[i].partner = th_key_map_take(&live, row->block.address);
            if (findings[i].partner != TH_NOWHERE)
                findings[findings[i].partner].partner = i;
            continue;
        }
        th_key_map_set(&live, row->block.address, i);
        /* With its decomposition on, the tool names the pool as the root of the owner. */
        th_slice owner = th_slice_of(th_names_text(names, row->block.tag));
        if (th_slice_starts(owner, TH_SLICE(WORKSPACE_NAME)))
            findings[i].verdict = WORKSPACE;
        else if (row->used == (int64_t)row->block.size &&
                 !(row->has_owner && th_slice_starts(owner, TH_SLICE("PTA"))))
            findings[i].verdict = UNDECIDED;
    }
    th_key_map_release(&live);
}

/* What the cache held before its next certain row is older than an undecided block, or is it. A
 * block that is still live at that row, and is not all of it, is no part of it. */
static void judge_by_later_rows(const th_memscope_rows *rows, finding *findings) {
    uint64_t held = 0;
    size_t certain = TH_NOWHERE;
    for (size_t i = rows->count; i-- > 0;) {
        const th_memscope_row *row = &rows->items[i];
        uint64_t size = row->block.size, used = (uint64_t)row->used;
        if (!is_pta(row))
            continue;
        if (allocates(row) && findings[i].verdict == UNDECIDED && certain != TH_NOWHERE) {
            bool is_live = findings[i].partner > certain;
            if (is_live && size == held)
                findings[i].verdict = SEEMS_CACHED;
            else if (is_live || held > 0)
                findings[i].verdict = WORKSPACE;
        }
        if (verdict_of(rows, findings, i) == CACHED || findings[i].verdict == SEEMS_CACHED) {
            certain = row->used == TALLY_UNSET ? TH_NOWHERE : i;
            held = allocates(row) ? used - th_min(used, size) : used + size;
        }
    }
}

static bool is_alike(const th_memscope_row *a, const th_memscope_row *b) {
    return a->block.size == b->block.size && a->total == b->total;
}

/* With the cache empty, only a likeness to a known workspace tells. Returns how many had none. */
static size_t judge_by_earlier_rows(const th_memscope_rows *rows, finding *findings) {
    th_key_map workspaces = {0};
    for (size_t i = rows->count; i-- > 0;)
        if (findings[i].verdict == WORKSPACE)
            th_key_map_set(&workspaces, rows->items[i].block.address, i);
    uint64_t held = 0;
    size_t guesses = 0;
    for (size_t i = 0; i < rows->count; i++) {
        const th_memscope_row *row = &rows->items[i];
        if (findings[i].verdict == SEEMS_CACHED)
            findings[i].verdict = held > 0 ? WORKSPACE : CACHED;
        if (findings[i].verdict == UNDECIDED) {
            size_t known = th_key_map_get(&workspaces, row->block.address);
            bool is_one = held > 0 || (known != TH_NOWHERE && is_alike(row, &rows->items[known]));
            findings[i].verdict = is_one ? WORKSPACE : CACHED;
            guesses += !is_one;
        }
        if (findings[i].verdict == WORKSPACE)
            th_key_map_set(&workspaces, row->block.address, i);
        if (!is_pta(row) || verdict_of(rows, findings, i) != CACHED)
            continue;
        held = row->used != TALLY_UNSET ? (uint64_t)row->used
               : allocates(row)         ? held + row->block.size
                                        : held - th_min(held, row->block.size);
    }
    th_key_map_release(&workspaces);
    return guesses;
}

static bool names_its_workspaces(const th_memscope_rows *rows) {
    for (size_t i = 0; i < rows->count; i++)
        if (rows->items[i].pool == TH_MEMSCOPE_PTA_WORKSPACE)
            return true;
    return false;
}

void th_find_memscope_workspaces(th_memscope_rows *rows, th_trace *trace) {
    if (names_its_workspaces(rows))
        return;
    finding *findings = th_zeroed(rows->count, sizeof *findings);
    pair_rows(rows, &trace->names, findings);
    judge_by_later_rows(rows, findings);
    size_t guesses = judge_by_earlier_rows(rows, findings);
    size_t inferred = 0;
    for (size_t i = 0; i < rows->count; i++) {
        th_memscope_row *row = &rows->items[i];
        if (!is_pta(row) || verdict_of(rows, findings, i) != WORKSPACE)
            continue;
        row->pool = TH_MEMSCOPE_PTA_WORKSPACE;
        if (strcmp(th_names_text(&trace->names, row->block.tag), "PTA") == 0) {
            row->block.tag = th_names_add_text(&trace->names, TH_SLICE(WORKSPACE_NAME));
            inferred += allocates(row);
        }
    }
    if (inferred)
        th_trace_add_limit(trace,
                           "The dump does not mark operator workspaces: %zu block%s counted as "
                           "such, since the rows' `used` leaves out the other live blocks.",
                           inferred, inferred == 1 ? " is" : "s are");
    if (inferred && guesses)
        th_trace_add_limit(trace,
                           "For %zu more the rows cannot tell, so the committed bytes may be off; "
                           "with --analysis=decompose, msMemScope names each block's pool.",
                           guesses);
    free(findings);
}
