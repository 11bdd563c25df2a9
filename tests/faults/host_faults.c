#include "host_faults.h"

#include "support/check.h"

#include <dirent.h>
#include <errno.h>
#include <sys/mman.h>

static _Thread_local struct {
    bool is_watched;
    uint64_t to_spare, to_fail, failures;
    size_t live_count;
    uintptr_t live[8192]; /* inverted, so that a leak checker does not take them for references */
} host;

void host_watch(bool is_watched) {
    host.is_watched = is_watched;
}

void host_fail(uint64_t nth, uint64_t count) {
    host.to_spare = nth - 1;
    host.to_fail = count;
}

uint64_t host_failures(void) {
    return host.failures;
}

size_t host_live_count(void) {
    return host.live_count;
}

static bool fails(void) {
    if (!host.is_watched || host.to_fail == 0)
        return false;
    if (host.to_spare > 0) {
        host.to_spare--;
        return false;
    }
    host.to_fail--;
    host.failures++;
    errno = ENOMEM;
    return true;
}

static bool forget(uintptr_t address) {
    for (size_t i = host.live_count; i-- > 0;) {
        if (host.live[i] == ~address) {
            host.live[i] = host.live[--host.live_count];
            return true;
        }
    }
    return false;
}

static void *replace(uintptr_t former, void *pointer) {
    if (pointer != NULL && (forget(former) || host.is_watched)) {
        require(host.live_count < COUNT_OF(host.live));
        host.live[host.live_count++] = ~(uintptr_t)pointer;
    }
    return pointer;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming) */
#define WRAPPED(result, name, ...)                                                                 \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)

WRAPPED(void *, malloc, size_t size) {
    return fails() ? NULL : replace(0, __real_malloc(size));
}

WRAPPED(void *, calloc, size_t count, size_t size) {
    return fails() ? NULL : replace(0, __real_calloc(count, size));
}

WRAPPED(void *, realloc, void *former, size_t size) {
    return fails() ? NULL : replace((uintptr_t)former, __real_realloc(former, size));
}

WRAPPED(void *, reallocarray, void *former, size_t count, size_t size) {
    return fails() ? NULL : replace((uintptr_t)former, __real_reallocarray(former, count, size));
}

WRAPPED(char *, strdup, const char *text) {
    return fails() ? NULL : replace(0, __real_strdup(text));
}

WRAPPED(void, free, void *pointer) {
    (void)forget((uintptr_t)pointer);
    __real_free(pointer);
}

WRAPPED(void *, mmap, void *address, size_t size, int access, int flags, int file, off_t offset) {
    return fails() ? MAP_FAILED : __real_mmap(address, size, access, flags, file, offset);
}

WRAPPED(DIR *, opendir, const char *path) {
    return fails() ? NULL : __real_opendir(path);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming) */
