/* Moves the descriptors that the first program inherits into the view. */
#include "dry_run/guard/view.h"

#include <stdlib.h>
#include <unistd.h>

/* The user sent the output where it goes. Any other file would get invented results. */
static long move_into_view(const struct dirent *entry, void *context) {
    (void)context;
    const int file = (int)strtol(entry->d_name, NULL, 10);
    const long flags = TH_KERNEL(SYS_fcntl, file, F_GETFL);
    th_place place;
    if (file == STDOUT_FILENO || file == STDERR_FILENO || flags < 0 || !(flags & O_ACCMODE) ||
        th_find(&place, file, "", AT_EMPTY_PATH) < 0 || !S_ISREG(place.facts.st_mode) ||
        place.kind == TH_GROUND)
        return 0;
    if (th_reopen(file, (int)flags & (O_ACCMODE | O_APPEND)) < 0)
        (void)th_reopen(file, O_RDONLY);
    return 0;
}

__attribute__((constructor)) static void move_inherited(void) {
    if (getenv(TH_GUARD_FIRST_VARIABLE) != NULL) {
        const long files = th_real_open("/proc/self/fd", O_RDONLY | O_CLOEXEC, 0);
        (void)th_list_real(files, move_into_view, NULL);
        th_real_close(files);
        (void)unsetenv(TH_GUARD_FIRST_VARIABLE);
    }
}
