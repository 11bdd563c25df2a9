#include "host/system.h"

#include "support/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <tallyheap/allocator.h>
#include <time.h>
#include <unistd.h>

static time_t now = 1700000000;
static _Atomic int64_t questions;
static struct { const char *path, *text; } files[16];
static size_t file_count;

void pass_seconds(int seconds) {
    now += seconds;
}

static size_t index_of(const char *path) {
    size_t i = 0;
    while (i < file_count && strcmp(files[i].path, path) != 0)
        i++;
    return i;
}

void put_file(const char *path, const char *text) {
    const size_t i = index_of(path);
    require(i < COUNT_OF(files));
    files[i].path = path;
    files[i].text = text;
    file_count += i == file_count;
}

void remove_files(void) {
    file_count = 0;
}

int64_t kernel_questions(void) {
    return questions;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming) */
FILE *__real_fopen(const char *path, const char *mode);
int __real_madvise(void *start, size_t size, int advice);
int __real_mincore(void *start, size_t size, unsigned char *flags);
FILE *__wrap_fopen(const char *path, const char *mode);
int __wrap_madvise(void *start, size_t size, int advice);
int __wrap_mincore(void *start, size_t size, unsigned char *flags);
int __wrap_sysinfo(struct sysinfo *info);
time_t __wrap_time(time_t *result);

FILE *__wrap_fopen(const char *path, const char *mode) {
    questions++;
    const size_t i = index_of(path);
    if (i < file_count)
        return fmemopen((void *)files[i].text, strlen(files[i].text), "r");
    return strstr(path, "cgroup") != NULL ? NULL : __real_fopen(path, mode);
}

int __wrap_madvise(void *start, size_t size, int advice) {
    questions++;
    return __real_madvise(start, size, advice);
}

int __wrap_mincore(void *start, size_t size, unsigned char *flags) {
    questions++;
    return __real_mincore(start, size, flags);
}

int __wrap_sysinfo(struct sysinfo *info) {
    *info = (struct sysinfo){
        .totalram = MACHINE_RAM / KIB, .totalswap = MACHINE_SWAP / KIB, .mem_unit = KIB};
    return 0;
}

time_t __wrap_time(time_t *result) {
    return result != NULL ? *result = now : now;
}

int64_t resident_bytes(void) {
    char line[128];
    char *rest = NULL;
    FILE *statm = __real_fopen("/proc/self/statm", "r");
    require(statm && fgets(line, sizeof line, statm));
    fclose(statm);
    const int64_t pages = strtoll(strchr(line, ' '), &rest, 10);
    return (pages - strtoll(rest, NULL, 10)) * sysconf(_SC_PAGESIZE);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming) */

void *touched(tally_allocator *pool, int64_t size, char value) {
    void *block = NULL;
    require_ok(tally_alloc(pool, (uint64_t)size, 0, NULL, &block));
    return memset(block, value, (size_t)size);
}

bool holds_only(const void *block, int64_t size, char value) {
    const char *bytes = block;
    return bytes[0] == value && memcmp(bytes, bytes + 1, (size_t)size - 1) == 0;
}

int open_pool(void **state) {
    (void)scratch_folder(); /* other processes must not count in a budget */
    remove_files();
    pass_seconds(1);
    return tally_pool_create(TALLY_CPU, NULL, (tally_allocator **)state) ||
           tally_set_device_override(TALLY_CPU, *state, NULL);
}

int close_pool(void **state) {
    return tally_verify(*state) || tally_set_device_override(TALLY_CPU, NULL, NULL) ||
           tally_allocator_destroy(*state);
}
