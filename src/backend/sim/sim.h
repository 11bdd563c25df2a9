/* The simulated device, as the rest of the library sees it. */
#ifndef TH_BACKEND_SIM_H
#define TH_BACKEND_SIM_H

#include "base/spans.h"

#include <tallyheap/backend.h>
#include <tallyheap/sim.h>

typedef struct th_sim th_sim;

/* `index` keeps the addresses of open devices apart. The backend's context is the th_sim, and its
 * `close` destroys it. */
tally_status th_sim_create(const char *options, uint32_t index, tally_backend *backend);

tally_status th_sim_launch(th_sim *sim, tally_stream stream, bool writes, th_span range);
tally_status th_sim_order(th_sim *sim, tally_stream stream, tally_stream earlier);
tally_status th_sim_finish(th_sim *sim, tally_stream stream);
void th_sim_fail(th_sim *sim, uint64_t nth, uint64_t count, tally_status status);
void th_sim_read_report(th_sim *sim, tally_sim_report *report);

#endif
