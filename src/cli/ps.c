/* tallyheap ps: what each process holds, once. */
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/output.h"
#include "cli/process_list.h"

int th_ps_command(int argc, char **argv) {
    bool as_json = false;
    const th_flag flags[] = {{"--json", NULL, "Print JSON", .is_on = &as_json}};
    const th_syntax syntax = {
        .usage = "[--json]",
        .description = "Shows what this user's processes hold, by device, process and term.",
        .example = "--json",
        .flags = flags,
        .flag_count = TH_COUNT(flags)};
    int status = TH_EXIT_DONE;
    if (!th_parse_flags_only(&syntax, argc, argv, &status))
        return status;

    json_t *listing = th_list_processes();
    if (!listing)
        return TH_EXIT_BAD_INPUT;
    if (as_json)
        return th_print_json(listing) ? TH_EXIT_DONE : TH_EXIT_BAD_INPUT;
    th_write_process_table(stdout, listing, th_terminal_columns());
    json_decref(listing);
    return TH_EXIT_DONE;
}
