/* A shell, a pipe or a parent may hide that a process failed, so each says so itself. */
#include "dry_run/order.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void note_status(int status, void *unused) {
    (void)unused;
    char text[16];
    (void)snprintf(text, sizeof text, "%d", (uint8_t)status);
    if ((uint8_t)status != 0)
        th_dry_note(TH_DRY_EXIT, text);
}

__attribute__((constructor)) static void follow_exit(void) {
    if (on_exit(note_status, NULL) != 0)
        th_dry_stop("the host has too little memory to start a process");
}
