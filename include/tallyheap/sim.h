/* A strict simulated device, for tests and replays.
 *
 * It holds no bytes: its addresses fault if the host touches them. Any value is a stream. Time is
 * counted in operations, one per tally_sim_launch, and work finishes `lag` operations after its
 * launch, or when the host waits for it. A call that breaks a driver's rules fails and is counted.
 */
#ifndef TALLYHEAP_SIM_H
#define TALLYHEAP_SIM_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opens the next free device of kind TALLY_KIND_SIM; tally_device_close ends it. Options, or NULL:
 *   capacity:SIZE          80GiB
 *   virtual_memory:BOOL    True; False is the backend "sim-plain"
 *   aliasing:BOOL          True; False forbids mapping an extent twice
 *   identity:NAME          none; devices of one name count as one across processes
 *   lag:COUNT              0
 *   max_reservation:SIZE   none; larger address reservations are refused */
TALLY_API tally_status tally_sim_open(const char *options, tally_device *device);

enum { TALLY_SIM_READ = 0, TALLY_SIM_WRITE = 1 };

/* Queues one operation that reads or writes a range, which may be empty. It is a misuse to touch
 * memory that is not mapped, or to race with another stream where either of the two writes. */
TALLY_API tally_status tally_sim_launch(tally_device device, tally_stream stream, int32_t access,
                                        const void *pointer, uint64_t size);
/* Makes later work on `stream` run after the work now queued on `earlier`. */
TALLY_API tally_status tally_sim_order(tally_device device, tally_stream stream,
                                       tally_stream earlier);
/* Lets the work queued on a stream finish. This is not counted as a host wait. */
TALLY_API tally_status tally_sim_finish(tally_device device, tally_stream stream);
/* Makes `count` backend calls in a row fail, from the nth after this one (1 is the next), with
 * TALLY_ERROR_DRIVER or TALLY_ERROR_OUT_OF_MEMORY. A count of 0 ends the failures. */
TALLY_API tally_status tally_sim_fail(tally_device device, uint64_t nth, uint64_t count,
                                      tally_status status);

typedef struct tally_sim_report {
    uint64_t struct_size;
    int64_t used_bytes;     /* physical memory */
    int64_t reserved_bytes; /* address space */
    int64_t driver_calls;   /* memory calls, failed ones included: the sum of the next nine */
    int64_t allocate_calls, free_calls, reserve_calls, unreserve_calls, create_calls, release_calls;
    int64_t map_calls, unmap_calls, set_access_calls;
    int64_t event_calls;  /* create, destroy, record and query */
    int64_t host_waits;   /* waits for work that had not finished */
    int64_t device_waits; /* one stream told to wait for another */
    int64_t live_events;
    int64_t injected_failures;
    int64_t misuses;
    char first_misuse[256];
} tally_sim_report;

TALLY_API tally_status tally_sim_get_report(tally_device device, tally_sim_report *report);

#ifdef __cplusplus
}
#endif
#endif
