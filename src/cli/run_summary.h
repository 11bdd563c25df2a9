/* The summary of `tallyheap run`. Each process that is taken over appends two lines to one file:
 *
 *   begin
 *   end PEAK_REQUESTED PEAK_COMMITTED ALLOCATIONS CACHE_HITS OUT_OF_MEMORY_ERRORS
 *
 * A process that is killed writes no second line. Before "end" comes a line of the same figures,
 * starting with "cuda", for each such device that the process has used. */
#ifndef TH_CLI_RUN_SUMMARY_H
#define TH_CLI_RUN_SUMMARY_H

/* Sums the file up on standard error. */
void th_print_run_summary(const char *report_path);

#endif
