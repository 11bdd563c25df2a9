#include "ledger/common_tag.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static pthread_key_t key;
static bool has_key;
static _Atomic uint64_t threads_with_a_tag;

static void drop(void *name) {
    if (name != NULL) {
        threads_with_a_tag--;
        free(name);
    }
}

static void make_key(void) {
    has_key = pthread_key_create(&key, drop) == 0;
}

const char *th_common_tag(void) {
    return th_common_tag_is_in_use() ? pthread_getspecific(key) : NULL;
}

bool th_common_tag_is_in_use(void) {
    return threads_with_a_tag > 0;
}

tally_status th_common_tag_set(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, make_key);
    if (!has_key)
        return th_fail(TALLY_ERROR_HOST_MEMORY, "the process has no thread-specific key left");
    void *former = pthread_getspecific(key);
    char *copy = name != NULL ? strdup(name) : NULL;
    if ((name != NULL && copy == NULL) || pthread_setspecific(key, copy) != 0) {
        free(copy);
        return th_fail_host_memory();
    }
    threads_with_a_tag += copy != NULL;
    drop(former);
    return TALLY_OK;
}
