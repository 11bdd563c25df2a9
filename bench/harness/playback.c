#include "playback.h"

#include <stdio.h>
#include <sys/stat.h>

playback load_playback(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        bench_die("cannot open the events file");
    const size_t count = (size_t)status.st_size / sizeof(flat_event);
    flat_event *events = zeroed(count, sizeof *events);
    if (fread(events, sizeof *events, count, file) != count)
        bench_die("cannot read the events file");
    (void)fclose(file);
    size_t last_block = 0;
    for (size_t i = 0; i < count; i++)
        last_block = events[i].block > last_block ? events[i].block : last_block;
    return (playback){events, count, zeroed(last_block + 1, sizeof(void *))};
}
