/* The steps that hold memory. The simulated device judges each write to it. */
#include "program_state.h"

enum { HOST_PATTERN = 0x5a, HOST_STRIDE = 64 * 1024 };

static slot *slot_of(step now) {
    return &p.slots[now.slot % SLOTS];
}

static th_span span_of(const slot *held) {
    return (th_span){th_address_of(held->block), (uint64_t)held->size};
}

static void write_on(tally_stream stream, th_span span) {
    require_ok(tally_sim_launch(p.device, stream, TALLY_SIM_WRITE, th_pointer_to(span.address),
                                span.size));
}

/* True if the range belongs to the graph, whose launches write to it until the graph ends. */
static bool join_graph(const tally_allocator *pool, tally_stream stream, th_span span) {
    const bool joins = p.is_entered && stream == GRAPH_STREAM && pool == p.layers[BUILT_IN];
    if (joins && p.graph_size < GRAPH_RANGES)
        p.graph_ranges[p.graph_size++] = span;
    return joins;
}

static void check_apart(th_span span) {
    for (const slot *other = p.slots; other < p.slots + SLOTS; other++)
        require(other->block == NULL || !th_span_overlaps(span, span_of(other)));
    for (size_t i = 0; i < STREAMS; i++)
        require(p.workspaces[i].size == 0 || !th_span_overlaps(span, p.workspaces[i]));
}

void allocate(step now) {
    if (slot_of(now)->block != NULL)
        return;
    slot made = {.size = size_of(now),
                 .maker = layer_at(p.route),
                 .last_writer = stream_of(now),
                 .users = 1U << now.stream % STREAMS};
    made.pool = p.layers[made.maker == p.layers[SECOND_POOL] ? SECOND_POOL : BUILT_IN];
    const uint64_t size = (uint64_t)made.size;
    const uint64_t alignment = now.stream >= 128 ? UINT64_C(1) << now.stream % 23 : 0;
    if (!WORKS(p.route == FRONT_DOOR
                   ? tally_default_alloc(p.device, size, alignment, made.last_writer, &made.block)
                   : tally_alloc(made.maker, size, alignment, made.last_writer, &made.block))) {
        require(made.block == NULL);
        return;
    }
    require(alignment == 0 || th_address_of(made.block) % alignment == 0);
    check_apart(span_of(&made));
    made.is_private = join_graph(made.pool, made.last_writer, span_of(&made));
    made.maker = p.route == FRONT_DOOR ? NULL : made.maker;
    *slot_of(now) = made;
}

void release(step now) {
    slot *held = slot_of(now);
    if (held->block != NULL && WORKS(held->maker != NULL ? tally_free(held->maker, held->block)
                                                         : tally_default_free(held->block)))
        held->block = NULL;
}

void share(step now) {
    slot *held = slot_of(now);
    if (held->block == NULL || held->is_private || held->has_lost_a_stream ||
        !WORKS(tally_declare_use(held->pool, held->block, stream_of(now))))
        return;
    require_ok(tally_sim_order(p.device, stream_of(now), held->last_writer));
    held->last_writer = stream_of(now);
    held->users |= 1U << now.stream % STREAMS;
}

static tally_status make_mistake(const slot *held, unsigned which) {
    tally_allocator *maker = held->maker != NULL ? held->maker : held->pool;
    void *block = NULL;
    switch (which % 7) {
    case 0:
        return tally_free(maker, (char *)held->block + 1);
    case 1:
        return tally_default_free((char *)held->block + 1);
    case 2:
        return tally_allocator_destroy(held->pool == p.layers[BUILT_IN] ? held->pool : NULL);
    case 3:
        return tally_alloc(maker, 1, 3, NULL, &block);
    case 4:
        return tally_private_pool_release(maker, UINT64_MAX);
    case 5:
        return tally_pin(maker, held->block, UINT64_MAX);
    default:
        return tally_configure(maker, "limit:1,nonsense:1");
    }
}

void misuse(step now) {
    const slot *held = slot_of(now);
    if (held->block == NULL)
        return;
    const tally_stats before = stats_of(held->pool);
    require(make_mistake(held, now.amount) != TALLY_OK);
    assert_same_stats(stats_of(held->pool), before);
}

