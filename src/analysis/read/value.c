#include "analysis/read/value.h"

th_value th_value_of_integer(int64_t number) {
    return (th_value){.kind = number < 0 ? TH_VALUE_NEGATIVE : TH_VALUE_NATURAL,
                      .number = (uint64_t)number};
}

th_value th_value_of_double(double number) {
    if (number >= -0x1p53 && number <= 0x1p53 && (double)(int64_t)number == number)
        return th_value_of_integer((int64_t)number);
    return (th_value){.kind = TH_VALUE_OTHER};
}

th_value th_value_of_text(th_slice text) {
    if (text.size > UINT32_MAX)
        return (th_value){.kind = TH_VALUE_OTHER};
    return (th_value){.kind = TH_VALUE_TEXT, .text_size = (uint32_t)text.size, .text = text.data};
}

static void reserve(th_arena *arena, th_container *container, size_t needed) {
    if (needed <= container->capacity)
        return;
    container->capacity = th_max(needed, container->capacity * 2);
    th_value *items = th_arena_take(arena, container->capacity * sizeof *items);
    if (container->count)
        memcpy(items, container->items, container->count * sizeof *items);
    container->items = items;
}

th_value th_value_new_container(th_arena *arena, th_value_kind kind, size_t capacity) {
    th_container *container = th_arena_take(arena, sizeof *container);
    *container = (th_container){0};
    reserve(arena, container, capacity);
    return (th_value){.kind = kind, .container = container};
}

void th_value_extend(th_arena *arena, th_value container, const th_value *items, size_t count) {
    th_container *target = container.container;
    reserve(arena, target, target->count + count);
    for (size_t i = 0; i < count; i++)
        target->items[target->count++] = items[i];
}

size_t th_value_length(th_value value) {
    return value.kind == TH_VALUE_LIST ? value.container->count : 0;
}

th_slice th_value_text(th_value value) {
    return value.kind == TH_VALUE_TEXT ? (th_slice){value.text, value.text_size} : TH_SLICE("");
}

th_value th_value_get(th_value dict, const char *key) {
    /* Backwards, because a key that is set twice keeps its last value. */
    for (size_t i = dict.kind == TH_VALUE_DICT ? dict.container->count : 0; i >= 2; i -= 2)
        if (th_slice_is(th_value_text(dict.container->items[i - 2]), key))
            return dict.container->items[i - 1];
    return (th_value){.kind = TH_VALUE_NONE};
}
