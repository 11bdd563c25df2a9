/* Command lines, read from a table that also gives each command its --help. */
#ifndef TH_CLI_ARGUMENTS_H
#define TH_CLI_ARGUMENTS_H

#include "base/compiler.h"

/* Exactly one of the four destinations is set. Sizes and counts lie in [minimum, maximum]. */
typedef struct th_flag {
    const char *name;        /* "--capacity" */
    const char *placeholder; /* "SIZE", or NULL for a switch */
    const char *help;
    bool *is_on;
    const char **text;
    uint64_t *size;
    uint64_t *count;
    uint64_t minimum;
    uint64_t maximum; /* 0 for none */
} th_flag;

typedef struct th_syntax {
    const char *usage; /* what follows the command's name */
    const char *description;
    const char *example; /* what follows the command's name */
    const th_flag *flags;
    size_t flag_count;
    bool flags_come_first; /* the first operand starts another program's command line */
} th_syntax;

/* Stores the flags and moves the operands to argv[1] onwards, ended by NULL. Returns their number,
 * or -1 if the command should end now with *exit_status, after --help or a mistake. */
int th_parse_arguments(const th_syntax *syntax, int argc, char **argv, int *exit_status);
/* For a command without operands. False if it should end now with *exit_status. */
bool th_parse_flags_only(const th_syntax *syntax, int argc, char **argv, int *exit_status);

/* Prints the mistake with a pointer to the command's --help, and returns TH_EXIT_BAD_INPUT. */
int th_usage_error(const char *command, const char *format, ...) TH_PRINTF(2);

#endif
