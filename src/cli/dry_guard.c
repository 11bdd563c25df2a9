#include "cli/dry_guard.h"

bool th_dry_guard_enter(const char *folder) {
    (void)folder;
    return true;
}

void th_dry_guard_conclude(const char *folder) {
    (void)folder;
}
