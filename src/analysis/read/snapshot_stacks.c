#include "analysis/read/snapshot_stacks.h"

enum {
    PLAIN_FRAME_KEYS = 3,
    MAX_FRAME_KEYS = 16,
    MAX_ORIGIN_BYTES = 1 << 14,
    MAX_REMEMBERED = 1 << 18
};

/* A file that shares no frames would fill the map without end, so a full map is emptied. */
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
    th_trace_frame frame = {
        .file = th_names_add_text(known->names, th_value_text(th_value_get(fields, "filename"))),
        .function = th_names_add_text(known->names, th_value_text(th_value_get(fields, "name"))),
        .line =
            line.kind == TH_VALUE_NATURAL && line.number <= INT32_MAX ? (uint32_t)line.number : 0};
    return remember(&known->frames, fields.container, th_names_add_frame(known->names, frame));
}

/* Removes the text up to and with `mark`, and returns what came before it. */
static th_slice take_until(th_slice *text, th_slice mark) {
    const char *at = text->size ? memmem(text->data, text->size, mark.data, mark.size) : NULL;
    th_slice before = {text->data, at ? (size_t)(at - text->data) : text->size};
    *text = th_slice_after(*text, at ? before.size + mark.size : text->size);
    return before;
}

/* A frame of generated code may carry the lines that it was compiled from, as a traceback's text.
 * Puts them innermost first, and returns their number. */
static size_t read_origin(th_trace_names *names, th_slice text, uint32_t *numbers, size_t room) {
    size_t count = 0;
    text.size = th_min(text.size, MAX_ORIGIN_BYTES);
    while (text.size && count < room) {
        th_slice row = th_slice_trim(th_slice_take_line(&text));
        if (!th_slice_skip(&row, TH_SLICE("File \"")))
            continue;
        th_slice file = take_until(&row, TH_SLICE("\", line "));
        long line = strtol(TH_EXCERPT(take_until(&row, TH_SLICE(", in "))), NULL, 10);
        if (line <= 0 || line > INT32_MAX)
            continue;
        th_trace_frame frame = {.file = th_names_add_text(names, file), .line = (uint32_t)line};
        frame.function = th_names_add_text(names, row);
        memmove(numbers + 1, numbers, count++ * sizeof *numbers);
        numbers[0] = th_names_add_frame(names, frame);
    }
    return count;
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
    for (size_t i = 0; i < listed && depth < TH_MAX_STACK_DEPTH; i++) {
        if (items[i].kind != TH_VALUE_DICT || items[i].container->count > MAX_FRAME_KEYS)
            continue;
        numbers[depth++] = read_frame(known, items[i]);
        if (items[i].container->count > PLAIN_FRAME_KEYS)
            depth += read_origin(known->names,
                                 th_value_text(th_value_get(items[i], "fx_original_trace")),
                                 numbers + depth, TH_MAX_STACK_DEPTH - depth);
    }
    return remember(&known->stacks, items, th_names_add_stack(known->names, numbers, depth));
}

void th_snapshot_stacks_release(th_snapshot_stacks *known) {
    th_key_map_release(&known->frames);
    th_key_map_release(&known->stacks);
}
