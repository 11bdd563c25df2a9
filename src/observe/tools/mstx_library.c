#include "observe/tools/mstx_library.h"

#include "base/status.h"
#include "observe/tools/injection.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define LIBRARY "libms_tools_ext.so"
#define TOOL_VARIABLE "MSTX_INJECTION_PATH"
#define TOOL_ENTRY "InitInjectionMstx"

static const struct {
    const char *name;
    size_t offset;
    int module, id;
} functions[] = {
    {"mstxDomainCreateA", offsetof(th_mstx, domain_create), 2, 1},
    {"mstxMemHeapRegister", offsetof(th_mstx, heap_register), 3, 1},
    {"mstxMemHeapUnregister", offsetof(th_mstx, heap_unregister), 3, 2},
    {"mstxMemRegionsRegister", offsetof(th_mstx, regions_register), 3, 3},
    {"mstxMemRegionsUnregister", offsetof(th_mstx, regions_unregister), 3, 4},
    {"mstxRangeStartA", offsetof(th_mstx, range_start), 1, 2},
    {"mstxRangeEnd", offsetof(th_mstx, range_end), 1, 3},
};

static th_slots slots;
static th_mstx mstx;
static bool is_found;
static bool is_missing[TH_COUNT(functions)];

bool th_mstx_tool_is_attached(void) {
    const char *path = secure_getenv(TOOL_VARIABLE);
    return (path != NULL && path[0] != '\0') || dlsym(RTLD_DEFAULT, TOOL_ENTRY) != NULL;
}

static void *open_library(void) {
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    const char *home = secure_getenv("ASCEND_HOME_PATH");
    char path[PATH_MAX];
    if (library == NULL && home != NULL &&
        snprintf(path, sizeof path, "%s/lib64/" LIBRARY, home) < PATH_MAX)
        library = dlopen(path, RTLD_LAZY);
    return library != NULL ? library : dlopen(LIBRARY, RTLD_LAZY);
}

static int show_slots(int module, th_function ***table, unsigned *size) {
    return th_slots_show(&slots, module, table, size) ? 0 : 1;
}

/* What the library itself would do, for a machine that has a tool and lacks the library. */
static bool inject(void) {
    const char *path = secure_getenv(TOOL_VARIABLE);
    const bool has_path = path != NULL && path[0] != '\0';
    void *tool = has_path ? dlopen(path, RTLD_LAZY) : RTLD_DEFAULT;
    const th_function entry =
        !has_path || tool != NULL ? th_function_named(tool, TOOL_ENTRY) : NULL;
    return entry != NULL &&
           ((int (*)(int (*)(int, th_function ***, unsigned *)))entry)(show_slots) == 0;
}

static void look_up(void) {
    void *library = open_library();
    is_found = library != NULL || inject();
    for (size_t i = 0; i < TH_COUNT(functions) && is_found; i++) {
        const th_function function = library != NULL
                                         ? th_function_named(library, functions[i].name)
                                         : slots.functions[functions[i].module][functions[i].id];
        memcpy((char *)&mstx + functions[i].offset, &function, sizeof function);
        is_missing[i] = function == NULL;
    }
}

static void warn_of_gaps(void) {
    if (!is_found)
        th_warn("no mstx annotations: neither " LIBRARY " nor a tool was found");
    for (size_t i = 0; i < TH_COUNT(functions); i++)
        if (is_missing[i])
            th_warn("mstx lacks %s, so its annotations are incomplete", functions[i].name);
}

const th_mstx *th_mstx_load(bool is_quiet) {
    static pthread_once_t looked_up = PTHREAD_ONCE_INIT;
    static pthread_once_t warned = PTHREAD_ONCE_INIT;
    (void)pthread_once(&looked_up, look_up);
    const bool is_useful = mstx.heap_register != NULL || mstx.regions_register != NULL;
    if (is_useful || !is_quiet)
        (void)pthread_once(&warned, warn_of_gaps);
    return is_useful ? &mstx : NULL;
}
