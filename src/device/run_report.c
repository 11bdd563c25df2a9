#include "device/run_report.h"

#include "device/device.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic pid_t reporter;

void th_run_report_note_open(void) {
    if (reporter == 0 && secure_getenv(TH_RUN_REPORT_VARIABLE) != NULL)
        reporter = getpid();
}

static bool read_books(th_device *device, tally_stats *stats) {
    th_lock *lock = th_pool_lock_of(device->built_in);
    if (!th_lock_try_at_exit(lock))
        return false;
    th_books_read(th_pool_books(device->built_in), stats);
    th_lock_release(lock);
    return true;
}

__attribute__((destructor)) static void report_at_exit(void) {
    const char *path = reporter == getpid() ? secure_getenv(TH_RUN_REPORT_VARIABLE) : NULL;
    const int file = path != NULL ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    for (th_device *device = th_devices_ever_opened(); device != NULL;
         device = device->next_ever_opened) {
        tally_stats stats = {.struct_size = sizeof stats};
        if (th_device_default(device) != NULL && read_books(device, &stats) &&
            (stats.num_allocs > 0 || stats.num_ooms > 0)) {
            (void)dprintf(file,
                          "library %d %.*s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64
                          "\n",
                          (int)reporter, (int)strcspn(device->name, ":"), device->name,
                          stats.requested.all.peak, stats.committed.all.peak, stats.num_allocs,
                          stats.num_cache_hits, stats.num_ooms);
        }
    }
    (void)close(file);
}
