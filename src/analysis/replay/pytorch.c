/* A model of PyTorch's caching allocator, as installed and with expandable_segments:True. Its rules
 * are those of c10/cuda/CUDACachingAllocator.cpp with every other setting at its default, and
 * bench/pytorch_model.py checks it against that code.
 *
 * Each stream has a lane for small requests and one for large, in each private pool and outside
 * them. A lane owns segments, each a ring of blocks whose addresses count from the segment's start.
 * An expandable segment is a reservation, in which the addresses without memory are gaps.
 * Where PyTorch goes by address, the newest segment is taken to lie lowest, as mmap places it. */
#include "analysis/replay/subject.h"
#include "analysis/support/key_map.h"
#include "analysis/support/memory.h"
#include "place/carve.h"

#define BLOCK_UNIT UINT64_C(512)
#define LARGEST_SMALL TH_MIB
#define SMALL_SEGMENT (2 * TH_MIB)
#define LARGE_SEGMENT (20 * TH_MIB)
#define SMALLEST_OWN_SEGMENT (10 * TH_MIB)
/* Far beyond any trace, and within the sizes that an index takes. */
#define LARGEST_DEVICE (UINT64_C(1) << 57)

#define GAP TH_BLOCK_CLAIMED

typedef TH_ARRAY(th_block *) block_list;

static void add_to(block_list *list, th_block *block) {
    list->items =
        th_make_room((void *)list->items, &list->capacity, list->count + 1, sizeof(th_block *));
    list->items[list->count++] = block;
}

typedef struct lane {
    th_index cached;
    block_list gaps; /* by address */
    struct lane *next_of_stream;
    size_t stream; /* among the model's */
    uint16_t private_pool;
    bool is_small;
} lane;

typedef struct th_region {
    th_ranked among_equals;
    uint64_t number;
    lane *lane;
    th_block edge;
    bool was_mapped;
} segment;

typedef struct stream {
    lane *lanes;
    uint64_t busy_until;
} stream;

typedef struct model {
    th_subject subject;
    th_replay_options options;
    bool is_expandable;
    TH_ARRAY(stream) streams;
    th_key_map stream_by_handle;
    th_bump bump;
    th_records records;
    uint64_t segments_made;
    uint64_t requested, allocated, committed;
    uint64_t now; /* counts launches of work, which ends `lag` launches later */
    th_replay_pass pass;
} model;

/* ---- The device ---- */

static void launch(model *m, size_t on) {
    m->streams.items[on].busy_until = ++m->now + m->options.lag;
}

/* For the streams from `first` up to `end`. */
static void wait_for(model *m, size_t first, size_t end) {
    bool was_busy = false;
    for (size_t i = first; i < end; i++) {
        was_busy |= m->streams.items[i].busy_until > m->now;
        m->streams.items[i].busy_until = 0;
    }
    m->pass.host_waits += was_busy;
}

static uint64_t device_free(const model *m) {
    return m->options.capacity - m->committed;
}

static void commit(model *m, uint64_t size) {
    m->committed += size;
    m->pass.peak_committed_bytes =
        (int64_t)th_max((uint64_t)m->pass.peak_committed_bytes, m->committed);
}

/* ---- Segments ---- */

static uint64_t page_of(const lane *l) {
    return l->is_small ? SMALL_SEGMENT : LARGE_SEGMENT;
}

static uint64_t pages_for(const lane *l, uint64_t size) {
    return (size + page_of(l) - 1) / page_of(l);
}

/* For the next cut. */
static th_records *with_spare(model *m) {
    if (!th_records_has_spare(&m->records))
        th_records_give(&m->records, th_bump_take(&m->bump, sizeof(th_block)));
    return &m->records;
}

/* Returns its one block, which is free. */
static th_block *add_segment(model *m, lane *l, uint64_t size) {
    segment *added = th_zeroed(1, sizeof *added);
    uint64_t number = m->segments_made++;
    *added = (segment){
        {m->options.oldest_first ? number : ~number}, number, l, .edge = {.region = added}};
    return th_ring_open(&l->cached, with_spare(m), &added->edge, (th_span){0, size});
}

