/* The public calls of the simulated device. */
#include "backend/sim/sim.h"
#include "base/sized.h"
#include "device/device.h"

static tally_status make_sim(const void *options, uint32_t index, tally_backend *backend) {
    return th_sim_create(options, index, backend);
}

tally_status tally_sim_open(const char *options, tally_device *device) {
    return th_device_add(TALLY_KIND_SIM, make_sim, options, device);
}

static tally_status find_sim(tally_device id, th_sim **sim) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    if (th_kind_of(id) != TALLY_KIND_SIM)
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE, "%s is not a simulated device", device->name);
    *sim = device->driver.table.context;
    return TALLY_OK;
}

tally_status tally_sim_launch(tally_device device, tally_stream stream, int32_t access,
                              const void *pointer, uint64_t size) {
    th_sim *sim = NULL;
    TH_TRY(find_sim(device, &sim));
    if (access != TALLY_SIM_READ && access != TALLY_SIM_WRITE) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "`access` is neither TALLY_SIM_READ nor TALLY_SIM_WRITE");
    }
    const th_span range = {th_address_of(pointer), size};
    return th_driver_result(&th_device_slot(device)->driver, "launch",
                            th_sim_launch(sim, stream, access == TALLY_SIM_WRITE, range));
}

tally_status tally_sim_order(tally_device device, tally_stream stream, tally_stream earlier) {
    th_sim *sim = NULL;
    TH_TRY(find_sim(device, &sim));
    return th_sim_order(sim, stream, earlier);
}

tally_status tally_sim_finish(tally_device device, tally_stream stream) {
    th_sim *sim = NULL;
    TH_TRY(find_sim(device, &sim));
    return th_sim_finish(sim, stream);
}

tally_status tally_sim_fail(tally_device device, uint64_t nth, uint64_t count,
                            tally_status status) {
    th_sim *sim = NULL;
    TH_TRY(find_sim(device, &sim));
    if (count > 0 &&
        (nth == 0 || (status != TALLY_ERROR_DRIVER && status != TALLY_ERROR_OUT_OF_MEMORY))) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "`nth` counts from 1, and `status` is a driver error or out of memory");
    }
    th_sim_fail(sim, nth, count, status);
    return TALLY_OK;
}

tally_status tally_sim_get_report(tally_device device, tally_sim_report *report) {
    th_sim *sim = NULL;
    TH_TRY(find_sim(device, &sim));
    tally_sim_report whole;
    th_sim_read_report(sim, &whole);
    return th_sized_write(report, &whole, sizeof whole, "report");
}
