/* What `tallyheap dry-run` and the libraries that it preloads tell each other. */
#ifndef TH_DRY_RUN_ORDER_H
#define TH_DRY_RUN_ORDER_H

#include <stdatomic.h>

/* The run's own folder, which is removed after it. It is set only in a dry run. */
#define TH_DRY_FOLDER_VARIABLE "_TALLYHEAP_DRY_RUN"
/* A name from cards.h. */
#define TH_DRY_CARD_VARIABLE "_TALLYHEAP_CARD"
/* In bytes: the total that the card reports, and how much of it, or beyond it, can be allocated. */
#define TH_DRY_CAPACITY_VARIABLE "_TALLYHEAP_CAPACITY"
#define TH_DRY_ROOM_VARIABLE "_TALLYHEAP_ROOM"
/* The size of the job of which this is one rank, if --ranks was given. */
#define TH_DRY_RANKS_VARIABLE "_TALLYHEAP_RANKS"
/* What --steps says, if it was given. */
#define TH_DRY_STEPS_VARIABLE "_TALLYHEAP_STEPS"
/* Set if the program is to run on tallyheap's allocator. */
#define TH_DRY_TAKES_OVER_VARIABLE "_TALLYHEAP_TAKES_OVER"

/* Each process that imports PyTorch writes its trace to this folder in the run's. */
#define TH_DRY_TRACES_FOLDER "traces"
/* Processes append lines of "KIND PID TEXT" to this file in the folder. */
#define TH_DRY_NOTES_FILE "notes"

/* Whole sentences on what this run's answer leaves out or invents. Repeats are shown once. */
#define TH_DRY_CAVEAT "caveat"
/* A caveat so grave that it is said beside the verdict. */
#define TH_DRY_WARNING "warning"
/* Why the run cannot go on, and so has no verdict. */
#define TH_DRY_STOP "stop"
/* The status with which the process ends, unless it is 0. */
#define TH_DRY_EXIT "exit"
/* Why what ran may not be the whole job, which then cannot be said to fit. */
#define TH_DRY_DOUBT "doubt"
/* The size of the job that the process is a rank of. */
#define TH_DRY_RANKS "ranks"
/* The bytes by which each step still raised its memory when the run was given up. */
#define TH_DRY_GROWTH "growth"
/* These have no text. The process has imported PyTorch, whose allocator may break ties by age; it
 * has begun to use the GPU; it is being cut short after its last step; and its trace is whole. */
#define TH_DRY_TORCH "torch"
#define TH_DRY_OLDEST_FIRST "oldest_first"
#define TH_DRY_BEGIN "begin"
#define TH_DRY_LAST_STEP "last_step"
#define TH_DRY_END "end"

/* Does nothing outside a dry run. A newline in `text` becomes a space. */
void th_dry_note(const char *kind, const char *text);
/* Notes the caveat in the first call that passes here. */
#define TH_DRY_NOTE_ONCE(caveat)                                                                   \
    do {                                                                                           \
        static atomic_flag is_noted = ATOMIC_FLAG_INIT;                                            \
        if (!atomic_flag_test_and_set(&is_noted))                                                  \
            th_dry_note(TH_DRY_CAVEAT, caveat);                                                    \
    } while (0)
/* Notes the reason, or outside a dry run prints it, and ends the process at once. */
_Noreturn void th_dry_stop(const char *reason);

#endif
