/* AscendCL, loaded as the backend loads it, so that the check needs no CANN headers. */
#ifndef TESTS_GPU_ASCEND_DRIVER_H
#define TESTS_GPU_ASCEND_DRIVER_H

#include "backend/ascend/api.h"

/* What the check calls beside the backend's functions. */
#define CHECK_ACL_FUNCTIONS(X)                                                                     \
    X(TH_REQUIRED, const char *, aclrtGetSocName, void)                                            \
    X(TH_REQUIRED, int, aclrtStreamQuery, void *, int *)                                           \
    X(TH_OPTIONAL, int, aclmdlRICaptureBegin, void *, int)                                         \
    X(TH_OPTIONAL, int, aclmdlRICaptureEnd, void *, void **)                                       \
    X(TH_OPTIONAL, int, aclmdlRIExecuteAsync, void *, void *)

enum { CHECK_ACL_STREAM_STATUS_COMPLETE = 0, CHECK_ACL_CAPTURE_MODE_GLOBAL = 0 };

#define ACL_POINTER(need, result, name, ...) result (*name)(__VA_ARGS__);
typedef struct acl_functions {
    TH_ACL_FUNCTIONS(ACL_POINTER)
    CHECK_ACL_FUNCTIONS(ACL_POINTER)
} acl_functions;

/* Filled by work_start. */
extern acl_functions acl;

#define ACL(function, ...) require_driver_success(acl.function(__VA_ARGS__), #function)

#endif
