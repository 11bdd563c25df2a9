#include "analysis/read/symbols.h"

#if TH_HAS_LIBDW

#include <elfutils/libdwfl.h>
#include <sys/stat.h>

enum { MAX_BINARIES = 200 }; /* each holds a file open */

struct th_binary {
    Dwfl *session;
    Dwfl_Module *module;
};

/* libdw's own search may ask a debuginfod server, and a report stays on this machine. */
static int find_nothing(Dwfl_Module *module, void **user, const char *name, Dwarf_Addr base,
                        const char *file, const char *link, GElf_Word checksum, char **found) {
    (void)module, (void)user, (void)name, (void)base, (void)file, (void)link, (void)checksum,
        (void)found;
    return -1;
}

static struct th_binary open_binary(const th_symbols *symbols, const char *path) {
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = find_nothing,
                                             .section_address = dwfl_offline_section_address};
    struct th_binary binary = {0};
    struct stat facts;
    /* The allocator's frames are known by their library's name. */
    if (strstr(path, "libtallyheap") || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) ||
        (uint64_t)facts.st_mtim.tv_sec * 1000000000 + (uint64_t)facts.st_mtim.tv_nsec >
            symbols->recorded_at_ns)
        return binary;
    binary.session = dwfl_begin(&callbacks);
    if (binary.session) {
        binary.module = dwfl_report_elf(binary.session, path, path, -1, 0, true);
        dwfl_report_end(binary.session, NULL, NULL);
    }
    return binary;
}

void th_symbolize(th_symbols *symbols, th_trace_names *names, uint64_t offset,
                  th_trace_frame *frame) {
    size_t number = th_key_map_get(&symbols->numbers, frame->file);
    if (number >= symbols->binaries.count) {
        if (symbols->binaries.count == MAX_BINARIES)
            return;
        struct th_binary binary = open_binary(symbols, th_names_text(names, frame->file));
        th_key_map_set(&symbols->numbers, frame->file, number = symbols->binaries.count);
        TH_APPEND(symbols->binaries, binary);
    }
    Dwfl_Module *module = symbols->binaries.items[number].module;
    if (!module)
        return;
    /* The recorder has named what is exported, and the search is slow in a large library. */
    const char *function = frame->function ? NULL : dwfl_module_addrname(module, offset);
    if (function)
        frame->function = th_names_add_text(names, th_slice_of(function));
    Dwfl_Line *place = dwfl_module_getsrc(module, offset);
    int line = 0;
    const char *file = place ? dwfl_lineinfo(place, NULL, &line, NULL, NULL, NULL) : NULL;
    if (file && line > 0) {
        frame->file = th_names_add_text(names, th_slice_of(file));
        frame->line = (uint32_t)line;
    }
}

void th_symbols_release(th_symbols *symbols) {
    for (size_t i = 0; i < symbols->binaries.count; i++)
        dwfl_end(symbols->binaries.items[i].session);
    free(symbols->binaries.items);
    th_key_map_release(&symbols->numbers);
}

#else

void th_symbolize(th_symbols *symbols, th_trace_names *names, uint64_t offset,
                  th_trace_frame *frame) {
    (void)symbols, (void)names, (void)offset, (void)frame;
}

void th_symbols_release(th_symbols *symbols) {
    (void)symbols;
}

#endif
