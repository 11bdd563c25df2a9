#include "base/status.h"
#include "program_state.h"
#include "support/scratch.h"

program p;

static tally_sim_report report(void) {
    tally_sim_report now = TALLY_INIT(tally_sim_report);
    require_ok(tally_sim_get_report(p.device, &now));
    return now;
}

void begin_call(void) {
    th_clear_message();
    host_watch(true);
}

bool end_call(tally_status status) {
    host_watch(false);
    if (status == TALLY_OK)
        return true;
    const bool host_has_failed = host_failures() > p.earlier_host_failures;
    require(tally_last_error()[0] != '\0');
    if (status == TALLY_ERROR_DRIVER)
        require(host_has_failed || report().injected_failures > 0);
    else if (status != TALLY_ERROR_OUT_OF_MEMORY)
        require(host_has_failed &&
                (status == TALLY_ERROR_HOST_MEMORY || status == TALLY_ERROR_FILE ||
                 status == TALLY_ERROR_UNSUPPORTED));
    p.result.refusals++;
    p.result.ooms += status == TALLY_ERROR_OUT_OF_MEMORY;
    return false;
}

int64_t size_of(step now) {
    if (now.amount >= 128)
        return (now.amount - INT64_C(128)) * 16001 + 1;
    return now.amount == 0 ? 4 * KIB : now.amount * MIB;
}

tally_stream stream_of(step now) {
    return stream_number(now.stream % STREAMS);
}

static tally_status pass_alloc(void *inner, uint64_t size, uint64_t alignment, tally_stream stream,
                               void **pointer) {
    return tally_alloc(inner, size, alignment, stream, pointer);
}

static tally_status pass_free(void *inner, void *pointer, uint64_t size, tally_stream stream) {
    (void)size, (void)stream;
    return tally_free(inner, pointer);
}

static tally_status make_layer(layer which, tally_allocator **made) {
    tally_allocator *inner = p.layers[BUILT_IN];
    const tally_allocator_callbacks callbacks = {.struct_size = sizeof callbacks,
                                                 .context = inner,
                                                 .inner = inner,
                                                 .alloc = pass_alloc,
                                                 .free = pass_free};
    if (which == SECOND_POOL)
        return tally_pool_create(p.device, "cache_limit:8MiB", made);
    if (which == LIMITED)
        return tally_limit_create(p.layers[COUNTING] != NULL ? p.layers[COUNTING] : inner, 24 * MIB,
                                  made);
    return which == COUNTING ? tally_counting_create(inner, made)
                             : tally_allocator_create(&callbacks, made);
}

tally_allocator *layer_at(layer which) {
    if (which == FRONT_DOOR)
        return p.layers[p.is_overridden ? SECOND_POOL : BUILT_IN];
    if (p.layers[which] == NULL && !WORKS(make_layer(which, &p.layers[which])))
        require(p.layers[which] == NULL);
    return p.layers[which];
}

static void route(step now) {
    const layer wanted = now.amount % LAYER_COUNT;
    p.route = layer_at(wanted) != NULL ? wanted : BUILT_IN;
}

static void trim(step now) {
    (void)now;
    WORKS(tally_trim(layer_at(p.route)));
}

static void configure(step now) {
    static const char *const options[] = {"cache_limit:4MiB", "cache_limit:none", "limit:32MiB",
                                          "limit:none",       "stitch:False",     "stitch:True",
                                          "host_wait:False",  "host_wait:True"};
    WORKS(tally_configure(layer_at(p.route), options[now.amount % COUNT_OF(options)]));
}

static void finish(step now) {
    require_ok(tally_sim_finish(p.device, stream_of(now)));
}

static void toggle_override(step now) {
    (void)now;
    tally_allocator *pool = layer_at(SECOND_POOL);
    if (pool != NULL)
        p.is_overridden ^=
            WORKS(tally_set_device_override(p.device, p.is_overridden ? NULL : pool, NULL));
}

