/* The calls that a pool makes to AscendCL, for driver_calls.c to time. */
#include "ascend_driver.h"
#include "driver_calls.h"

#define SAMPLE(function, ...) SAMPLE_AS(#function, acl.function(__VA_ARGS__))

/* work_start has done it. */
void load_driver(void) {}

void sample_an_extent(size_t size) {
    const th_acl_properties kind = {.memory_kind = TH_ACL_HBM_MEM_HUGE,
                                    .location.type = TH_ACL_LOCATION_TYPE_DEVICE};
    void *first = NULL, *extent = NULL;
    SAMPLE(aclrtReserveMemAddress, &first, 2 * size, 0, NULL, 0);
    void *second = (char *)first + size;
    SAMPLE(aclrtMallocPhysical, &extent, size, &kind, 0);
    SAMPLE(aclrtMapMem, first, size, 0, extent, 0);
    SAMPLE(aclrtUnmapMem, first);
    SAMPLE_AS("aclrtMapMem, moved", acl.aclrtMapMem(second, size, 0, extent, 0));
    ACL(aclrtUnmapMem, second);
    SAMPLE(aclrtFreePhysical, extent);
    SAMPLE(aclrtReleaseMemAddress, first);
}

void sample_a_segment(size_t size) {
    void *address = NULL;
    size_t free_bytes = 0, total_bytes = 0;
    SAMPLE(aclrtMallocAlign32, &address, size, TH_ACL_MALLOC_HUGE_FIRST);
    SAMPLE(aclrtGetMemInfo, TH_ACL_HBM_MEM, &free_bytes, &total_bytes);
    SAMPLE(aclrtFree, address);
}

void sample_an_event(void *busy_stream, void *other_stream) {
    void *event = NULL;
    int status = 0;
    SAMPLE(aclrtCreateEventExWithFlag, &event, TH_ACL_EVENT_SYNC);
    SAMPLE(aclrtRecordEvent, event, busy_stream);
    SAMPLE(aclrtStreamWaitEvent, other_stream, event);
    ACL(aclrtSynchronizeEvent, event);
    SAMPLE(aclrtQueryEventStatus, event, &status);
    SAMPLE(aclrtDestroyEvent, event);
}

const char a_wait[] = "control: aclrtSynchronizeStream";

void sample_a_wait(void *busy_stream) {
    SAMPLE_AS(a_wait, acl.aclrtSynchronizeStream(busy_stream));
}
