#include "analysis/answer/clues.h"

/* The clues that say what the program was doing. */
enum { DOING = 2 * TH_CLUE_WORKSPACE - 1 };

static uint32_t doing_within(uint32_t outer, th_signs frame) {
    uint32_t own = frame.clues;
    if (own & TH_CLUE_FORWARD)
        return TH_CLUE_FORWARD | (outer & TH_CLUE_BACKWARD);
    if (own & DOING)
        return own & DOING;
    if (outer)
        return outer;
    return frame.traits & TH_TRAIT_COMPUTES ? TH_CLUE_FORWARD : 0;
}

/* A stack's callers have lower numbers, so one pass in order does for all. */
th_clues th_find_clues(const th_trace_names *names) {
    th_clues clues = {.of_stack = th_zeroed(names->stacks.count + 1, sizeof(th_clue))};
    th_signs *signs = th_read_signs(names);
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        th_stack call = th_names_stack(names, stack);
        th_clue clue = clues.of_stack[call.callers];
        th_signs own = signs[call.frame];
        clue.flags =
            doing_within(clue.flags & DOING, own) | ((clue.flags | own.clues) & ~(uint32_t)DOING);
        if (own.traits & TH_TRAIT_DEFINES_MODULE)
            clue.module_file = names->frames.items[call.frame].file;
        clues.of_stack[stack] = clue;
        clues.anywhere |= clue.flags;
    }
    free(signs);
    return clues;
}