static void drop_segment(model *m, th_block *only) {
    free(only->region);
    th_records_give(&m->records, only);
}

static th_block *allocate_segment(model *m, lane *l, uint64_t size) {
    size = size < SMALLEST_OWN_SEGMENT ? page_of(l) : th_round_up(size, SMALL_SEGMENT);
    m->pass.driver_calls++;
    if (size > device_free(m))
        return NULL;
    commit(m, size);
    return add_segment(m, l, size);
}

static void free_segment(model *m, lane *l, th_block *only) {
    m->pass.driver_calls++;
    wait_for(m, 0, m->streams.count);
    m->committed -= only->size;
    th_index_remove(&l->cached, only);
    drop_segment(m, only);
}

/* ---- Expandable segments ---- */

static int by_address(const void *left, const void *right) {
    const th_block *a = *(th_block *const *)left, *b = *(th_block *const *)right;
    return a->region != b->region ? TH_COMPARE(b->region->number, a->region->number)
                                  : TH_COMPARE(a->address, b->address);
}

static void sort_gaps(lane *l) {
    th_sort((void *)l->gaps.items, l->gaps.count, sizeof(th_block *), by_address);
}

static void reserve(model *m, lane *l) {
    uint64_t addresses = m->options.capacity + m->options.capacity / 8;
    m->pass.driver_calls++;
    th_block *gap = add_segment(m, l, pages_for(l, addresses) * page_of(l));
    th_index_remove(&l->cached, gap);
    gap->state = GAP;
    add_to(&l->gaps, gap);
    sort_gaps(l);
}

static th_block *with_free_front(th_block *gap) {
    return gap->before->state == TH_BLOCK_FREE ? gap->before : gap;
}

static bool has_addresses(const th_block *block, uint64_t size) {
    for (; block->state == TH_BLOCK_FREE || block->state == GAP; block = block->after) {
        if (block->size >= size)
            return true;
        size -= block->size;
    }
    return false;
}

/* Maps whole pages at the start of a gap, all or none. Returns the free block that has them. */
static th_block *map(model *m, lane *l, size_t gap_index, uint64_t size) {
    th_block *gap = l->gaps.items[gap_index];
    uint64_t pages = pages_for(l, th_min(size, gap->size)), mapped = pages * page_of(l);
    if (mapped > device_free(m)) {
        /* It creates pages until the driver refuses one, and releases them again. They never count
         * as reserved. */
        m->pass.driver_calls += (int64_t)(2 * (device_free(m) / page_of(l)) + 1);
        return NULL;
    }
    /* Each page is created and mapped, and one call opens them all. */
    m->pass.driver_calls += (int64_t)(2 * pages + 1);
    commit(m, mapped);
    gap->region->was_mapped = true;
    if (mapped < gap->size)
        l->gaps.items[gap_index] = th_cut(with_spare(m), gap, mapped);
    else
        memmove((void *)&l->gaps.items[gap_index], (void *)&l->gaps.items[gap_index + 1],
                (--l->gaps.count - gap_index) * sizeof(th_block *));
    return th_merge(&l->cached, &m->records, gap, 0);
}

/* At the first gap around which enough addresses are unused. */
static th_block *expand(model *m, lane *l, uint64_t size) {
    size_t at = 0;
    while (at < l->gaps.count && !has_addresses(with_free_front(l->gaps.items[at]), size))
        at++;
    if (at == l->gaps.count) {
        reserve(m, l);
        at = 0;
    }
    th_block *block = with_free_front(l->gaps.items[at]);
    if (block->state == GAP)
        block = map(m, l, at, size);
    while (block && block->size < size)
        block = block->after->state == GAP ? map(m, l, at, size - block->size) : NULL;
    return block;
}

