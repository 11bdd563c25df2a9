#include "pool/memory/departure.h"

#include "pool/core/unlocked.h"
#include "pool/memory/extents.h"
#include "pool/memory/idle.h"
#include "pool/memory/regions.h"
#include "pool/order/capture.h"

bool th_may_give_back(const th_pool *pool) {
    return !th_is_capturing(pool) && pool->memory.reopenings == 0;
}

void th_departure_add_spare(th_departure *self, th_mapping *mapping) {
    mapping->is_leaving = true;
    mapping->extent->leaving_mappings++;
    mapping->next_leaving = NULL;
    *(self->mappings != NULL ? &self->last_mapping->next_leaving : &self->mappings) = mapping;
    self->last_mapping = mapping;
}

void th_departure_add_unmapped(th_departure *self, th_extent *extent) {
    extent->is_leaving = true;
    extent->next_leaving = self->extents;
    self->extents = extent;
    self->bytes += extent->size;
}

void th_departure_add_extent(th_departure *self, const th_extent *idle) {
    self->bytes += idle->size;
    /* The work at an extent's other addresses came before that at the active one. */
    TH_LIST_EACH(th_mapping, alias, &idle->mappings)
        if (alias != idle->active_mapping)
            th_departure_add_spare(self, alias);
    th_departure_add_spare(self, idle->active_mapping);
}

void th_departure_add_idle(th_pool *pool, th_departure *self, const th_idle *idle) {
    if (idle->mapping != NULL) {
        th_idle_mark_unready(idle);
        th_departure_add_extent(self, idle->mapping->extent);
        return;
    }
    th_region *segment = idle->block->region;
    th_segment_set_leaving(pool, segment, true);
    segment->next_leaving = self->segments;
    self->segments = segment;
    self->bytes += idle->span.size;
}

static tally_status take_next_step(th_pool *pool, th_departure *self, th_fate fate) {
    if (self->extents != NULL) {
        th_extent *extent = self->extents;
        self->extents = extent->next_leaving;
        return th_extent_release(pool, extent);
    }
    if (self->segments != NULL) {
        th_region *next = self->segments->next_leaving;
        TH_TRY(th_segment_free(pool, self->segments));
        self->segments = next;
        return TALLY_OK;
    }
    th_mapping *next = self->mappings->next_leaving;
    th_extent *extent = self->mappings->extent;
    TH_TRY(th_mapping_remove(pool, self->mappings));
    self->mappings = next;
    if (extent->mappings.first == NULL && fate == TH_RELEASE_EXTENTS)
        th_departure_add_unmapped(self, extent);
    return TALLY_OK;
}

static void keep_the_rest(th_pool *pool, const th_departure *self) {
    for (th_extent *extent = self->extents; extent != NULL; extent = extent->next_leaving)
        extent->is_leaving = false;
    for (th_region *segment = self->segments; segment != NULL; segment = segment->next_leaving)
        th_segment_set_leaving(pool, segment, false);
    for (th_mapping *mapping = self->mappings; mapping != NULL; mapping = mapping->next_leaving) {
        mapping->is_leaving = false;
        mapping->extent->leaving_mappings--;
    }
}

tally_status th_depart(th_pool *pool, th_departure *self, th_fate fate, tally_status chosen) {
    th_change change;
    th_change_begin(pool, &change);
    tally_status status = chosen;
    while (status == TALLY_OK && !th_is_capturing(pool) &&
           (self->extents != NULL || self->segments != NULL || self->mappings != NULL))
        status = take_next_step(pool, self, fate);
    keep_the_rest(pool, self);
    th_change_end(pool, &change);
    return status;
}
