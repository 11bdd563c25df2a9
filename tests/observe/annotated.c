/* `annotated TOOL [OPTIONS]` runs pools under a stand-in tool, and aborts unless the tool's totals
 * are the books' after every call. It prints what the tool has heard. */
#include "pool/core/mapping_table.h"
#include "pool/core/state.h"
#include "tool_model.h"
#include "workload.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <tallyheap/events.h>

static const char *tool_path, *options;
static ranges mappings;
static int64_t spanning_blocks, stitched_moments;

static void follow_mappings(void *context, const tally_event *event) {
    (void)context;
    const range span = {event->address, event->size};
    if (event->kind == TALLY_EVENT_MAP)
        ranges_add(&mappings, span);
    else if (event->kind == TALLY_EVENT_UNMAP)
        (void)ranges_remove(&mappings, span.address);
    else if (event->kind == TALLY_EVENT_ALLOC)
        spanning_blocks += ranges_touching(&mappings, span) > 1;
}

/* NULL unless the library has loaded the tool and spoken to it. */
static const tool_model *find_tool(void) {
    void *library = dlopen(tool_path, RTLD_NOW | RTLD_NOLOAD);
    const tool_model *model = library ? dlsym(library, "tool") : NULL;
    return model && model->domains > 0 ? model : NULL;
}

/* A request that fails can leave an extent without an address, or with one not yet opened. */
static int64_t unmapped_bytes(const rig *r) {
    int64_t bytes = 0;
    const th_pool *pool = th_pool_beneath(r->pool);
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        TH_MAPPINGS_EACH(mapping, region, region->span)
            if (mapping->extent->active_mapping == mapping && !mapping->is_accessible)
                bytes += (int64_t)mapping->span.size;
    }
    TH_LIST_EACH(th_extent, extent, &pool->memory.unmapped_extents)
        bytes += (int64_t)extent->size;
    return bytes;
}

static bool is_msmemscope(const tool_model *model) {
    return strcmp(model->domain, "ptaCaching") == 0;
}

static void compare(const tool_model *model, const rig *r) {
    const tally_stats stats = stats_of(r->pool);
    const int64_t committed = stats.committed.all.current;
    const bool is_nvtx = !dlsym(dlopen(tool_path, RTLD_NOW), "mstxDomainCreateA");
    stitched_moments += ranges_total(&mappings) > committed;
    if (is_msmemscope(model)) {
        const int64_t workspaces = (int64_t)th_pool_beneath(r->pool)->account.workspace_bytes;
        require(ranges_total(&model->regions) == stats.allocated.all.current - workspaces);
        require(model->reserved_total == committed - workspaces);
        require(model->workspace_total == workspaces && model->workspaces.count == 0);
        return;
    }
    require(ranges_total(&model->regions) ==
            (is_nvtx ? stats.requested : stats.allocated).all.current);
    require((int64_t)model->regions.count == stats.blocks.all.current);
    require(ranges_total(&model->heaps) == committed - unmapped_bytes(r));
}

static int64_t run(rig_backend backend, bool is_aliasing) {
    rig r =
        rig_open(backend, is_aliasing ? WORKLOAD_DEVICE : WORKLOAD_DEVICE ",aliasing:False", NULL);
    require_ok(tally_configure(r.pool, options));
    tally_subscription *subscription = NULL;
    require_ok(tally_subscribe(r.pool, follow_mappings, NULL, &subscription));
    const tool_model *model = find_tool();
    workload work = {.rig = &r, .random = 3};
    for (int i = 0; i < 3000 && model; i++) {
        workload_step(&work);
        compare(model, &r);
    }
    require_ok(tally_step(TALLY_EVENT_IS_AUTOMATIC));
    require_ok(tally_step(0));
    workload_end(&work);
    const int64_t allocs = stats_of(r.pool).num_allocs;
    rig_close(&r);
    require_ok(tally_unsubscribe(subscription));
    return allocs;
}

int main(int argc, char **argv) {
    require(argc > 1);
    tool_path = argv[1];
    options = argc > 2 ? argv[2] : "";
    const int64_t allocs = run(RIG_SIM, true) + run(RIG_SIM, false) + run(RIG_SIM_PLAIN, false);
    void *on_the_host = NULL;
    require_ok(tally_default_alloc(TALLY_CPU, 1, 0, NULL, &on_the_host));
    const tool_model *model = find_tool();
    if (model) {
        /* No region was registered a second time, and none for the host. */
        require(is_msmemscope(model) ? model->regions_ever < allocs && model->workspaces_ever > 0
                                     : model->regions_ever == allocs);
        require(model->regions.count + model->heaps.count == 0);
        require(spanning_blocks > 0 && stitched_moments > 0);
        printf("%s: %" PRId64 " domain, %" PRId64 " injection, %" PRId64 " steps\n", model->domain,
               model->domains, model->attachments, model->steps_ended);
    }
    return 0;
}
