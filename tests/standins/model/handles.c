#include "model.h"

#include <stdlib.h>

enum { SPACING = 16 };

static size_t slot_of(const handles *table, const void *handle) {
    const uintptr_t offset = (uintptr_t)handle - table->base;
    return offset % SPACING == 0 ? offset / SPACING : SIZE_MAX;
}

static void *resized(void *array, size_t size) {
    void *grown = realloc(array, size);
    if (grown == NULL)
        abort();
    return grown;
}

void *handle_open(handles *table, void *item) {
    const bool is_full = table->closed_count == 0 && (table->count & (table->count - 1)) == 0;
    if (is_full) {
        table->items = resized(table->items, (2 * table->count + 1) * sizeof(void *));
        table->closed = resized(table->closed, (2 * table->count + 1) * sizeof(size_t));
    }
    const size_t slot =
        table->closed_count > 0 ? table->closed[--table->closed_count] : table->count++;
    table->items[slot] = item;
    return (void *)(table->base + slot * SPACING);
}

void *handle_find(const handles *table, const void *handle) {
    const size_t slot = slot_of(table, handle);
    return slot < table->count ? table->items[slot] : NULL;
}

void handle_close(handles *table, const void *handle) {
    const size_t slot = slot_of(table, handle);
    table->items[slot] = NULL;
    table->closed[table->closed_count++] = slot;
}

void handles_clear(handles *table, void (*destroy)(void *item)) {
    for (size_t slot = 0; destroy != NULL && slot < table->count; slot++)
        if (table->items[slot] != NULL)
            destroy(table->items[slot]);
    free(table->items);
    free(table->closed);
    *table = (handles){.base = table->base};
}
