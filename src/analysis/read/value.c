#include "analysis/read/value.h"

#include "analysis/support/key_map.h"

enum { RECENT_ARRAYS = 1 << 14, MAX_SHARED_KEYS = 32 };

struct th_shared_array {
    th_value *items;
    size_t count;
};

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

static th_value *copy_array(th_values *values, const th_value *items, size_t count,
                            size_t capacity) {
    th_value *copy = th_bump_take(&values->bump, capacity * sizeof *copy);
    return count ? memcpy(copy, items, count * sizeof *copy) : copy;
}

static th_value *share_array(th_values *values, const th_value *items, size_t count) {
    if (!values->recent)
        values->recent = th_zeroed(RECENT_ARRAYS, sizeof *values->recent);
    size_t bytes = count * sizeof *items;
    struct th_shared_array *known = &values->recent[th_hash_bytes(items, bytes) % RECENT_ARRAYS];
    if (!known->items || known->count != count ||
        memcmp((const void *)known->items, items, bytes) != 0)
        *known = (struct th_shared_array){copy_array(values, items, count, count), count};
    return known->items;
}

th_value th_value_new_container(th_values *values, th_value_kind kind) {
    th_container *container = th_bump_take(&values->bump, sizeof *container);
    *container = (th_container){0};
    return (th_value){.kind = kind, .container = container};
}

/* A shared array is always full, so the next item moves the container to one of its own. */
static void fill(th_values *values, th_container *empty, bool is_dict, const th_value *items,
                 size_t count) {
    empty->count = empty->capacity = (uint32_t)count;
    if (!is_dict) {
        empty->items = share_array(values, items, count);
        return;
    }
    th_value keys[MAX_SHARED_KEYS];
    empty->items = copy_array(values, NULL, 0, count);
    for (size_t i = 0; i < count; i++) {
        keys[i] = items[2 * i];
        empty->items[i] = items[2 * i + 1];
    }
    empty->keys = share_array(values, keys, count);
}

bool th_value_extend(th_values *values, th_value container, const th_value *items, size_t count) {
    th_container *target = container.container;
    bool is_dict = container.kind == TH_VALUE_DICT;
    size_t added = is_dict ? count / 2 : count, needed = target->count + added;
    if (needed > INT32_MAX)
        return false;
    if (added && !target->count && (!is_dict || added <= MAX_SHARED_KEYS)) {
        fill(values, target, is_dict, items, added);
        return true;
    }
    if (needed > target->capacity) {
        target->capacity = (uint32_t)th_max(needed, 2 * (size_t)target->capacity);
        target->items = copy_array(values, target->items, target->count, target->capacity);
        if (is_dict)
            target->keys = copy_array(values, target->keys, target->count, target->capacity);
    }
    while (target->count < needed) {
        if (is_dict)
            target->keys[target->count] = *items++;
        target->items[target->count++] = *items++;
    }
    return true;
}

void th_values_release(th_values *values) {
    th_bump_release(&values->bump);
    free(values->recent);
    values->recent = NULL;
}

size_t th_value_length(th_value value) {
    return value.kind == TH_VALUE_LIST ? value.container->count : 0;
}

th_slice th_value_text(th_value value) {
    return value.kind == TH_VALUE_TEXT ? (th_slice){value.text, value.text_size} : TH_SLICE("");
}

th_value th_value_get(th_value dict, const char *key) {
    size_t size = strlen(key);
    /* Backwards, because a key that is set twice keeps its last value. */
    for (size_t i = dict.kind == TH_VALUE_DICT ? dict.container->count : 0; i-- > 0;) {
        const th_value *name = &dict.container->keys[i];
        if (name->text_size == size && name->kind == TH_VALUE_TEXT && name->text[0] == key[0] &&
            memcmp(name->text, key, size) == 0)
            return dict.container->items[i];
    }
    return (th_value){.kind = TH_VALUE_NONE};
}
