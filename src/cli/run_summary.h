/* The summary of `tallyheap run`. Processes append these lines to one file:
 *
 *   begin PID
 *   SOURCE PID KIND PEAK_REQUESTED PEAK_COMMITTED ALLOCATIONS CACHE_HITS OUT_OF_MEMORY_ERRORS
 *
 * The Python package writes the first when it takes a process over. At the exit, which a killed
 * process never reaches, it writes the second for each device, as "adapter" and with "cpu" last.
 * For an observed allocator it writes "observer", and may add the two peaks, committed and
 * requested, of a replay on tallyheap. The library writes the second too, as "library", which
 * counts where no adapter has begun. */
#ifndef TH_CLI_RUN_SUMMARY_H
#define TH_CLI_RUN_SUMMARY_H

/* Sums the file up on standard error. */
void th_print_run_summary(const char *report_path);

#endif
