/* cuDNN's graph API. A descriptor stores what it is given. Every graph has one engine, which has no
 * knobs or notes and needs no workspace. The queries are those of NVIDIA's cudnn-frontend. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dry_run/libraries/cudnn.h"

enum {
    CUDNN_TYPE_INT64 = 3,

    CUDNN_ATTR_ENGINEHEUR_RESULTS = 202,
    CUDNN_ATTR_ENGINECFG_ENGINE = 300,
    CUDNN_ATTR_ENGINECFG_KNOB_CHOICES = 302,
    CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE = 303,
    CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED = 304,
    CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
    CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802,
    CUDNN_ATTR_ENGINE_GLOBAL_INDEX = 1301,
    CUDNN_ATTR_ENGINE_KNOB_INFO = 1302,
    CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303,
    CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE = 1305,
};

/* Only lists of 64-bit integers are ever read back, such as a tensor's dimensions. */
typedef struct attribute {
    struct attribute *next;
    int name;
    int64_t count, values[];
} attribute;

typedef struct descriptor {
    attribute *newest;
} descriptor;

DOES(cudnnBackendCreateDescriptor, 2,
     *(void **)argument[1] = th_library_allocate(sizeof(descriptor)))
SUCCEEDS(cudnnBackendFinalize)
RUNS(cudnnBackendExecute)

DEFINE(cudnnBackendDestroyDescriptor, descriptor *described) {
    while (described != NULL && described->newest != NULL) {
        attribute *each = described->newest;
        described->newest = each->next;
        free(each);
    }
    free(described);
    return 0;
}

DEFINE(cudnnBackendSetAttribute, descriptor *described, int name, int type, int64_t count,
       const void *values) {
    if (type != CUDNN_TYPE_INT64 || count <= 0)
        return 0;
    const size_t size = (size_t)count * sizeof(int64_t);
    attribute *added = th_library_allocate(sizeof *added + size);
    added->next = described->newest;
    added->name = name;
    added->count = count;
    memcpy(added->values, values, size);
    described->newest = added;
    return 0;
}

typedef struct answer {
    int64_t count;
    size_t element_size;
    const void *elements; /* NULL for descriptors, which the caller has made and need no filling */
} answer;

static answer look_up(const descriptor *described, int name) {
    static const int64_t zero = 0, one = 1;
    for (const attribute *each = described->newest; each != NULL; each = each->next)
        if (each->name == name)
            return (answer){each->count, sizeof(int64_t), each->values};
    switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    case CUDNN_ATTR_ENGINECFG_ENGINE:
    case CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
        return (answer){.count = 1};
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
    case CUDNN_ATTR_ENGINE_KNOB_INFO:
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
        return (answer){.count = 0};
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
        return (answer){1, sizeof(int64_t), &zero};
    case CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED:
        return (answer){1, sizeof(int32_t), &zero};
    case CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT:
        return (answer){1, sizeof(int64_t), &one};
    default: {
        char reason[128];
        (void)snprintf(reason, sizeof reason,
                       "the stand-in for cudnnBackendGetAttribute does not know attribute %d",
                       name);
        th_dry_stop(reason);
    }
    }
}

DEFINE(cudnnBackendGetAttribute, const descriptor *described, int name, int type, int64_t wanted,
       int64_t *count, void *values) {
    (void)type;
    const answer found = look_up(described, name);
    const int64_t given = wanted > 0 && wanted < found.count ? wanted : found.count;
    if (count != NULL)
        *count = given;
    if (wanted > 0 && values != NULL && found.elements != NULL)
        memcpy(values, found.elements, (size_t)given * found.element_size);
    return 0;
}
