/* Stopping at what the stand-in does not know. */
#ifndef TH_DRY_RUN_DRIVER_UNKNOWN_H
#define TH_DRY_RUN_DRIVER_UNKNOWN_H

/* The address of a function that stops the run and gives this name, whatever its arguments. */
void *th_dry_unknown_function(const char *name);
_Noreturn void th_dry_stop_at_argument(const char *function, int value);

#endif
