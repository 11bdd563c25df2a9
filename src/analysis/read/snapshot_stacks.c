#include "analysis/read/snapshot_stacks.h"

enum { MAX_FRAME_KEYS = 16, MAX_REMEMBERED = 1 << 18 };

/* Where a file shares nothing, the memory starts over instead of growing with it. */
static uint32_t remember(th_key_map *map, const void *address, uint32_t number) {
    if (map->count == MAX_REMEMBERED)
        th_key_map_release(map);
    th_key_map_set(map, th_address_of(address), number);
    return number;
}

static uint32_t read_frame(th_snapshot_stacks *known, th_value fields) {
    size_t number = th_key_map_get(&known->frames, th_address_of(fields.container));
    if (number != TH_NOWHERE)
        return (uint32_t)number;
    th_value line = th_value_get(fields, "line");
    th_frame frame = {
        .file = th_names_add_text(known->names, th_value_text(th_value_get(fields, "filename"))),
        .function = th_names_add_text(known->names, th_value_text(th_value_get(fields, "name"))),
        .line =
            line.kind == TH_VALUE_NATURAL && line.number <= INT32_MAX ? (uint32_t)line.number : 0};
    return remember(&known->frames, fields.container, th_names_add_frame(known->names, frame));
}

uint32_t th_read_snapshot_stack(th_snapshot_stacks *known, th_value frames) {
    size_t listed = th_min(th_value_length(frames), TH_MAX_STACK_DEPTH), depth = 0;
    if (!listed)
        return 0;
    const th_value *items = frames.container->items;
    size_t number = th_key_map_get(&known->stacks, th_address_of(items));
    if (number != TH_NOWHERE)
        return (uint32_t)number;
    uint32_t numbers[TH_MAX_STACK_DEPTH];
    for (size_t i = 0; i < listed; i++)
        if (items[i].kind == TH_VALUE_DICT && items[i].container->count <= MAX_FRAME_KEYS)
            numbers[depth++] = read_frame(known, items[i]);
    return remember(&known->stacks, items, th_names_add_stack(known->names, numbers, depth));
}

void th_snapshot_stacks_release(th_snapshot_stacks *known) {
    th_key_map_release(&known->frames);
    th_key_map_release(&known->stacks);
}