static void unmap(model *m, lane *l, th_block *block) {
    uint64_t start = pages_for(l, block->address) * page_of(l);
    uint64_t size = th_less(block->address + block->size, start) / page_of(l) * page_of(l);
    if (!size)
        return;
    /* Each page is unmapped and released. */
    m->pass.driver_calls += (int64_t)(2 * (size / page_of(l)));
    wait_for(m, l->stream, l->stream + 1);
    m->committed -= size;
    if (start > block->address) {
        th_block *front = th_carve(&l->cached, with_spare(m), block, start - block->address);
        front->state = TH_BLOCK_FREE;
        th_index_insert(&l->cached, front);
    }
    th_block *gap = th_carve(&l->cached, with_spare(m), block, size);
    gap->state = GAP;
    add_to(&l->gaps, gap);
}

/* Joins those that touch, and gives up each reservation that has lost the last of its memory. */
static void tidy_gaps(model *m, lane *l) {
    sort_gaps(l);
    size_t kept = 0;
    for (size_t i = 0; i < l->gaps.count; i++) {
        th_block *gap = l->gaps.items[i];
        for (; gap->after->state == GAP; i++) {
            gap->size += gap->after->size;
            th_ring_drop(&m->records, gap->after);
        }
        if (th_block_fills_region(gap) && gap->region->was_mapped) {
            m->pass.driver_calls++;
            drop_segment(m, gap);
        } else {
            l->gaps.items[kept++] = gap;
        }
    }
    l->gaps.count = kept;
}

/* ---- The cache ---- */

static void release_lane(model *m, lane *l) {
    block_list idle = {0};
    TH_INDEX_EACH(block, &l->cached, page_of(l) / 2)
        add_to(&idle, block);
    for (size_t i = 0; i < idle.count; i++)
        if (m->is_expandable)
            unmap(m, l, idle.items[i]);
        else if (th_block_fills_region(idle.items[i]))
            free_segment(m, l, idle.items[i]);
    free((void *)idle.items);
    tidy_gaps(m, l);
}

static void release(model *m, uint16_t private_pool) {
    for (size_t i = 0; i < m->streams.count; i++)
        for (lane *l = m->streams.items[i].lanes; l; l = l->next_of_stream)
            if (l->private_pool == private_pool)
                release_lane(m, l);
}

static size_t stream_of(model *m, uint64_t handle) {
    size_t number = th_key_map_get(&m->stream_by_handle, handle);
    if (number == TH_NOWHERE) {
        th_key_map_set(&m->stream_by_handle, handle, number = m->streams.count);
        TH_APPEND(m->streams, (stream){0});
    }
    return number;
}

static lane *lane_of(model *m, size_t on, uint16_t private_pool, bool is_small) {
    lane **at = &m->streams.items[on].lanes;
    while (*at && ((*at)->private_pool != private_pool || (*at)->is_small != is_small))
        at = &(*at)->next_of_stream;
    if (!*at) {
        *at = th_zeroed(1, sizeof **at);
        (*at)->stream = on;
        (*at)->private_pool = private_pool;
        (*at)->is_small = is_small;
    }
    return *at;
}

static uint64_t size_once_grown(const th_block *block) {
    return block->size + (block->after->state == GAP ? block->after->size : 0);
}

/* A block that could grow into a gap is passed over for a larger one that could not. */
static th_block *best_fit(const lane *l, uint64_t size) {
    th_block *best = th_index_fit(&l->cached, size);
    while (best && best->after->state == GAP) {
        th_block *next = th_index_larger(&l->cached, best);
        if (!next || size_once_grown(next) >= size_once_grown(best))
            break;
        best = next;
    }
    return best;
}

static th_block *ask_driver(model *m, lane *l, uint64_t size) {
    return m->is_expandable ? expand(m, l, size) : allocate_segment(m, l, size);
}

