#include "dry_run/loader/symbols.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The loader has added the base to some entries, depending on its release and on the library. */
static void *address_in(const struct link_map *map, ElfW(Addr) value) {
    return (void *)(value < map->l_addr ? map->l_addr + value : value);
}

static const ElfW(Dyn) * entry(const struct link_map *map, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *each = map->l_ld; each != NULL && each->d_tag != DT_NULL; each++)
        if (each->d_tag == tag)
            return each;
    return NULL;
}

static void *table(const struct link_map *map, ElfW(Sxword) tag) {
    const ElfW(Dyn) *found = entry(map, tag);
    return found != NULL ? address_in(map, found->d_un.d_ptr) : NULL;
}

th_symbols th_symbols_of(const struct link_map *map) {
    const char *strings = table(map, DT_STRTAB);
    const ElfW(Dyn) *soname = entry(map, DT_SONAME);
    return (th_symbols){.map = map,
                        .strings = strings,
                        .soname = soname != NULL ? strings + soname->d_un.d_val : "",
                        .table = table(map, DT_SYMTAB),
                        .hash = table(map, DT_HASH),
                        .gnu_hash = table(map, DT_GNU_HASH),
                        .versions = table(map, DT_VERSYM),
                        .version_names = table(map, DT_VERDEF)};
}

/* A GNU hash table: these four words, a filter, the buckets, and one word for each hashed symbol,
 * whose lowest bit ends its bucket. */
enum { BUCKET_COUNT, FIRST_HASHED, FILTER_WORDS, FILTER_SHIFT, HEADER_WORDS };

static const uint32_t *buckets_of(const uint32_t *hash) {
    return hash + HEADER_WORDS + hash[FILTER_WORDS] * (sizeof(ElfW(Addr)) / sizeof *hash);
}

static bool ends_bucket(const uint32_t *hash, size_t index) {
    return (buckets_of(hash)[hash[BUCKET_COUNT] + index - hash[FIRST_HASHED]] & 1) != 0;
}

size_t th_symbols_count(const th_symbols *self) {
    const uint32_t *hash = self->gnu_hash;
    if (hash == NULL)
        return self->hash != NULL ? self->hash[1] : 0;
    size_t last = 0;
    for (size_t i = 0; i < hash[BUCKET_COUNT]; i++)
        last = buckets_of(hash)[i] > last ? buckets_of(hash)[i] : last;
    if (last == 0)
        return hash[FIRST_HASHED];
    while (!ends_bucket(hash, last))
        last++;
    return last + 1;
}

bool th_symbols_need(const th_symbols *self, const char *prefix) {
    for (const ElfW(Dyn) *each = self->map->l_ld; each != NULL && each->d_tag != DT_NULL; each++)
        if (each->d_tag == DT_NEEDED &&
            strncmp(self->strings + each->d_un.d_val, prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

static const void *after(const void *start, size_t bytes) {
    return (const char *)start + bytes;
}

const char *th_symbols_version(const th_symbols *self, size_t index) {
    enum { NOT_DEFAULT = 0x8000 };
    const int wanted =
        self->versions != NULL ? self->versions[index] & ~NOT_DEFAULT : VER_NDX_GLOBAL;
    for (const ElfW(Verdef) *each = self->version_names; each != NULL && wanted > VER_NDX_GLOBAL;
         each = each->vd_next != 0 ? after(each, each->vd_next) : NULL)
        if (each->vd_ndx == wanted)
            return self->strings + ((const ElfW(Verdaux) *)after(each, each->vd_aux))->vda_name;
    return "";
}

void *th_symbols_find(const th_symbols *self, const char *name, const char *version) {
    const uint32_t *hash = self->gnu_hash;
    uint32_t code = 5381;
    for (const char *letter = name; *letter != '\0'; letter++)
        code = code * 33 + (unsigned char)*letter;
    for (size_t i = buckets_of(hash)[code % hash[BUCKET_COUNT]]; i != 0;
         i = ends_bucket(hash, i) ? 0 : i + 1) {
        const th_elf_symbol *symbol = &self->table[i];
        if (symbol->st_shndx == SHN_UNDEF || strcmp(self->strings + symbol->st_name, name) != 0)
            continue;
        const char *own = th_symbols_version(self, i);
        if (*own == '\0' || strcmp(own, version) == 0)
            return (void *)(self->map->l_addr + symbol->st_value);
    }
    return NULL;
}

/* From the file, since the loader does not yet tell where it has put a library's segments. */
static int protection_at(const struct link_map *map, const void *address) {
    const int file = open(map->l_name, O_RDONLY | O_CLOEXEC);
    ElfW(Ehdr) header = {0};
    ElfW(Phdr) segment;
    int protection = PROT_NONE;
    const bool has_header = pread(file, &header, sizeof header, 0) == sizeof header;
    for (size_t i = 0; has_header && i < header.e_phnum; i++)
        if (pread(file, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) ==
                sizeof segment &&
            segment.p_type == PT_LOAD &&
            (uintptr_t)address - map->l_addr - segment.p_vaddr < segment.p_memsz)
            protection = PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment.p_flags & PF_X ? PROT_EXEC : 0);
    if (file >= 0)
        (void)close(file);
    return protection;
}

bool th_symbols_unlock(const th_symbols *self, bool is_writable) {
    const int protection =
        is_writable ? PROT_READ | PROT_WRITE : protection_at(self->map, self->table);
    const size_t into_page = (uintptr_t)self->table % (size_t)sysconf(_SC_PAGESIZE);
    const size_t size = into_page + th_symbols_count(self) * sizeof *self->table;
    return protection != PROT_NONE &&
           mprotect((char *)self->table - into_page, size, protection) == 0;
}
