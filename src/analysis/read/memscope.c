#include "analysis/read/memscope.h"

#include "analysis/read/memscope_rows.h"

#include <inttypes.h>

typedef struct builder {
    th_trace *trace;
    th_memscope_rows rows;
    bool has_pools;
    TH_ARRAY(uint64_t) addresses; /* of the pools' blocks, in order */
    th_key_map live[TH_MEMSCOPE_POOL_COUNT], segments;
    uint64_t totals[TH_MEMSCOPE_POOL_COUNT]; /* that of HAL is the sum of the segments */
    bool has_totals;
    uint64_t committed;
    size_t repairs;
    uint64_t first_repaired_line;
} builder;

/* A dump may hold several processes, and each touches the others' devices a little. */
typedef struct owner {
    int64_t process, device;
    size_t pool_rows, rows;
} owner;

static bool choose_owner(builder *b, uint64_t wanted, owner *best, th_message *error) {
    TH_ARRAY(owner) owners = {0};
    th_key_map numbers = {0}, devices = {0};
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (row->event.kind == TH_EVENT_STEP || row->device == TALLY_UNSET)
            continue;
        th_key_map_set(&devices, (uint64_t)row->device, 0);
        uint64_t key = (uint64_t)row->process << 32 ^ (uint64_t)row->device;
        size_t number = th_key_map_get(&numbers, key);
        if (number >= owners.count) {
            th_key_map_set(&numbers, key, number = owners.count);
            TH_APPEND(owners, ((owner){row->process, row->device, 0, 0}));
        }
        owner *o = &owners.items[number];
        o->rows++;
        o->pool_rows += row->pool != TH_MEMSCOPE_HAL;
        if ((wanted == TH_BUSIEST_DEVICE || wanted == (uint64_t)o->device) &&
            (o->pool_rows != best->pool_rows ? o->pool_rows > best->pool_rows
                                             : o->rows > best->rows))
            *best = *o;
    }
    b->trace->device_count = devices.count;
    b->trace->device = (uint64_t)best->device;
    b->has_pools = best->pool_rows > 0;
    free(owners.items);
    th_key_map_release(&numbers);
    th_key_map_release(&devices);
    if (!b->trace->device_count)
        return th_refuse(error,
                         "the msMemScope dump is empty: it has no MALLOC or FREE of device memory");
    return best->rows || th_refuse(error, "the dump has nothing on device %" PRIu64, wanted);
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

/* A pool's first row says how much was in use before it. Blocks that are freed later are known one
 * by one, and the rest becomes a single block. */
static void inherit(builder *b, th_memscope_pool pool) {
    const th_trace_event before = {.kind = TH_EVENT_INHERIT};
    th_key_map seen = {0};
    th_trace_block rest = {0};
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (!is_block(b, row) || row->pool != pool || row->device == TALLY_UNSET)
            continue;
        bool frees = row->event.kind == TH_EVENT_FREE;
        if (!seen.count && row->used != TALLY_UNSET && row->total != TALLY_UNSET) {
            uint64_t used = (uint64_t)row->used, size = row->block.size;
            rest = (th_trace_block){.size = frees ? used + size : used - th_min(used, size),
                                    .tag = row->block.tag};
            state_committed(b, before, pool, rest.size ? row->total : 0);
        }
        if (frees && th_key_map_get(&seen, row->block.address) == TH_NOWHERE) {
            th_key_map_set(&b->live[pool], row->block.address,
                           th_trace_add(b->trace, before, row->block));
            rest.size -= th_min(rest.size, row->block.size);
        }
        th_key_map_set(&seen, row->block.address, i);
    }
    if (rest.size)
        th_trace_add(b->trace, before, rest);
    th_key_map_release(&seen);
}

static void apply_to_block(builder *b, const th_memscope_row *row) {
    th_key_map *live = &b->live[row->pool];
    th_trace_event free_event = row->event;
    free_event.kind = TH_EVENT_FREE;
    free_event.block = th_key_map_take(live, row->block.address);
    bool was_live = free_event.block != TH_NOWHERE, allocates = row->event.kind == TH_EVENT_ALLOC;
    if (was_live)
        th_trace_add_event(b->trace, free_event);
    if (was_live == allocates && row->device != TALLY_UNSET && b->repairs++ == 0)
        b->first_repaired_line = row->event.origin;
    state_committed(b, row->event, row->pool, row->total);
    if (allocates)
        th_key_map_set(live, row->block.address, th_trace_add(b->trace, row->event, row->block));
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

static void build(builder *b) {
    for (th_memscope_pool pool = 0; pool < TH_MEMSCOPE_POOL_COUNT; pool++)
        inherit(b, pool);
    bool is_in_a_step = false;
    for (size_t i = 0; i < b->rows.count; i++) {
        const th_memscope_row *row = &b->rows.items[i];
        if (is_block(b, row))
            apply_to_block(b, row);
        else if (row->event.kind != TH_EVENT_STEP)
            apply_to_segment(b, row);
        else if (is_in_a_step)
            th_trace_add(b->trace, row->event, row->block);
        else
            is_in_a_step = true;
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
        keep_rows_of(&b, chosen);
        build(&b);
    }
    for (th_memscope_pool pool = 0; pool < TH_MEMSCOPE_POOL_COUNT; pool++)
        th_key_map_release(&b.live[pool]);
    th_key_map_release(&b.segments);
    free(b.addresses.items);
    free(b.rows.items);
    return done;
}
