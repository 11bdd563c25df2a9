/* What `tallyheap dry-run` and the libraries that it preloads tell each other. */
#ifndef TH_DRY_RUN_ORDER_H
#define TH_DRY_RUN_ORDER_H

/* The run's own folder, which is removed after it. It is set only in a dry run. */
#define TH_DRY_FOLDER_VARIABLE "_TALLYHEAP_DRY_RUN"
/* A name from cards.h. */
#define TH_DRY_CARD_VARIABLE "_TALLYHEAP_CARD"
/* In bytes: the total that the card reports, and how much of it, or beyond it, can be allocated. */
#define TH_DRY_CAPACITY_VARIABLE "_TALLYHEAP_CAPACITY"
#define TH_DRY_ROOM_VARIABLE "_TALLYHEAP_ROOM"
/* The size of the job of which this is one rank, if --ranks was given. */
#define TH_DRY_RANKS_VARIABLE "_TALLYHEAP_RANKS"

/* Processes append lines of "KIND PID TEXT" to this file in the folder. */
#define TH_DRY_NOTES_FILE "notes"

/* Whole sentences on what this run's answer leaves out or invents. Repeats are shown once. */
#define TH_DRY_CAVEAT "caveat"
/* Why the run cannot go on, and so has no verdict. */
#define TH_DRY_STOP "stop"
/* The status with which the process ends, unless it is 0. */
#define TH_DRY_EXIT "exit"

/* Does nothing outside a dry run. A newline in `text` becomes a space. */
void th_dry_note(const char *kind, const char *text);
/* Notes the reason, or outside a dry run prints it, and ends the process at once. */
_Noreturn void th_dry_stop(const char *reason);

#endif
