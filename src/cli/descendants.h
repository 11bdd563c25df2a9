/* All processes beneath this one, those whose parents have ended too. */
#ifndef TH_CLI_DESCENDANTS_H
#define TH_CLI_DESCENDANTS_H

#include <stdint.h>

/* Call it before the first of them starts. */
void th_descendants_adopt(void);
/* The anonymous and shared memory of them all. A page that several of them share counts once. */
uint64_t th_descendants_memory(void);
/* The processor time that they have used, in the ticks of sysconf(_SC_CLK_TCK). */
uint64_t th_descendants_ticks(void);
/* Kills them, and waits for them. */
void th_descendants_end(void);

#endif
