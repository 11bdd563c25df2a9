#include "pool/memory/extents.h"

#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/memory/regions.h"

#include <stdlib.h>

tally_status th_extent_create(th_pool *pool, th_size_class size_class, uint64_t size,
                              th_extent **created) {
    TH_TRY(th_check_limit(pool, size));
    th_extent *extent = calloc(1, sizeof *extent);
    if (extent == NULL) {
        return th_fail_host_memory();
    }
    const tally_status status = TH_MEMORY_CALL(pool, create, size, &extent->handle);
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
    TH_TRY(TH_MEMORY_CALL(pool, release, unmapped->handle, unmapped->size));
    th_book_released(pool, unmapped->size_class, unmapped->size, unmapped->generation);
    th_list_remove(&pool->memory.unmapped_extents, &unmapped->link);
    free(unmapped);
    return TALLY_OK;
}

tally_status th_mapping_add(th_pool *pool, th_region *region, uint64_t address, th_extent *extent) {
    TH_TRY(th_spans_reserve(&region->mappings));
    th_mapping *mapping = calloc(1, sizeof *mapping);
    if (mapping == NULL) {
        return th_fail_host_memory();
    }
    const tally_status status = TH_MEMORY_CALL(pool, map, address, extent->size, extent->handle);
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
    th_spans_insert(&region->mappings, &mapping->span);
    region->backed_end = th_max(region->backed_end, th_span_end(&mapping->span));
    TH_EMIT(mapping, pool, TALLY_EVENT_MAP, mapping);
    return TALLY_OK;
}

tally_status th_mapping_remove(th_pool *pool, th_mapping *mapping) {
    /* Tools must hear of it while the memory is still there. */
    TH_EMIT(mapping, pool, TALLY_EVENT_UNMAP, mapping);
    const tally_status status =
        TH_MEMORY_CALL(pool, unmap, mapping->span.address, mapping->span.size);
    if (status != TALLY_OK) {
        TH_EMIT(mapping, pool, TALLY_EVENT_MAP, mapping);
        return status;
    }
    th_extent *extent = mapping->extent;
    th_spans_remove(&mapping->region->mappings, &mapping->span);
    th_list_remove(&extent->mappings, &mapping->link);
    if (extent->mappings.first == NULL) {
        th_list_append(&pool->memory.unmapped_extents, &extent->link);
    }
    if (extent->active_mapping == mapping) {
        extent->active_mapping = TH_LIST_FIRST(th_mapping, &extent->mappings);
    }
    free(mapping);
    return TALLY_OK;
}

static tally_status open_run(th_pool *pool, th_region *region, th_span run) {
    if (run.size == 0) {
        return TALLY_OK;
    }
    TH_TRY(TH_MEMORY_CALL(pool, set_access, run.address, run.size));
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, run) {
        if (!mapping->is_accessible) {
            mapping->is_accessible = true;
            TH_EMIT(mapping, pool, TALLY_EVENT_MAP, mapping);
        }
    }
    return TALLY_OK;
}

tally_status th_mappings_open(th_pool *pool, th_region *region, th_span range, bool again) {
    th_span run = {0};
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, range) {
        if (mapping->is_accessible && !again) {
            continue;
        }
        if (mapping->span.address != th_span_end(&run)) {
            TH_TRY(open_run(pool, region, run));
            run = (th_span){mapping->span.address, 0};
        }
        run.size += mapping->span.size;
    }
    return open_run(pool, region, run);
}
