#include "backend/library.h"

#include "backend/driver.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

static void *open_first(const char *const *names, int flags, const char **chosen) {
    for (; *names != NULL; names++) {
        void *handle = dlopen(*names, RTLD_NOW | RTLD_LOCAL | flags);
        if (handle != NULL) {
            *chosen = *names;
            return handle;
        }
    }
    return NULL;
}

/* Gives the loader's reason for every name: one of them may be present but broken. */
static tally_status fail_not_found(const char *const *names) {
    th_set_message("no driver could be loaded");
    for (const char *const *name = names; *name != NULL; name++) {
        const char *reason = dlopen(*name, RTLD_NOW | RTLD_LOCAL) == NULL ? dlerror() : NULL;
        const bool has_name = reason != NULL && strncmp(reason, *name, strlen(*name)) == 0;
        th_set_message("%s%s %s%s%s", tally_last_error(), name == names ? ":" : ";",
                       has_name ? "" : *name, has_name ? "" : ": ", reason != NULL ? reason : "");
    }
    return TALLY_ERROR_UNKNOWN_DEVICE;
}

static tally_status load(const th_library *library) {
    const char *name = NULL;
    void *handle = open_first(library->names, RTLD_NOLOAD, &name);
    handle = handle != NULL ? handle : open_first(library->names, 0, &name);
    if (handle == NULL)
        return fail_not_found(library->names);
    for (const th_symbol *symbol = library->symbols; symbol->name != NULL; symbol++) {
        void *address = dlsym(handle, symbol->name);
        if (address == NULL && symbol->need == TH_REQUIRED) {
            (void)dlclose(handle);
            return th_fail(TALLY_ERROR_UNSUPPORTED, "%s is too old: it lacks %s", name,
                           symbol->name);
        }
        memcpy(symbol->slot, &address, sizeof address);
    }
    return TALLY_OK;
}

tally_status th_library_load(th_library *library) {
    th_lock_acquire(&library->lock);
    tally_status status = TALLY_OK;
    if (library->process == 0) {
        status = load(library);
        library->process = status == TALLY_OK ? getpid() : 0;
    } else if (library->process != getpid()) {
        status = th_fail_forked("the device");
    }
    th_lock_release(&library->lock);
    return status;
}
