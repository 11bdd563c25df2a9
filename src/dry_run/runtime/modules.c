#include "dry_run/runtime/modules.h"

#include "dry_run/order.h"
#include "dry_run/runtime/runtime.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* The wrapper is in fatbinary_section.h. NVIDIA does not publish the rest, so a binary that does
 * not look like this is taken to suit the card. */
enum { WRAPPER_MAGIC = 0x466243b1, PTX_KIND = 1 };
#define BINARY_MAGIC 0xba55ed50U

typedef struct binary_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
} binary_header;

typedef struct image_header {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t unread[3], architecture;
} image_header;

typedef struct wrapper {
    int magic, version;
    const binary_header *binary;
} wrapper;

typedef struct symbol {
    const void *on_host;
    const wrapper *module;
} symbol;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static symbol *symbols;
static size_t count, capacity;

static void add(const void *module, const void *on_host) {
    pthread_mutex_lock(&lock);
    if (count == capacity) {
        capacity = capacity * 2 + 1024;
        symbols = realloc(symbols, capacity * sizeof *symbols); /* NOLINT: a failure ends the run */
        if (symbols == NULL)
            th_dry_stop("The host has no memory left for the stand-in GPU's list of kernels.");
    }
    symbols[count++] = (symbol){on_host, module};
    pthread_mutex_unlock(&lock);
}

/* The newest first, since a library that was unloaded may have had the same address. */
static symbol *find(const void *on_host) {
    for (size_t i = count; i > 0; i--)
        if (symbols[i - 1].on_host == on_host)
            return &symbols[i - 1];
    return NULL;
}

/* Machine code runs on later cards of its major version. Failing that, PTX runs on any later card.
 */
static int best_image(const binary_header *binary, int capability) {
    int machine_code = 0, ptx = 0;
    const char *next = (const char *)binary + binary->header_size, *end = next + binary->size;
    for (image_header image; next < end; next += image.header_size + image.size) {
        memcpy(&image, next, sizeof image);
        if (image.header_size < sizeof image || image.architecture == 0)
            return capability;
        const int built = (int)image.architecture;
        int *best = image.kind == PTX_KIND ? &ptx : &machine_code;
        if (built <= capability && built > *best && (best == &ptx || built / 10 == capability / 10))
            *best = built;
    }
    return machine_code != 0 ? machine_code : ptx;
}

int th_runtime_built_for(const void *kernel, int capability) {
    pthread_mutex_lock(&lock);
    const symbol *found = find(kernel);
    const wrapper *module = found != NULL ? found->module : NULL;
    pthread_mutex_unlock(&lock);
    const bool is_readable =
        module != NULL && module->magic == WRAPPER_MAGIC && module->binary->magic == BINARY_MAGIC;
    return is_readable ? best_image(module->binary, capability) : capability;
}

/* A card keeps variables in the context's memory, which the verdict's margin covers. Here the
 * host's shadow of a variable serves, since only kernels would read it. */
TH_RUNTIME(cudaGetSymbolAddress, void **pointer, const void *variable) {
    *pointer = (void *)(uintptr_t)variable;
    return 0;
}

TH_DRY_SUCCEEDS(cudaMemcpyToSymbol)
TH_DRY_SUCCEEDS(cudaMemcpyToSymbolAsync)

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): these are NVIDIA's names
 */
TH_DRY_DEFINE(const void *, __cudaRegisterFatBinary, const void *module) {
    return module;
}

/* The arguments that follow are inputs. */
TH_DRY_DEFINE(void, __cudaRegisterFunction, const void *module, const void *kernel) {
    add(module, kernel);
}

TH_DRY_DEFINE(char, __cudaInitModule, void) {
    return 1;
}

TH_DRY_SUCCEEDS(__cudaRegisterFatBinaryEnd)
TH_DRY_SUCCEEDS(__cudaRegisterVar)
TH_DRY_SUCCEEDS(__cudaUnregisterFatBinary)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
