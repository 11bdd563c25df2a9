/* NVTX and mstx attach a tool in the same way: it asks for tables of slots, and fills them in. */
#ifndef TH_OBSERVE_TOOLS_INJECTION_H
#define TH_OBSERVE_TOOLS_INJECTION_H

#include "base/compiler.h"

#include <dlfcn.h>
#include <string.h>

typedef void (*th_function)(void);

/* Enough for every module of both. Ids and modules count from 1. */
enum { TH_SLOT_MODULES = 7, TH_SLOTS_PER_MODULE = 16 };

typedef struct th_slots {
    th_function functions[TH_SLOT_MODULES][TH_SLOTS_PER_MODULE];
    th_function *tables[TH_SLOT_MODULES][TH_SLOTS_PER_MODULE + 1];
} th_slots;

static inline bool th_slots_show(th_slots *slots, int module, th_function ***table,
                                 unsigned *size) {
    if (module < 1 || module >= TH_SLOT_MODULES)
        return false;
    for (int id = 1; id < TH_SLOTS_PER_MODULE; id++)
        slots->tables[module][id] = &slots->functions[module][id];
    if (table != NULL)
        *table = slots->tables[module];
    if (size != NULL)
        *size = TH_SLOTS_PER_MODULE;
    return true;
}

static inline th_function th_function_named(void *library, const char *name) {
    void *address = dlsym(library, name);
    th_function function = NULL;
    memcpy(&function, &address, sizeof function);
    return function;
}

#endif
