/* Compiles only if the backend's own declarations agree with Khronos's headers. */
#include "backend/opencl/api.h"

#include <CL/cl.h>
#include <CL/cl_ext.h>

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
TH_OPENCL_CONSTANTS(SAME_VALUE)
TH_OPENCL_ERRORS(SAME_VALUE)
SAME_VALUE(CL_DEVICE_TYPE_ALL, TH_CL_DEVICE_TYPE_ALL)

#define SAME_TYPE(result, name, ...)                                                               \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name);
TH_OPENCL_FUNCTIONS(SAME_TYPE)
