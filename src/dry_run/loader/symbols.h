/* The dynamic symbols of a library that the loader has mapped and not yet relocated. */
#ifndef TH_DRY_RUN_LOADER_SYMBOLS_H
#define TH_DRY_RUN_LOADER_SYMBOLS_H

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ElfW(Sym) th_elf_symbol;

typedef struct th_symbols {
    const struct link_map *map;
    const char *strings, *soname;
    th_elf_symbol *table;
    const uint32_t *hash, *gnu_hash;
    const ElfW(Half) * versions;
    const ElfW(Verdef) * version_names;
} th_symbols;

th_symbols th_symbols_of(const struct link_map *map);
size_t th_symbols_count(const th_symbols *self);
/* Whether it was linked against a library whose name starts so. */
bool th_symbols_need(const th_symbols *self, const char *prefix);
/* The version under which it defines a symbol, or "" for none. */
const char *th_symbols_version(const th_symbols *self, size_t index);
/* A definition that has this version or none, or NULL. The library has a GNU hash table. */
void *th_symbols_find(const th_symbols *self, const char *name, const char *version);
/* Makes the table writable, or puts back the protection that its file gives it. */
bool th_symbols_unlock(const th_symbols *self, bool is_writable);

#endif
