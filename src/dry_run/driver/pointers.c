/* What kind of memory lies at an address. */
#include "dry_run/driver/driver.h"
#include "dry_run/driver/unknown.h"

static int memory_type(th_cu_address address) {
    if (th_standin_is_device(address))
        return TH_CU_MEMORYTYPE_DEVICE;
    return th_standin_is_pinned(address) ? TH_CU_MEMORYTYPE_HOST : 0;
}

static void describe(void *value, th_cu_pointer_attribute attribute, th_cu_address address,
                     int type) {
    switch (attribute) {
    case TH_CU_POINTER_ATTRIBUTE_CONTEXT:
        *(th_cu_context *)value = type != 0 ? &th_standin : NULL;
        break;
    case TH_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(int *)value = type;
        break;
    case TH_CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(th_cu_address *)value = type != 0 ? address : 0;
        break;
    case TH_CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(th_cu_address *)value = type != TH_CU_MEMORYTYPE_DEVICE ? address : 0;
        break;
    case TH_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = type != 0 ? 0 : TH_CU_DEVICE_INVALID;
        break;
    default:
        th_dry_stop_at_argument("cuPointerGetAttribute", attribute);
    }
}

int cuPointerGetAttribute(void *value, th_cu_pointer_attribute attribute, th_cu_address address) {
    const int type = memory_type(address);
    if (type == 0)
        return TH_CUDA_ERROR_INVALID_VALUE;
    describe(value, attribute, address, type);
    return 0;
}

/* This one accepts any address. */
int cuPointerGetAttributes(unsigned count, th_cu_pointer_attribute *attributes, void **values,
                           th_cu_address address) {
    const int type = memory_type(address);
    for (unsigned i = 0; i < count; i++)
        describe(values[i], attributes[i], address, type);
    return 0;
}
