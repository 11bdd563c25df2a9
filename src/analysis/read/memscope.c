#include "analysis/read/memscope.h"

#include "analysis/read/memscope_workspaces.h"

#include <inttypes.h>

typedef struct builder {
    th_trace *trace;
    th_memscope_rows rows;
    bool has_pools;
    TH_ARRAY(uint64_t) addresses; /* of the pools' blocks, in order */
    th_key_map live[TH_MEMSCOPE_POOL_COUNT], segments;
    uint64_t totals[TH_MEMSCOPE_POOL_COUNT]; /* that of HAL is the sum of the segments */
    uint64_t used[TH_MEMSCOPE_POOL_COUNT];
    bool has_totals;
    size_t first_row;       /* those before it are of blocks that predate the collection */
    th_key_map allocations; /* the tool's number for each block of the trace */
    uint64_t committed;
    const th_memscope_row *first_step;
    size_t repairs;
    uint64_t first_repaired_line;
} builder;

/* A dump may hold several processes, and each touches the others' devices a little. */
typedef struct owner {
    int64_t process, device;
    size_t pool_rows, rows;
} owner;

/* Pinned memory is read if it is asked for, or is all that there is. */
static bool is_better(const owner *o, const owner *best, uint64_t wanted) {
    bool is_pinned = o->device == TH_MEMSCOPE_HOST;
    if (wanted != TH_BUSIEST_DEVICE &&
        wanted != (is_pinned ? TH_MEMSCOPE_PINNED_DEVICE : (uint64_t)o->device))
        return false;
    if (best->rows && is_pinned != (best->device == TH_MEMSCOPE_HOST))
        return !is_pinned;
    return o->pool_rows != best->pool_rows ? o->pool_rows > best->pool_rows : o->rows > best->rows;
}

static bool choose_owner(builder *b, uint64_t wanted, owner *best, th_message *error) {
    TH_ARRAY(owner) owners = {0};
    th_key_map numbers = {0}, devices = {0};
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (row->event.kind == TH_EVENT_STEP || row->device == TALLY_UNSET)
            continue;
        th_key_map_set(&devices, (uint64_t)row->device, 0);
        uint64_t key = (uint64_t)row->process << 32 ^ (uint32_t)row->device;
        size_t number = th_key_map_get(&numbers, key);
        if (number >= owners.count) {
            th_key_map_set(&numbers, key, number = owners.count);
            TH_APPEND(owners, ((owner){row->process, row->device, 0, 0}));
        }
        owner *o = &owners.items[number];
        o->rows++;
        o->pool_rows += row->pool != TH_MEMSCOPE_HAL;
        if (is_better(o, best, wanted))
            *best = *o;
    }
    b->trace->device_count = devices.count;
    if (best->device == TH_MEMSCOPE_HOST)
        b->trace->device_name =
            th_names_add_text(&b->trace->names, TH_SLICE(TH_MEMSCOPE_PINNED_NAME));
    else
        b->trace->device = (uint64_t)best->device;
    b->has_pools = best->pool_rows > 0;
    free(owners.items);
    th_key_map_release(&numbers);
    th_key_map_release(&devices);
    if (!b->trace->device_count)
        return th_refuse(error,
                         "the msMemScope dump is empty: it has no MALLOC or FREE of device memory");
    if (!best->rows && wanted == TH_MEMSCOPE_PINNED_DEVICE)
        return th_refuse(error,
                         "the dump has no pinned memory; the tool writes that under device_cpu");
    return best->rows || th_refuse(error, "the dump has nothing on device %" PRIu64, wanted);
}

/* The pinned memory is that of the chosen process, or else of the first one that has any. */
static th_pinned_memory measure_pinned(const builder *b, int64_t process) {
    const th_memscope_row *first = NULL;
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (row->pool == TH_MEMSCOPE_PINNED && (!first || row->process == process))
            first = row;
    }
    th_pinned_memory pinned = {0};
    th_key_map sizes = {0};
    for (size_t i = 0; first && i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (row->pool != TH_MEMSCOPE_PINNED || row->process != first->process)
            continue;
        size_t freed = th_key_map_take(&sizes, row->block.address);
        pinned.end_bytes -= freed == TH_NOWHERE ? 0 : freed;
        if (row->event.kind != TH_EVENT_ALLOC)
            continue;
        uint64_t size = th_min(row->block.size, TH_TRACE_MAX_BYTES - pinned.end_bytes);
        th_key_map_set(&sizes, row->block.address, size);
        pinned.start_bytes += row->is_shadow && pinned.start_bytes == pinned.peak_bytes ? size : 0;
        pinned.end_bytes += size;
        pinned.peak_bytes = th_max(pinned.peak_bytes, pinned.end_bytes);
    }
    th_key_map_release(&sizes);
    if (first)
        pinned.device_name = th_names_add_text(&b->trace->names, TH_SLICE(TH_MEMSCOPE_PINNED_NAME));
    return pinned;
}

