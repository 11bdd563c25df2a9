/* Works out the kinds of blocks from their frames, their lifetimes and their sizes. */
#ifndef TH_ANALYSIS_GUESS_H
#define TH_ANALYSIS_GUESS_H

#include "analysis/answer/lives.h"

/* Gives each life a kind, and a phase where it can. */
void th_guess_kinds(th_lives *lives, const th_trace *trace);

/* The likeliest kind of a block whose lifetime is not known. */
th_memory_kind th_kind_by_frames(uint32_t clues, th_phase phase);

#endif
