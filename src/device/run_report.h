/* Sends a program's books to `tallyheap run`, which reads them in cli/run_summary.h. */
#ifndef TH_DEVICE_RUN_REPORT_H
#define TH_DEVICE_RUN_REPORT_H

#define TH_RUN_REPORT_VARIABLE "_TALLYHEAP_RUN_REPORT"

/* Comes when a device first opens, with the registry's lock held. A forked child of a process that
 * had opened one does not report, since it would count its parent's allocations again. */
void th_run_report_note_open(void);

#endif