static int by_value(const void *a, const void *b) {
    return TH_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* The driver's frees name no device. */
static void keep_rows_of(builder *b, owner chosen) {
    size_t kept = 0;
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        bool is_anywhere = row->event.kind == TH_EVENT_STEP ||
                           (row->event.kind == TH_EVENT_FREE && row->device == TALLY_UNSET);
        if (row->process != chosen.process || (row->device != chosen.device && !is_anywhere))
            continue;
        if (row->pool != TH_MEMSCOPE_HAL)
            TH_APPEND(b->addresses, row->block.address);
        b->rows.items[kept++] = *row;
    }
    b->rows.count = kept;
    th_sort(b->addresses.items, b->addresses.count, sizeof(uint64_t), by_value);
}

static bool holds_a_pool(const builder *b, const th_trace_block *range) {
    size_t low = 0, high = b->addresses.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (b->addresses.items[middle] >= range->address)
            high = middle;
        else
            low = middle + 1;
    }
    return low < b->addresses.count && b->addresses.items[low] - range->address < range->size;
}

static bool is_block(const builder *b, const th_memscope_row *row) {
    return row->event.kind != TH_EVENT_STEP && (row->pool != TH_MEMSCOPE_HAL) == b->has_pools;
}

/* Older releases of the tool leave a pool's total behind its segments, so the larger one counts. */
static void state_committed(builder *b, th_trace_event event, th_memscope_pool pool,
                            int64_t total) {
    if (total == TALLY_UNSET)
        return;
    b->totals[pool] = (uint64_t)total;
    uint64_t committed = 0;
    for (th_memscope_pool each = TH_MEMSCOPE_PTA; each < TH_MEMSCOPE_POOL_COUNT; each++)
        committed += b->totals[each];
    committed = th_max(committed, b->totals[TH_MEMSCOPE_HAL]);
    event.kind = TH_EVENT_COMMITTED;
    if (committed != b->committed || !b->has_totals)
        th_trace_add(b->trace, event, (th_trace_block){.size = committed});
    b->committed = committed;
    b->has_totals = true;
}

static bool is_shadow_alloc(const th_memscope_row *row) {
    return row->is_shadow && row->event.kind == TH_EVENT_ALLOC;
}

/* A pool's first recorded row says how much was in use before it. Blocks that have shadow rows or
 * are freed later are known one by one, and the rest becomes a single block. */
static void inherit(builder *b, th_memscope_pool pool) {
    const th_trace_event before = {.kind = TH_EVENT_INHERIT};
    th_key_map seen = {0};
    th_trace_block rest = {0};
    uint64_t known = 0;
    bool is_first = true;
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (!is_block(b, row) || row->pool != pool || row->device == TALLY_UNSET)
            continue;
        bool frees = row->event.kind == TH_EVENT_FREE, is_earlier = i < b->first_row;
        if (is_first && row->used != TALLY_UNSET && row->total != TALLY_UNSET) {
            uint64_t used = (uint64_t)row->used, size = row->block.size;
            rest = (th_trace_block){.size = frees ? used + size : used - th_min(used, size),
                                    .tag = row->block.tag};
            state_committed(b, before, pool, rest.size ? row->total : 0);
        }
        is_first &= is_earlier;
        if ((frees || is_earlier) && th_key_map_get(&seen, row->block.address) == TH_NOWHERE) {
            th_key_map_set(&b->live[pool], row->block.address,
                           th_trace_add(b->trace, before, row->block));
            known = th_min(known + row->block.size, TH_TRACE_MAX_BYTES);
        }
        th_key_map_set(&seen, row->block.address, i);
    }
    rest.size -= th_min(rest.size, known);
    if (rest.size)
        th_trace_add(b->trace, before, rest);
    th_key_map_release(&seen);
}

/* The tool makes up the FREE that it has missed only after the address has a new block. */
static bool frees_a_former_block(const builder *b, const th_memscope_row *row) {
    size_t block = th_key_map_get(&b->live[row->pool], row->block.address);
    size_t allocation = block == TH_NOWHERE ? TH_NOWHERE : th_key_map_get(&b->allocations, block);
    return row->is_shadow && row->event.kind == TH_EVENT_FREE && allocation != TH_NOWHERE &&
           row->allocation != TALLY_UNSET && allocation != (size_t)row->allocation;
}

