#include "observe/record/names.h"

#include <stdlib.h>
#include <string.h>

/* Generated code can make new names for ever, and a flight recorder must stay bounded. */
#define MOST_BYTES (64 * TH_MIB)

/* The fields of a STACK record after its id. */
typedef struct stack_key {
    uint64_t caller, file, function, line, offset;
} stack_key;

static uint64_t find(const th_name_table *table, uint64_t hash, const void *bytes, size_t size) {
    const th_entry *entry = table->all.count > 0 ? *th_lookup_bucket(&table->lookup, hash) : NULL;
    for (; entry != NULL; entry = entry->next) {
        const th_name *name = (const th_name *)entry;
        if (entry->key == hash && name->size == size && memcmp(name->bytes, bytes, size) == 0)
            return name->id;
    }
    return 0;
}

static uint64_t add(th_names *names, th_name_table *table, const void *bytes, size_t size,
                    uint64_t id) {
    const bool has_room = names->bytes < MOST_BYTES &&
                          th_lookup_reserve(&table->lookup) == TALLY_OK &&
                          TH_ARRAY_RESERVE(&table->all, table->all.count + 1) == TALLY_OK;
    th_name *name = has_room ? malloc(sizeof *name + size + 1) : NULL;
    if (name == NULL)
        return 0;
    name->entry.key = th_hash_bytes(bytes, size);
    name->id = id;
    name->size = size;
    memcpy(name->bytes, bytes, size);
    name->bytes[size] = '\0';
    th_lookup_insert(&table->lookup, &name->entry);
    table->all.items[table->all.count++] = name;
    names->bytes += sizeof *name + size;
    return id;
}

static uint64_t intern(th_names *names, th_name_table *table, const void *bytes, size_t size) {
    const uint64_t id = find(table, th_hash_bytes(bytes, size), bytes, size);
    return id != 0 ? id : add(names, table, bytes, size, table->all.count + 1);
}

uint64_t th_names_string(th_names *names, const char *text) {
    return text != NULL ? intern(names, &names->strings, text, strnlen(text, TH_STRING_MAX_SIZE))
                        : 0;
}

static bool is_text(const th_names *names, uint64_t id, const char *text) {
    return id == 0 || text == NULL ? id == 0 && text == NULL
                                   : strcmp(names->strings.all.items[id - 1]->bytes, text) == 0;
}

/* Neighbouring frames often lie in one file, whose name then needs comparing only once. */
typedef struct known_text {
    const char *text;
    uint64_t id;
} known_text;

static bool is_file(const th_names *names, uint64_t id, const char *text, known_text *known) {
    if ((text != known->text || id != known->id) && !is_text(names, id, text))
        return false;
    *known = (known_text){text, id};
    return true;
}

static bool is_stack(const th_names *names, uint64_t id, uint64_t caller, const th_frame *frame,
                     known_text *file) {
    if (id == 0)
        return false;
    stack_key key;
    memcpy(&key, names->stacks.all.items[id - 1]->bytes, sizeof key);
    return key.caller == caller && key.line == frame->source.line && key.offset == frame->offset &&
           is_text(names, key.function, frame->source.function) &&
           is_file(names, key.file, frame->source.file, file);
}

static uint64_t intern_stack(th_names *names, uint64_t caller, const th_frame *frame) {
    const stack_key key = {caller, th_names_string(names, frame->source.file),
                           th_names_string(names, frame->source.function), frame->source.line,
                           frame->offset};
    return intern(names, &names->stacks, &key, sizeof key);
}

uint64_t th_names_stack(th_names *names, const th_frame *frames, size_t count) {
    uint64_t stack = 0;
    known_text file = {0};
    for (size_t depth = 0; depth < count; depth++) {
        const th_frame *frame = &frames[count - 1 - depth];
        if (!is_stack(names, names->latest[depth], stack, frame, &file))
            names->latest[depth] = intern_stack(names, stack, frame);
        stack = names->latest[depth];
        if (stack == 0)
            break;
    }
    return stack;
}

uint64_t th_names_recall(const th_names *names, void *const *returns, size_t count) {
    const size_t size = count * sizeof *returns;
    return find(&names->returns, th_hash_bytes(returns, size), returns, size);
}

void th_names_remember(th_names *names, void *const *returns, size_t count, uint64_t stack) {
    if (stack != 0)
        (void)add(names, &names->returns, returns, count * sizeof *returns, stack);
}

bool th_names_define(th_names *names, th_chunks *chunks) {
    bool is_done = true;
    while (is_done && names->strings.defined < names->strings.all.count) {
        const th_name *name = names->strings.all.items[names->strings.defined++];
        is_done = th_chunks_put_string(chunks, name->id, name->bytes, name->size);
    }
    while (is_done && names->stacks.defined < names->stacks.all.count) {
        const th_name *name = names->stacks.all.items[names->stacks.defined++];
        th_record record = {.kind = TH_RECORD_STACK,
                            .count = 1 + sizeof(stack_key) / sizeof(uint64_t),
                            .fields = {name->id}};
        memcpy(record.fields + 1, name->bytes, sizeof(stack_key));
        is_done = th_chunks_put(chunks, &record);
    }
    return is_done;
}

static void destroy_table(th_name_table *table) {
    for (size_t i = 0; i < table->all.count; i++)
        free(table->all.items[i]);
    free(table->all.items);
    th_lookup_destroy(&table->lookup);
}

void th_names_destroy(th_names *names) {
    destroy_table(&names->strings);
    destroy_table(&names->stacks);
    destroy_table(&names->returns);
    *names = (th_names){0};
}
