#include "python_lines.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* These only read. An offset of -1 gives the first line. */
int PyCode_Addr2Line(const void *code, int offset);
const char *PyBytes_AsString(const void *bytes);
ptrdiff_t PyBytes_Size(const void *bytes);

enum { SLOTS = 1024, LANES = 4, WORDS_IN_ANY_CODE = 18, LONGEST_CHEAP_OFFSET = 32 };

static size_t table_word; /* 0 if unknown */

void th_python_lines_prepare(const void *code, const void *its_table) {
    for (size_t word = 1; word < WORDS_IN_ANY_CODE; word++)
        if (((const void *const *)code)[word] == its_table)
            table_word = word;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

/* The key is all that the line depends on. The code's address would not do: new code reuses it. */
static uint64_t key_of(const void *code, int offset) {
    const void *table = ((const void *const *)code)[table_word];
    const char *bytes = PyBytes_AsString(table);
    size_t size = (size_t)PyBytes_Size(table);
    uint64_t lanes[LANES] = {mix(1, size), mix(2, (uint64_t)offset),
                             mix(3, (uint64_t)PyCode_Addr2Line(code, -1))};
    uint64_t words[LANES];
    for (; size >= sizeof words; bytes += sizeof words, size -= sizeof words) {
        memcpy(words, bytes, sizeof words);
        for (int i = 0; i < LANES; i++)
            lanes[i] = mix(lanes[i], words[i]);
    }
    memset(words, 0, sizeof words);
    memcpy(words, bytes, size);
    uint64_t key = 0;
    for (int i = 0; i < LANES; i++)
        key = mix(key, mix(lanes[i], words[i]));
    return key;
}

int th_python_line(const void *code, int offset) {
    static _Thread_local struct {
        uint64_t key;
        int line;
    } slots[SLOTS];
    if (!table_word || offset <= LONGEST_CHEAP_OFFSET)
        return PyCode_Addr2Line(code, offset);
    const uint64_t key = key_of(code, offset);
    const size_t slot = key % SLOTS;
    if (slots[slot].key != key) {
        slots[slot].key = key;
        slots[slot].line = PyCode_Addr2Line(code, offset);
    }
    return slots[slot].line;
}
