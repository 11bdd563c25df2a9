/* A scope on every default allocator, present and to come. The registry's lock guards the sets. */
#include "device/device.h"
#include "wrap/scopes.h"

#include <stdlib.h>

typedef struct part {
    const th_device *device;
    tally_scope *scope; /* NULL if the allocator cannot be measured, and once closed */
    tally_scope_stats stats;
} part;

struct tally_scope_set {
    th_link link;
    TH_ARRAY(part) parts;
    bool has_missed_one; /* for want of host memory */
};

static th_list open_sets;

static bool has_part(const tally_scope_set *set, const part *fresh) {
    for (size_t i = 0; i < set->parts.count; i++) {
        const part *other = &set->parts.items[i];
        if (fresh->scope != NULL && other->scope != NULL
                ? th_scopes_share_books(fresh->scope, other->scope)
                : fresh->scope == other->scope && fresh->device == other->device)
            return true;
    }
    return false;
}

static void cover(tally_scope_set *set, const th_device *device, tally_allocator *allocator) {
    part fresh = {.device = device};
    if (TH_ARRAY_RESERVE(&set->parts, set->parts.count + 1) != TALLY_OK ||
        tally_scope_open(allocator, &fresh.scope) == TALLY_ERROR_HOST_MEMORY)
        set->has_missed_one = true;
    else if (!has_part(set, &fresh))
        set->parts.items[set->parts.count++] = fresh;
    else if (fresh.scope != NULL)
        (void)tally_scope_close(fresh.scope, NULL);
}

void th_scope_sets_cover(const th_device *device, tally_allocator *allocator) {
    TH_LIST_EACH(tally_scope_set, set, &open_sets)
        cover(set, device, allocator);
}

tally_status tally_scope_set_open(tally_scope_set **set) {
    if (set == NULL)
        return th_fail_null("set");
    *set = NULL;
    TH_TRY(th_check_not_in_callout());
    tally_scope_set *opened = calloc(1, sizeof *opened);
    if (opened == NULL)
        return th_fail_host_memory();
    th_registry_lock();
    for (size_t kind = 0; kind < TH_KIND_COUNT; kind++) {
        for (size_t index = 0; index < TH_DEVICES_PER_KIND; index++) {
            th_device *device = &th_devices[kind][index];
            if (device->built_in != NULL)
                cover(opened, device, th_device_default(device));
        }
    }
    th_list_append(&open_sets, &opened->link);
    th_registry_unlock();
    *set = opened;
    return TALLY_OK;
}

tally_status tally_scope_set_close(tally_scope_set *set, tally_scope_visitor visitor,
                                   void *context) {
    TH_TRY(th_check_not_in_callout());
    if (set == NULL)
        return th_fail_null("set");
    /* Under this lock no pool can be destroyed, and take its books along. */
    th_registry_lock();
    th_list_remove(&open_sets, &set->link);
    for (size_t i = 0; i < set->parts.count; i++) {
        part *each = &set->parts.items[i];
        if (each->scope != NULL) {
            each->stats.struct_size = sizeof each->stats;
            (void)tally_scope_close(each->scope, &each->stats);
            each->scope = NULL;
        }
    }
    th_registry_unlock();
    const bool is_whole = !set->has_missed_one;
    for (size_t i = 0; i < set->parts.count && is_whole && visitor != NULL; i++) {
        const part *each = &set->parts.items[i];
        visitor(context, each->device->name, each->stats.struct_size != 0 ? &each->stats : NULL);
    }
    free(set->parts.items);
    free(set);
    return is_whole ? TALLY_OK : th_fail_host_memory();
}