static void fail_driver(step now) {
    require_ok(tally_sim_fail(p.device, 1U + now.slot, now.amount,
                              now.stream % 2 ? TALLY_ERROR_DRIVER : TALLY_ERROR_OUT_OF_MEMORY));
}

static void fail_host(step now) {
    host_fail(1U + now.slot, now.amount);
}

static step_taker *const takers[ACTION_COUNT] = {
    [ALLOC] = allocate,
    [FREE] = release,
    [SHARE] = share,
    [MISUSE] = misuse,
    [HOST_RESIZE] = resize_on_host,
    [ROUTE] = route,
    [TRIM] = trim,
    [CONFIGURE] = configure,
    [FINISH] = finish,
    [RETIRE] = retire,
    [CAPTURE] = toggle_capture,
    [END_GRAPH] = end_graph,
    [WORKSPACE] = toggle_workspace,
    [PIN] = toggle_pin,
    [OVERRIDE] = toggle_override,
    [SCOPE] = toggle_scope,
    [THREAD_TAG] = tag_thread,
    [BLOCK_TAG] = tag_block,
    [SUBSCRIBE] = toggle_subscription,
    [RECORD] = toggle_recording,
    [ARENA] = toggle_arena,
    [READ_TOTALS] = read_totals,
    [FAIL_DRIVER] = fail_driver,
    [FAIL_HOST] = fail_host,
};

static void check(void) {
    check_blocks();
    int64_t committed = 0;
    for (layer each = BUILT_IN; each < FRONT_DOOR; each++) {
        if (p.layers[each] != NULL) {
            require_ok(tally_verify(p.layers[each]));
            committed += each <= SECOND_POOL ? committed_of(p.layers[each]) : 0;
        }
    }
    tally_totals totals = TALLY_INIT(tally_totals);
    require_ok(tally_get_totals(p.device, &totals));
    const tally_sim_report device = report();
    assert_string_equal(device.first_misuse, "");
    assert_is(committed + (p.has_arena ? PAGE : 0), device.used_bytes);
    assert_is(totals.committed_bytes, device.used_bytes);
    check_watchers(committed);
}

/* Once the faults end, everything can be given back, and the whole device can be had again. */
static void end(void) {
    const outcome reached = {p.result.refusals, p.result.ooms, report()};
    host_fail(1, 0);
    require_ok(tally_sim_fail(p.device, 1, 0, TALLY_OK));
    end_blocks();
    end_watchers();
    require_ok(tally_set_device_override(p.device, NULL, NULL));
    for (layer each = FOREIGN; each > BUILT_IN; each--)
        require_ok(p.layers[each] != NULL ? tally_allocator_destroy(p.layers[each]) : TALLY_OK);
    tally_allocator *pool = p.layers[BUILT_IN];
    tally_budget budget = TALLY_INIT(tally_budget);
    require_ok(tally_get_budget(p.device, TALLY_UNSET, 0, &budget));
    require_ok(tally_configure(pool, "limit:none,host_wait:True"));
    warm_cache(pool, budget.capacity_bytes);
    require_ok(tally_trim(pool));
    const tally_sim_report last = report();
    assert_is(last.used_bytes + last.reserved_bytes + last.live_events + last.misuses, 0);
    require_ok(tally_device_close(p.device));
    require_ok(tally_device_close(TALLY_CPU));
    p.result = reached;
}

outcome run_program(const char *device_options, driver_fault fault, const step *steps,
                    size_t count) {
    (void)scratch_folder();
    p = (program){.earlier_host_failures = host_failures()};
    if (!WORKS(tally_sim_open(device_options, &p.device))) {
        host_fail(1, 0);
        return p.result;
    }
    require_ok(tally_default_allocator(p.device, &p.layers[BUILT_IN]));
    require_ok(tally_sim_fail(p.device, fault.nth, fault.count, fault.status));
    for (size_t i = 0; i < count; i++) {
        takers[steps[i].action % ACTION_COUNT](steps[i]);
        check();
    }
    end();
    return p.result;
}
