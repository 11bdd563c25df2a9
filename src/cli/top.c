/* tallyheap top: the table of ps, refreshed. It changes no mode of the terminal, so any signal
 * may end it. */
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/process_list.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define CURSOR_HOME "\033[H"
#define ERASE_SCREEN "\033[2J"

static bool can_redraw(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

/* Keeps to the window, so that the head of the table never scrolls away. */
static void draw(const char *table) {
    struct winsize window = {0};
    (void)ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size_t room = window.ws_row > 2 ? window.ws_row - 2U : SIZE_MAX;
    size_t columns = th_terminal_columns();
    size_t lines = 0;
    fputs(CURSOR_HOME ERASE_SCREEN, stdout);
    for (const char *end; (end = strchr(table, '\n')); table = end + 1)
        if (lines++ < room)
            printf("%.*s\n", th_length_that_fits(table, (size_t)(end - table), columns), table);
    if (lines > room)
        printf("(%zu more: see 'tallyheap ps')\n", lines - room);
}

static bool redraw(const json_t *listing) {
    char *table = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&table, &size);
    if (out)
        th_write_process_table(out, listing, th_terminal_columns());
    bool is_whole = out && fclose(out) == 0;
    if (is_whole)
        draw(table);
    else
        th_print_error("out of memory");
    free(table);
    return is_whole;
}

static bool show_once(bool as_json) {
    json_t *listing = th_list_processes();
    if (!listing)
        return false;
    bool is_shown = true;
    if (!as_json && can_redraw()) {
        is_shown = redraw(listing);
    } else {
        if (as_json)
            is_shown = json_dumpf(listing, stdout, JSON_COMPACT) == 0;
        else
            th_write_process_table(stdout, listing, th_terminal_columns());
        putchar('\n');
    }
    json_decref(listing);
    return is_shown && fflush(stdout) == 0;
}

static void pause_for(uint64_t milliseconds) {
    struct timespec left = {(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

int th_top_command(int argc, char **argv) {
    bool as_json = false;
    uint64_t interval = 1000, count = UINT64_MAX;
    const th_flag flags[] = {
        {"--interval-ms", "N", "Milliseconds between readings (1000)", .count = &interval,
         .minimum = 1},
        {"--count", "N", "Stop after so many readings", .count = &count, .minimum = 1},
        {"--json", NULL, "Print each reading as one line of JSON", .is_on = &as_json}};
    const th_syntax syntax = {
        .usage = "[--interval-ms N] [--count N] [--json]",
        .description = "Shows the table of 'tallyheap ps' again and again. Ctrl-C ends it.",
        .example = "--interval-ms 500 --count 3",
        .flags = flags,
        .flag_count = TH_COUNT(flags)};
    int status = TH_EXIT_DONE;
    if (!th_parse_flags_only(&syntax, argc, argv, &status))
        return status;

    while (show_once(as_json)) {
        if (--count == 0)
            return TH_EXIT_DONE;
        pause_for(interval);
    }
    return TH_EXIT_BAD_INPUT;
}