void resize_on_host(step now) {
    const size_t size = (size_t)(size_of(now) % (8 * MIB)) + 1;
    void *block = p.host_block;
    if (!WORKS(tally_host_resize(&block, size))) {
        require(block == p.host_block);
        return;
    }
    p.host_block = block;
    for (size_t at = th_round_up(p.host_size, HOST_STRIDE); at < size; at += HOST_STRIDE)
        p.host_block[at] = HOST_PATTERN;
    p.host_size = size;
}

void retire(step now) {
    const unsigned index = now.stream % STREAMS;
    if (index == 0 || stream_of(now) == GRAPH_STREAM || p.workspaces[index].size > 0 ||
        !WORKS(tally_retire_stream(p.layers[BUILT_IN], stream_of(now))))
        return;
    for (slot *held = p.slots; held < p.slots + SLOTS; held++)
        held->has_lost_a_stream |= held->users >> index & 1;
}

void toggle_capture(step now) {
    tally_allocator *pool = p.layers[BUILT_IN];
    if (p.is_entered)
        p.is_entered = !WORKS(tally_private_pool_leave(pool, GRAPH_STREAM));
    else if (p.workspaces[(uintptr_t)GRAPH_STREAM].size == 0 &&
             (p.graph != 0 || WORKS(tally_private_pool_create(pool, &p.graph))))
        p.is_entered = WORKS(tally_private_pool_enter(pool, p.graph, GRAPH_STREAM,
                                                      now.amount % 2 ? 0 : TALLY_ENTER_TO_CAPTURE));
}

void end_graph(step now) {
    (void)now;
    if (p.graph != 0 && !p.is_entered &&
        WORKS(tally_private_pool_release(p.layers[BUILT_IN], p.graph)))
        p.graph = p.graph_size = 0;
}

void toggle_workspace(step now) {
    tally_allocator *pool = p.layers[BUILT_IN];
    th_span *held = &p.workspaces[now.stream % STREAMS];
    const uint64_t size = (uint64_t)size_of(now);
    void *start = NULL;
    if (held->size > 0) {
        held->size = WORKS(tally_workspace_release(pool, stream_of(now))) ? 0 : held->size;
    } else if (WORKS(tally_workspace_acquire(pool, stream_of(now), size, &start))) {
        const th_span span = {th_address_of(start), size};
        check_apart(span);
        (void)join_graph(pool, stream_of(now), span);
        *held = span;
    }
}

void toggle_pin(step now) {
    const slot *held = slot_of(now);
    if (p.pin.size > 0) {
        require(WORKS(tally_unpin(p.pinned_pool, th_pointer_to(p.pin.address), p.pin.size)));
        p.pin.size = 0;
    } else if (held->block != NULL &&
               WORKS(tally_pin(held->pool, held->block, (uint64_t)held->size))) {
        p.pin = span_of(held);
        p.pinned_pool = held->pool;
    }
}

void check_blocks(void) {
    for (const slot *held = p.slots; held < p.slots + SLOTS; held++) {
        if (held->block == NULL)
            continue;
        tally_location location = TALLY_INIT(tally_location);
        require_ok(tally_locate(held->pool, held->block, &location));
        if (!held->has_lost_a_stream)
            write_on(held->last_writer, span_of(held));
    }
    for (uintptr_t i = 0; i < STREAMS; i++)
        write_on(stream_number(i), p.workspaces[i]);
    for (size_t i = 0; i < p.graph_size; i++)
        write_on(GRAPH_STREAM, p.graph_ranges[i]);
    for (size_t at = 0; at < p.host_size; at += HOST_STRIDE)
        require(p.host_block[at] == HOST_PATTERN);
}

void end_blocks(void) {
    for (uint8_t i = 0; i < (uint8_t)SLOTS; i++)
        release((step){.slot = i});
    for (uint8_t i = 0; i < (uint8_t)STREAMS; i++)
        if (p.workspaces[i].size > 0)
            toggle_workspace((step){.stream = i});
    if (p.is_entered)
        toggle_capture((step){0});
    end_graph((step){0});
    toggle_pin((step){0});
    require_ok(tally_default_free(p.host_block));
}
