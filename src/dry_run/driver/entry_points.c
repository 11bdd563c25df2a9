/* Finding a driver's function by name. The tests' strict driver shares this file. */
#include "dry_run/driver/api.h"
#include "dry_run/driver/unknown.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The functions of ours whose signature depends on the version asked for, newest first, from
 * cudaTypedefs.h. For the others, a name means its "_v2" if there is one. */
static const struct {
    const char *name;
    int since;
    const char *suffix;
} renewals[] = {
    {"cuCtxGetDevice", 13000, "_v2"}, {"cuGetProcAddress", 12000, "_v2"},
    {"cuGetProcAddress", 0, ""},      {"cuStreamGetCaptureInfo", 12030, "_v3"},
    {"cuStreamGetCtx", 12050, "_v2"},
};

static void *find(const char *name, int version) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    const char *suffix = NULL;
    for (size_t i = 0; i < sizeof renewals / sizeof *renewals && suffix == NULL; i++)
        if (strcmp(renewals[i].name, name) == 0 && version >= renewals[i].since)
            suffix = renewals[i].suffix;
    char renewed[256];
    (void)snprintf(renewed, sizeof renewed, "%s%s", name, suffix != NULL ? suffix : "_v2");
    void *function = dlsym(driver, renewed);
    if (function == NULL && suffix == NULL)
        function = dlsym(driver, name);
    (void)dlerror(); /* so that the program does not find our miss */
    return function != NULL ? function : th_dry_unknown_function(suffix != NULL ? renewed : name);
}

/* Programs ask for many functions that they never call, and give up if one is missing. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        th_cu_lookup_result *result) {
    (void)flags;
    *function = find(name, version);
    if (result != NULL)
        *result = 0;
    return 0;
}

TH_DRY_DEFINE(int, cuGetProcAddress, const char *name, void **function, int version,
              uint64_t flags) {
    return cuGetProcAddress_v2(name, function, version, flags, NULL);
}