/* A shadow row has no figures, but its block needs room in the pool. */
static int64_t total_after(builder *b, const th_memscope_row *row) {
    uint64_t *used = &b->used[row->pool];
    if (row->used != TALLY_UNSET)
        *used = (uint64_t)row->used;
    else if (row->event.kind == TH_EVENT_ALLOC)
        *used = th_min(*used + row->block.size, TH_TRACE_MAX_BYTES);
    else
        *used -= th_min(*used, row->block.size);
    return row->is_shadow && b->has_totals ? (int64_t)th_max(*used, b->totals[row->pool])
                                           : row->total;
}

static void apply_to_block(builder *b, const th_memscope_row *row) {
    if (frees_a_former_block(b, row))
        return;
    th_key_map *live = &b->live[row->pool];
    th_trace_event free_event = row->event;
    free_event.kind = TH_EVENT_FREE;
    free_event.block = th_key_map_take(live, row->block.address);
    bool was_live = free_event.block != TH_NOWHERE, allocates = row->event.kind == TH_EVENT_ALLOC;
    if (was_live)
        th_trace_add_event(b->trace, free_event);
    if (was_live == allocates && row->device != TALLY_UNSET && b->repairs++ == 0)
        b->first_repaired_line = row->event.origin;
    state_committed(b, row->event, row->pool, total_after(b, row));
    if (!allocates)
        return;
    size_t block = th_trace_add(b->trace, row->event, row->block);
    th_key_map_set(live, row->block.address, block);
    if (row->allocation != TALLY_UNSET)
        th_key_map_set(&b->allocations, block, (size_t)row->allocation);
}

static void apply_to_segment(builder *b, const th_memscope_row *row) {
    th_trace_event event = row->event;
    uint64_t total = b->totals[TH_MEMSCOPE_HAL];
    size_t known = th_key_map_take(&b->segments, row->block.address);
    if (known != TH_NOWHERE) {
        event.kind = TH_EVENT_UNMAP;
        total -= th_min(total, b->trace->blocks.items[known].size);
        th_trace_add(b->trace, event, b->trace->blocks.items[known]);
    }
    if (row->event.kind == TH_EVENT_ALLOC && holds_a_pool(b, &row->block)) {
        event.kind = TH_EVENT_SEGMENT;
        total = th_min(total + row->block.size, TH_TRACE_MAX_BYTES);
        th_key_map_set(&b->segments, row->block.address, th_trace_add(b->trace, event, row->block));
    }
    if (total != b->totals[TH_MEMSCOPE_HAL])
        state_committed(b, event, TH_MEMSCOPE_HAL, (int64_t)total);
}

/* The tool too follows only the kind of mark that it meets first. */
static void apply_to_step(builder *b, const th_memscope_row *row, bool follows_blocks) {
    bool is_first = !b->first_step;
    if (is_first)
        b->first_step = row;
    if (row->ends_step == b->first_step->ends_step &&
        (!is_first || (row->ends_step && follows_blocks)))
        th_trace_add(b->trace, row->event, row->block);
}

static void build(builder *b) {
    while (b->first_row < b->rows.count && is_shadow_alloc(&b->rows.items[b->first_row]))
        b->first_row++;
    for (th_memscope_pool pool = 0; pool < TH_MEMSCOPE_POOL_COUNT; pool++)
        inherit(b, pool);
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (row->event.kind == TH_EVENT_STEP)
            apply_to_step(b, row, i > b->first_row);
        else if (!is_block(b, row))
            apply_to_segment(b, row);
        else if (i >= b->first_row)
            apply_to_block(b, row);
    }
    if (b->repairs)
        th_trace_warn(b->trace,
                      "the dump contradicts itself: %zu row%s allocating a live block or freeing a "
                      "free one (first on line %" PRIu64
                      "); the older block is freed first, and a second free is skipped",
                      b->repairs, th_plural(b->repairs), b->first_repaired_line);
}

bool th_read_memscope(th_slice content, uint64_t device, th_trace *trace, th_message *error) {
    builder b = {.trace = trace};
    owner chosen = {0};
    trace->format = TH_FORMAT_MEMSCOPE;
    bool done = th_read_memscope_rows(content, trace, &b.rows, error) &&
                choose_owner(&b, device, &chosen, error);
    if (done) {
        if (chosen.device != TH_MEMSCOPE_HOST)
            trace->pinned = measure_pinned(&b, chosen.process);
        keep_rows_of(&b, chosen);
        th_find_memscope_workspaces(&b.rows, trace);
        build(&b);
    }
    for (th_memscope_pool pool = 0; pool < TH_MEMSCOPE_POOL_COUNT; pool++)
        th_key_map_release(&b.live[pool]);
    th_key_map_release(&b.segments);
    th_key_map_release(&b.allocations);
    free(b.addresses.items);
    free(b.rows.items);
    return done;
}
