/* The rules of the simulated device's memory calls. */
#include "backend/sim/model.h"

#include <inttypes.h>

static tally_status misuse_at(th_sim *sim, const char *call, th_span range, const char *rule) {
    return th_sim_misuse(sim, "%s of %" PRIu64 " bytes at 0x%" PRIx64 ": %s", call, range.size,
                         range.address, rule);
}

static tally_status check_size(th_sim *sim, const char *call, uint64_t size) {
    if (size == 0 || size % TH_SIM_PAGE != 0)
        return th_sim_misuse(sim, "%s of %" PRIu64 " bytes: not a multiple of 2 MiB", call, size);
    return TALLY_OK;
}

static tally_status check_room(th_sim *sim, const char *call, uint64_t size) {
    TH_TRY(check_size(sim, call, size));
    return size <= sim->options.capacity - (uint64_t)sim->report.used_bytes
               ? TALLY_OK
               : TALLY_ERROR_OUT_OF_MEMORY;
}

/* Addresses are reused, as by a real driver, and areas never touch. */
static tally_status add_area(th_sim *sim, uint64_t size, bool is_reservation, uint64_t *address) {
    uint64_t start = sim->first_address;
    for (size_t i = 0; i < sim->areas.count; i++) {
        if (sim->areas.items[i]->address - start > size)
            break;
        start = th_span_end(sim->areas.items[i]) + TH_SIM_PAGE;
    }
    if (size >= TH_SIM_ADDRESS_SPACE || start + size >= sim->first_address + TH_SIM_ADDRESS_SPACE)
        return TALLY_ERROR_OUT_OF_MEMORY;
    th_sim_area *area = th_sim_record_add(&sim->areas, sizeof *area, (th_span){start, size});
    if (area == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    area->is_reservation = is_reservation;
    *(is_reservation ? &sim->report.reserved_bytes : &sim->report.used_bytes) += (int64_t)size;
    *address = start;
    return TALLY_OK;
}

static bool has_mapping(const th_sim *sim, th_span range) {
    const size_t position = th_spans_seek(&sim->mappings, range.address);
    return th_spans_before(&sim->mappings, position, th_span_end(&range)) != NULL;
}

static tally_status drop_area(th_sim *sim, const char *call, th_span range, bool is_reservation) {
    th_sim_area *area = (th_sim_area *)th_spans_find(&sim->areas, range.address);
    if (area == NULL || area->span.address != range.address ||
        area->is_reservation != is_reservation)
        return misuse_at(sim, call, range, "unknown address");
    if (area->span.size != range.size)
        return misuse_at(sim, call, range, "wrong size");
    if (has_mapping(sim, range))
        return misuse_at(sim, call, range, "still mapped");
    if (th_sim_is_in_use(sim, range))
        return misuse_at(sim, call, range, "under running work");
    *(is_reservation ? &sim->report.reserved_bytes : &sim->report.used_bytes) -=
        (int64_t)range.size;
    th_sim_record_drop(&sim->areas, &area->span);
    return TALLY_OK;
}

tally_status th_sim_allocate(th_sim *sim, uint64_t size, uint64_t *address) {
    TH_TRY(check_room(sim, "allocate", size));
    return add_area(sim, size, false, address);
}

tally_status th_sim_free(th_sim *sim, uint64_t address, uint64_t size) {
    return drop_area(sim, "free", (th_span){address, size}, false);
}

tally_status th_sim_reserve(th_sim *sim, uint64_t size, uint64_t *address) {
    TH_TRY(check_size(sim, "reserve", size));
    return size <= sim->options.max_reservation ? add_area(sim, size, true, address)
                                                : TALLY_ERROR_OUT_OF_MEMORY;
}

tally_status th_sim_unreserve(th_sim *sim, uint64_t address, uint64_t size) {
    return drop_area(sim, "unreserve", (th_span){address, size}, true);
}

tally_status th_sim_extent_create(th_sim *sim, uint64_t size, uint64_t *handle) {
    TH_TRY(check_room(sim, "create", size));
    th_sim_extent *extent =
        th_sim_record_add(&sim->extents, sizeof *extent, (th_span){++sim->last_handle, 1});
    if (extent == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    extent->bytes = size;
    sim->report.used_bytes += (int64_t)size;
    *handle = extent->span.address;
    return TALLY_OK;
}

static tally_status find_extent(th_sim *sim, const char *call, uint64_t handle, uint64_t size,
                                th_sim_extent **extent) {
    *extent = (th_sim_extent *)th_spans_find(&sim->extents, handle);
    if (*extent == NULL || (*extent)->bytes != size) {
        (void)th_sim_misuse(sim, "%s of extent %" PRIu64 " with %" PRIu64 " bytes: %s", call,
                            handle, size, *extent == NULL ? "unknown extent" : "wrong size");
        return TALLY_ERROR_DRIVER;
    }
    return TALLY_OK;
}

tally_status th_sim_extent_release(th_sim *sim, uint64_t handle, uint64_t size) {
    th_sim_extent *extent = NULL;
    TH_TRY(find_extent(sim, "release", handle, size, &extent));
    if (extent->mappings.first != NULL)
        return th_sim_misuse(sim, "release of extent %" PRIu64 ": still mapped", handle);
    sim->report.used_bytes -= (int64_t)size;
    th_sim_record_drop(&sim->extents, &extent->span);
    return TALLY_OK;
}

tally_status th_sim_map(th_sim *sim, uint64_t address, uint64_t size, uint64_t handle) {
    const th_span range = {address, size};
    th_sim_extent *extent = NULL;
    TH_TRY(find_extent(sim, "map", handle, size, &extent));
    const th_sim_area *area = (th_sim_area *)th_spans_find(&sim->areas, address);
    if (area == NULL || !area->is_reservation || !th_span_covers(area->span, range))
        return misuse_at(sim, "map", range, "not inside a reservation");
    if (address % TH_SIM_PAGE != 0)
        return misuse_at(sim, "map", range, "the address is not a multiple of 2 MiB");
    if (has_mapping(sim, range))
        return misuse_at(sim, "map", range, "already mapped");
    if (!sim->options.aliasing && extent->mappings.first != NULL)
        return misuse_at(sim, "map", range, "the extent is mapped elsewhere");
    th_sim_mapping *mapping = th_sim_record_add(&sim->mappings, sizeof *mapping, range);
    if (mapping == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    mapping->extent = extent;
    th_list_append(&extent->mappings, &mapping->link);
    return TALLY_OK;
}

tally_status th_sim_unmap(th_sim *sim, uint64_t address, uint64_t size) {
    const th_span range = {address, size};
    th_sim_mapping *mapping = (th_sim_mapping *)th_spans_find(&sim->mappings, address);
    if (mapping == NULL || mapping->span.address != address || mapping->span.size != size)
        return misuse_at(sim, "unmap", range, "not one whole mapping");
    if (th_sim_is_in_use(sim, range))
        return misuse_at(sim, "unmap", range, "under running work");
    th_list_remove(&mapping->extent->mappings, &mapping->link);
    th_sim_record_drop(&sim->mappings, &mapping->span);
    return TALLY_OK;
}

static bool is_mapped(const th_sim *sim, th_span range, bool needs_access) {
    uint64_t reached = range.address;
    TH_SPANS_EACH(th_sim_mapping, mapping, &sim->mappings, range) {
        if (mapping->span.address > reached || (needs_access && !mapping->is_accessible))
            return false;
        reached = th_span_end(&mapping->span);
    }
    return reached >= th_span_end(&range);
}

tally_status th_sim_set_access(th_sim *sim, uint64_t address, uint64_t size) {
    const th_span range = {address, size};
    TH_TRY(check_size(sim, "set_access", size));
    if (!is_mapped(sim, range, false))
        return misuse_at(sim, "set_access", range, "not mapped");
    if (!th_span_covers(range, *th_spans_find(&sim->mappings, address)) ||
        !th_span_covers(range, *th_spans_find(&sim->mappings, address + size - 1)))
        return misuse_at(sim, "set_access", range, "not whole mappings");
    TH_SPANS_EACH(th_sim_mapping, mapping, &sim->mappings, range)
        mapping->is_accessible = true;
    return TALLY_OK;
}

bool th_sim_is_accessible(const th_sim *sim, th_span range) {
    const th_sim_area *area = (th_sim_area *)th_spans_find(&sim->areas, range.address);
    return area != NULL && range.size <= area->span.size && th_span_covers(area->span, range) &&
           (!area->is_reservation || is_mapped(sim, range, true));
}
