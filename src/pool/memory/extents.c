#include "pool/memory/extents.h"

#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/core/mapping_table.h"
#include "pool/core/unlocked.h"
#include "pool/memory/idle_list.h"
#include "pool/memory/regions.h"
#include "pool/order/capture.h"

#include <stdlib.h>

tally_status th_extent_create(th_pool *pool, th_size_class size_class, uint64_t size,
                              th_extent **created) {
    if (size > th_room_under_limit(pool))
        return TALLY_ERROR_OUT_OF_MEMORY;
    th_extent *extent = calloc(1, sizeof *extent);
    if (extent == NULL)
        return th_fail_host_memory();
    th_count_memory_call(pool);
    const tally_status status = th_driver_create(pool->driver, size, &extent->handle);
    if (status != TALLY_OK) {
        free(extent);
        return status;
    }
    extent->size = size;
    extent->generation = pool->account.generation;
    extent->size_class = size_class;
    th_list_append(&pool->memory.unmapped_extents, &extent->link);
    th_book_committed(pool, size_class, size);
    *created = extent;
    return TALLY_OK;
}

tally_status th_extent_release(th_pool *pool, th_extent *unmapped) {
    th_count_memory_call(pool);
    unmapped->is_leaving = true;
    const tally_status status = TH_UNLOCKED_BEFORE_CAPTURE(
        pool, th_driver_release(pool->driver, unmapped->handle, unmapped->size));
    unmapped->is_leaving = false;
    TH_TRY(status);
    th_book_released(pool, unmapped->size_class, unmapped->size, unmapped->generation);
    th_list_remove(&pool->memory.unmapped_extents, &unmapped->link);
    free(unmapped);
    return TALLY_OK;
}

/* Behind a handle, the pool's addresses are invented. */
static uint64_t drivers_address(const th_region *region, uint64_t address) {
    return region->handle + (address - region->span.address);
}

tally_status th_mapping_add(th_pool *pool, th_region *region, uint64_t address, th_extent *extent) {
    TH_TRY(th_mapping_table_reserve(&region->mappings, (th_span){address, extent->size}));
    th_mapping *mapping = calloc(1, sizeof *mapping);
    if (mapping == NULL)
        return th_fail_host_memory();
    th_count_memory_call(pool);
    const tally_status status = TH_DRIVER_CALL(pool->driver, map, drivers_address(region, address),
                                               extent->size, extent->handle);
    if (status != TALLY_OK) {
        free(mapping);
        return status;
    }
    *mapping = (th_mapping){.span = {address, extent->size},
                            .extent = extent,
                            .region = region,
                            .is_accessible = pool->driver->table.set_access == NULL};
    if (extent->mappings.first == NULL) {
        th_list_remove(&pool->memory.unmapped_extents, &extent->link);
        extent->active_mapping = mapping;
    } else {
        mapping->counts_users = true;
    }
    th_list_append(&extent->mappings, &mapping->link);
    th_mapping_table_insert(&region->mappings, mapping);
    region->backed_end = th_max(region->backed_end, th_span_end(&mapping->span));
    extent->open_mappings++;
    pool->memory.mapped += extent->size;
    TH_EMIT(mapping, pool, TALLY_EVENT_MAP, mapping);
    return TALLY_OK;
}

tally_status th_mapping_remove(th_pool *pool, th_mapping *mapping) {
    /* Tools must hear of the unmapping while the memory is still there. */
    TH_EMIT(mapping, pool, TALLY_EVENT_UNMAP, mapping);
    const bool was_accessible = mapping->is_accessible;
    const th_span span = mapping->span;
    const uint64_t start = drivers_address(mapping->region, span.address);
    mapping->is_accessible = false; /* a sink that comes meanwhile must not be told of it */
    th_count_memory_call(pool);
    const tally_status status =
        TH_UNLOCKED_BEFORE_CAPTURE(pool, TH_DRIVER_CALL(pool->driver, unmap, start, span.size));
    if (status != TALLY_OK) {
        mapping->is_accessible = was_accessible;
        TH_EMIT(mapping, pool, TALLY_EVENT_MAP, mapping);
        return status;
    }
    th_extent *extent = mapping->extent;
    extent->leaving_mappings--;
    extent->open_mappings -= !th_is_closed(mapping);
    pool->memory.mapped -= span.size;
    th_idle_list_remove(mapping);
    th_mapping_table_remove(&mapping->region->mappings, mapping);
    th_list_remove(&extent->mappings, &mapping->link);
    if (extent->mappings.first == NULL) {
        th_list_append(&pool->memory.unmapped_extents, &extent->link);
        extent->active_mapping = NULL;
    }
    free(mapping);
    return TALLY_OK;
}

/* The first run of adjacent mappings in the range that are not yet accessible, or with `again` of
 * any mappings. Its size is 0 if there is none. */
static th_span first_run(const th_region *region, th_span range, bool again) {
    th_span run = {0};
    TH_MAPPINGS_EACH(mapping, region, range) {
        const bool is_wanted = again || !mapping->is_accessible;
        if (run.size > 0 && (!is_wanted || mapping->span.address != th_span_end(&run)))
            break;
        if (is_wanted) {
            run = (th_span){run.size > 0 ? run.address : mapping->span.address,
                            run.size + mapping->span.size};
        }
    }
    return run;
}

static tally_status open_range(th_pool *pool, th_region *region, th_span range, bool again) {
    const uint64_t end = th_span_end(&range);
    for (th_span run; range.size > 0 && (run = first_run(region, range, again)).size > 0;) {
        th_count_memory_call(pool);
        const uint64_t start = drivers_address(region, run.address);
        TH_TRY(TH_UNLOCKED(pool, TH_DRIVER_CALL(pool->driver, set_access, start, run.size)));
        TH_MAPPINGS_EACH(mapping, region, run) {
            if (!mapping->is_accessible) {
                mapping->is_accessible = true;
                TH_EMIT(mapping, pool, TALLY_EVENT_MAP, mapping);
            }
        }
        range.address = th_min(th_span_end(&run), end);
        range.size = end - range.address;
    }
    return TALLY_OK;
}

tally_status th_mappings_open(th_pool *pool, const th_block *claimed) {
    return open_range(pool, claimed->region, th_block_span(claimed), false);
}

tally_status th_mappings_reopen(th_pool *pool) {
    if (pool->driver->table.set_access == NULL)
        return TALLY_OK;
    th_change change;
    th_change_begin(pool, &change);
    pool->memory.reopenings++;
    (void)th_changes_await(pool, &change);
    tally_status status = TALLY_OK;
    for (th_link *link = pool->memory.regions.first; link != NULL && status == TALLY_OK;
         link = link->next) {
        th_region *region = TH_LIST_ITEM(th_region, link);
        status = open_range(pool, region, region->span, true);
    }
    pool->memory.reopenings--;
    th_change_end(pool, &change);
    return status;
}
