#include "python_lines.h"

#include <stdbool.h>
#include <stddef.h>

/* This only reads, so it needs no GIL. An offset of -1 gives the first line. */
int PyCode_Addr2Line(const void *code, int offset);
/* This is safe without the GIL: bytes cache their hash in one word, and all threads write the
 * same value there. */
ptrdiff_t PyObject_Hash(const void *bytes);

enum { WORDS_IN_ANY_CODE = 18, HASH_WORD = 3, LONGEST_CHEAP_OFFSET = 32 };

static size_t table_word; /* 0 if unknown */
static bool has_hash_word;

void th_python_lines_prepare(const void *code, const void *its_table) {
    for (size_t word = 1; word < WORDS_IN_ANY_CODE; word++)
        if (((const void *const *)code)[word] == its_table)
            table_word = word;
    const ptrdiff_t hash = PyObject_Hash(its_table);
    has_hash_word = ((const ptrdiff_t *)its_table)[HASH_WORD] == hash;
}

/* The word is -1 until the hash is first asked for. */
static uint64_t hash_of(const void *table) {
    const ptrdiff_t kept = has_hash_word ? ((const ptrdiff_t *)table)[HASH_WORD] : -1;
    return (uint64_t)(kept != -1 ? kept : PyObject_Hash(table));
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash ^= word * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

/* The key is all that the line depends on. The code's address would not do: new code reuses it. */
static uint64_t key_of(const void *code, int offset) {
    const void *table = ((const void *const *)code)[table_word];
    const uint64_t first_line = (uint32_t)PyCode_Addr2Line(code, -1);
    return mix(hash_of(table), first_line << 32 | (uint32_t)offset);
}

int th_python_line(th_python_lines *cache, const void *code, int offset) {
    if (!table_word || offset <= LONGEST_CHEAP_OFFSET)
        return PyCode_Addr2Line(code, offset);
    const uint64_t key = key_of(code, offset);
    const size_t slot = key % TH_PYTHON_LINE_SLOTS;
    if (cache->slots[slot].key != key) {
        cache->slots[slot].key = key;
        cache->slots[slot].line = PyCode_Addr2Line(code, offset);
    }
    return cache->slots[slot].line;
}
