/* Keeps a dry run out of NVIDIA's libraries, as an auditor of the loader: see rtld-audit(7).
 *
 * Preloading hides only the functions that we define, and only from imports. So when one of those
 * libraries is mapped, each function in its table of symbols is pointed at ours, or else at a stop
 * that names it. Imports, pointers to functions and dlsym all read that table. */
#include "dry_run/define.h"
#include "dry_run/driver/unknown.h"
#include "dry_run/loader/symbols.h"
#include "dry_run/order.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* NVRTC, nvJitLink and NVTX are not here, since they work without a GPU. */
static const char *const nvidia_libraries[] = {
    "libcuda.",    "libnvidia-ml.", "libcudart", "libcublas",  "libcudnn",
    "libcufft",    "libcufile",     "libcupti",  "libcurand",  "libcusolver",
    "libcusparse", "libcutensor",   "libnccl",   "libnvshmem", NULL};
static const char *const nvidia_functions[] = {"cu",   "__cuda",  "nccl", "pnccl",
                                               "nvml", "nvshmem", NULL};

/* These stay real. They take no handle and reach no GPU, and PyTorch chooses kernels by the
 * installed versions. */
static const char *const informing_functions[] = {
    "cublasGetProperty",        "cublasGetStatusName",
    "cublasGetStatusString",    "cublasLtGetProperty",
    "cublasLtGetVersion",       "cudnnGetCudartVersion",
    "cudnnGetErrorString",      "cudnnGetLastErrorString",
    "cudnnGetProperty",         "cudnnGetVersion",
    "cufftGetProperty",         "cufftGetVersion",
    "cusolverGetProperty",      "cusolverGetVersion",
    "cusparseGetErrorName",     "cusparseGetErrorString",
    "cusparseGetProperty",      "ncclGetErrorString",
    "ncclGetLastError",         "ncclGetVersion",
    "nvshmem_info_get_version", NULL};

enum { DRIVER, NVML, RUNTIME, OWN_COUNT };
static struct {
    const char *name;
    char path[PATH_MAX];
    th_symbols symbols; /* once it is loaded */
} own[OWN_COUNT] = {[DRIVER].name = "libcuda.so.1",
                    [NVML].name = "libnvidia-ml.so.1",
                    [RUNTIME].name = "libtallyheap_cudart.so"};

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool starts_with_any(const char *text, const char *const *prefixes) {
    while (*prefixes != NULL && !starts_with(text, *prefixes))
        prefixes++;
    return *prefixes != NULL;
}

static bool only_informs(const char *function) {
    const char *const *name = informing_functions;
    while (*name != NULL && strcmp(*name, function) != 0)
        name++;
    return *name != NULL;
}

static bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static void *own_function(const char *name, const char *version) {
    void *found = NULL;
    for (int i = 0; i < OWN_COUNT && found == NULL; i++)
        if (own[i].symbols.map != NULL)
            found = th_symbols_find(&own[i].symbols, name, version);
    return found;
}

static void unlock(const th_symbols *library, bool is_writable) {
    if (th_symbols_unlock(library, is_writable))
        return;
    char reason[PATH_MAX + 128];
    (void)snprintf(reason, sizeof reason, "The stand-in GPU cannot take over the functions of %s.",
                   library->map->l_name);
    th_dry_stop(reason);
}

static void point(const th_symbols *library, th_elf_symbol *symbol, const void *function) {
    symbol->st_value = (uintptr_t)function - library->map->l_addr;
}

static void take_over_exports(const th_symbols *library) {
    unlock(library, true);
    for (size_t i = 0, count = th_symbols_count(library); i < count; i++) {
        th_elf_symbol *symbol = &library->table[i];
        const char *name = library->strings + symbol->st_name;
        if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC ||
            !starts_with_any(name, nvidia_functions))
            continue;
        void *known = own_function(name, th_symbols_version(library, i));
        if (known != NULL || !only_informs(name))
            point(library, symbol, known != NULL ? known : th_dry_unknown_function(name));
    }
    unlock(library, false);
}

/* NVIDIA's driver is not there to define what ours lacks, so the importer would not even load. A
 * hidden definition in its own table makes the loader look no further. */
static void define_missing_imports(const th_symbols *library) {
    bool is_unlocked = false;
    for (size_t i = 0, count = th_symbols_count(library); i < count; i++) {
        th_elf_symbol *symbol = &library->table[i];
        if (symbol->st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol->st_info) != STB_GLOBAL)
            continue;
        const char *name = library->strings + symbol->st_name;
        const bool is_drivers = (starts_with(name, "cu") && isupper((unsigned char)name[2])) ||
                                starts_with(name, "nvml");
        if (!is_drivers || own_function(name, "") != NULL)
            continue;
        if (!is_unlocked)
            unlock(library, is_unlocked = true);
        point(library, symbol, th_dry_unknown_function(name));
        symbol->st_shndx = 1;
        symbol->st_other = STV_HIDDEN;
    }
    if (is_unlocked)
        unlock(library, false);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
 */
TH_DRY_EXPORT unsigned la_version(unsigned version) {
    Dl_info self = {0};
    const char *slash = dladdr(own, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (slash == NULL)
        th_dry_stop("LD_AUDIT must name the stand-in GPU's auditor by its path.");
    for (int i = 0; i < OWN_COUNT; i++)
        (void)snprintf(own[i].path, sizeof own[i].path, "%.*s/%s", (int)(slash - self.dli_fname),
                       self.dli_fname, own[i].name);
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

/* The driver and NVML are ours under any of their names, and whatever path was asked for. */
TH_DRY_EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
    (void)cookie;
    const char *slash = strrchr(name, '/'), *file = slash != NULL ? slash + 1 : name;
    if (stage == LA_SER_ORIG && starts_with(file, "libcuda.so"))
        return own[DRIVER].path;
    if (stage == LA_SER_ORIG && starts_with(file, "libnvidia-ml.so"))
        return own[NVML].path;
    return (char *)(uintptr_t)name;
}

TH_DRY_EXPORT unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie) {
    (void)space, (void)cookie;
    const th_symbols library = th_symbols_of(map);
    for (int i = 0; i < OWN_COUNT; i++)
        if (strcmp(library.soname, own[i].name) == 0 && is_same_file(map->l_name, own[i].path)) {
            if (own[i].symbols.map == NULL)
                own[i].symbols = library;
            return 0;
        }
    if (starts_with_any(library.soname, nvidia_libraries))
        take_over_exports(&library);
    /* The program itself has no name here, and is mapped before our libraries are. */
    if (*map->l_name != '\0' &&
        (th_symbols_need(&library, "libcuda.so") || th_symbols_need(&library, "libnvidia-ml.so")))
        define_missing_imports(&library);
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter) */