static tally_status run_out(model *m, const lane *l, const th_call *call) {
    const th_block *largest = th_index_largest(&l->cached);
    bool has_enough = m->allocated + call->size <= m->options.capacity;
    m->subject.oom = (tally_oom){.struct_size = sizeof(tally_oom),
                                 .verdict = has_enough ? TALLY_OOM_FRAGMENTED : TALLY_OOM_FULL,
                                 .request_bytes = (int64_t)call->size,
                                 .allocated_bytes = (int64_t)m->allocated,
                                 .cached_bytes = (int64_t)(m->committed - m->allocated),
                                 .committed_bytes = (int64_t)m->committed,
                                 .largest_free_bytes = largest ? (int64_t)largest->size : 0,
                                 .limit_bytes = TALLY_UNSET,
                                 .device_free_bytes = (int64_t)device_free(m),
                                 .device_total_bytes = (int64_t)m->options.capacity};
    return TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status allocate(model *m, const th_call *call, void **result) {
    uint64_t size = th_round_up(call->size, BLOCK_UNIT);
    lane *l = lane_of(m, stream_of(m, call->stream), call->private_pool, size <= LARGEST_SMALL);
    th_block *block = best_fit(l, size);
    if (!block)
        block = ask_driver(m, l, size);
    if (!block) {
        release(m, 0);
        block = ask_driver(m, l, size);
    }
    if (!block)
        return run_out(m, l, call);
    if (!l->is_small && !m->is_expandable && block->size - size <= LARGEST_SMALL)
        size = block->size;
    block = th_carve(&l->cached, with_spare(m), block, size);
    block->state = TH_BLOCK_LIVE;
    m->allocated += size;
    m->requested += call->size;
    m->pass.peak_requested_bytes =
        (int64_t)th_max((uint64_t)m->pass.peak_requested_bytes, m->requested);
    launch(m, l->stream);
    *result = block;
    return TALLY_OK;
}

static void free_block(model *m, const th_call *call, th_block *block) {
    lane *l = block->region->lane;
    launch(m, l->stream);
    m->allocated -= block->size;
    m->requested -= call->size;
    th_merge(&l->cached, &m->records, block, 0);
}

/* ---- The subject ---- */

static tally_status play(th_subject *subject, const th_call *call, void **block) {
    model *m = TH_CONTAINER(subject, model, subject);
    if (call->kind == TH_CALL_ALLOC && call->size)
        return allocate(m, call, block);
    if (call->kind == TH_CALL_FREE && *block) {
        free_block(m, call, *block);
        *block = NULL;
    }
    if (call->kind == TH_CALL_TRIM)
        release(m, call->private_pool);
    return TALLY_OK;
}

static tally_status end_pass(th_subject *subject, th_replay_pass *pass) {
    model *m = TH_CONTAINER(subject, model, subject);
    *pass = m->pass;
    m->pass = (th_replay_pass){.peak_committed_bytes = (int64_t)m->committed};
    return TALLY_OK;
}

static bool close_model(th_subject *subject, th_message *error) {
    model *m = TH_CONTAINER(subject, model, subject);
    for (size_t i = 0; i < m->streams.count; i++)
        for (lane *l = m->streams.items[i].lanes, *next; l; l = next) {
            next = l->next_of_stream;
            release_lane(m, l);
            for (size_t gap = 0; gap < l->gaps.count; gap++)
                if (th_block_fills_region(l->gaps.items[gap]))
                    drop_segment(m, l->gaps.items[gap]);
            free((void *)l->gaps.items);
            free(l);
        }
    bool is_empty = !m->committed || th_refuse(error, "the model of PyTorch has lost memory");
    free(m->streams.items);
    th_key_map_release(&m->stream_by_handle);
    th_bump_release(&m->bump);
    free(m);
    return is_empty;
}

th_subject *th_open_pytorch(th_replay_options options) {
    model *m = th_zeroed(1, sizeof *m);
    options.capacity = th_min(options.capacity, LARGEST_DEVICE);
    *m = (model){.subject = {.play = play, .end_pass = end_pass, .close = close_model},
                 .options = options,
                 .is_expandable = options.allocator == TH_ALLOCATOR_EXPANDABLE};
    return &m->subject;
}
