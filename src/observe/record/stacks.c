#include "observe/record/stacks.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <execinfo.h>
#endif

static _Atomic(tally_stack_callback) runtime_callback;

tally_status tally_set_stack_callback(tally_stack_callback callback) {
    atomic_store(&runtime_callback, callback);
    return TALLY_OK;
}

bool th_stack_from_runtime(th_frame frames[TH_MAX_FRAMES], size_t *count) {
    const tally_stack_callback callback = atomic_load(&runtime_callback);
    if (callback == NULL)
        return false;
    tally_frame sources[TH_MAX_FRAMES];
    *count = th_min(callback(sources, TH_MAX_FRAMES), TH_MAX_FRAMES);
    for (size_t i = 0; i < *count; i++)
        frames[i] = (th_frame){.source = sources[i]};
    return true;
}

#ifdef __GLIBC__

size_t th_stack_returns(void *returns[TH_MAX_FRAMES], const void *caller) {
    const size_t count = (size_t)backtrace(returns, TH_MAX_FRAMES);
    for (size_t first = 0; first < count; first++) {
        if (returns[first] == caller) {
            memmove(returns, returns + first, (count - first) * sizeof *returns);
            return count - first;
        }
    }
    return count;
}

static char program[PATH_MAX];

static void find_program(void) {
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        program[0] = '\0';
}

th_frame th_stack_locate(const void *return_address) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, find_program);
    /* The address after a call may belong to the next line, or to the next function. */
    const uint64_t call = th_address_of(return_address) - 1;
    Dl_info symbol;
    struct link_map *module = NULL;
    if (dladdr1(th_pointer_to(call), &symbol, (void **)&module, RTLD_DL_LINKMAP) == 0)
        return (th_frame){.offset = call};
    return (th_frame){{module->l_name[0] != '\0' ? module->l_name : program, symbol.dli_sname, 0},
                      call - module->l_addr};
}

#else /* Other C libraries have no unwinder. */

size_t th_stack_returns(void *returns[TH_MAX_FRAMES], const void *caller) {
    returns[0] = th_pointer_to(th_address_of(caller));
    return 1;
}

th_frame th_stack_locate(const void *return_address) {
    const uint64_t call = th_address_of(return_address) - 1;
    Dl_info symbol = {0};
    (void)dladdr(th_pointer_to(call), &symbol);
    return (th_frame){{symbol.dli_fname, symbol.dli_sname, 0},
                      call - th_address_of(symbol.dli_fbase)};
}

#endif
