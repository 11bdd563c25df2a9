/* Sends the books of a program that embeds the library to `tallyheap run`: see cli/run_summary.h.
 */
#ifndef TH_DEVICE_RUN_REPORT_H
#define TH_DEVICE_RUN_REPORT_H

#define TH_RUN_REPORT_VARIABLE "_TALLYHEAP_RUN_REPORT"

/* A process reports at its exit if it was the first of its line to open a device. A forked child
 * would count its parent's allocations again. The caller holds the registry's lock. */
void th_run_report_note_open(void);

#endif
