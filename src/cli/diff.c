/* tallyheap diff: two runs or two steps, by site. */
#include "analysis/answer/steps.h"
#include "analysis/render/diff_answer.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/rendered.h"

#include <inttypes.h>
#include <unistd.h>

typedef struct operand {
    const char *path, *when;
    th_trace *trace;
    th_moment moment;
    th_message moment_name;
} operand;

static bool is_step(const char *when) {
    return *when && !when[strspn(when, "0123456789")];
}

/* "FILE@WHEN", unless a file has that very name. */
static operand split_operand(char *word) {
    char *at = access(word, F_OK) == 0 ? NULL : strrchr(word, '@');
    if (!at || !(is_step(at + 1) || strcmp(at, "@peak") == 0 || strcmp(at, "@end") == 0))
        return (operand){.path = word, .when = "peak"};
    *at = '\0';
    return (operand){.path = word, .when = at + 1};
}

static bool find_moment(operand *side) {
    th_trace *trace = side->trace;
    uint64_t step = UINT64_MAX;
    side->moment_name = th_message_of("the %s", side->when);
    if (is_step(side->when)) {
        th_infer_steps(trace);
        step = strtoull(side->when, NULL, 10);
        if (!step || step > trace->step_count) {
            th_print_error(
                "%s: there is no step %s: steps count from 1, and the trace has %" PRIu64,
                side->path, side->when, trace->step_count);
            return false;
        }
        side->moment_name = th_message_of("the end of step %" PRIu64, step);
    }
    side->moment = th_find_moment(
        trace, strcmp(side->when, "peak") == 0 ? trace->peak_position : UINT64_MAX, step);
    return true;
}

static json_t *side_json(const operand *side) {
    const th_levels *levels = &side->moment.levels;
    return json_pack("{so ss sI so so}", "file", th_json_text(side->path), "moment",
                     side->moment_name.text, "requested_bytes", (json_int_t)levels->requested,
                     "committed_bytes",
                     th_json_quantity(side->trace->recording.is_known ? (int64_t)levels->committed
                                                                      : TALLY_UNSET),
                     "warnings", th_json_warnings(side->trace));
}

static json_t *diff_json(const operand *a, const operand *b) {
    th_sites a_sites = th_sites_start(a->trace), b_sites = th_sites_start(b->trace);
    th_comparison comparison =
        th_compare((th_side){&a->moment, &a_sites}, (th_side){&b->moment, &b_sites});
    json_t *json =
        json_pack("{so so sI so}", "a", side_json(a), "b", side_json(b), "change_bytes",
                  (json_int_t)b->moment.levels.requested - (json_int_t)a->moment.levels.requested,
                  "sites", th_differences_json(&comparison));
    th_comparison_release(&comparison);
    th_sites_release(&a_sites);
    th_sites_release(&b_sites);
    return json;
}

int th_diff_command(int argc, char **argv) {
    const char *device = NULL;
    th_answer_form form = {.rows = TH_DEFAULT_ROWS};
    const th_flag flags[] = {th_top_flag(&form.rows), th_device_flag(&device),
                             th_json_flag(&form.json), th_rendered_flag(&form)};
    const th_syntax syntax = {
        .usage = "A B [OPTIONS]",
        .description =
            "Compares what each line of code holds at two moments. Each of A and B is FILE\n"
            "for its peak, FILE@N for the end of step N, or FILE@end.\n" TH_HELP_ON_FILES,
        .example = "train.tally@2 train.tally@8",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands != 2)
        return operands < 0 ? status
                            : th_usage_error(argv[0], "expected A and B, got %d", operands);
    th_trace first = {0}, second = {0};
    operand a = split_operand(argv[1]), b = split_operand(argv[2]);
    a.trace = &first;
    b.trace = strcmp(a.path, b.path) == 0 ? &first : &second;
    bool done = th_open_input(a.path, device, a.trace) &&
                (b.trace == a.trace || th_open_input(b.path, device, b.trace)) && find_moment(&a) &&
                find_moment(&b) &&
                th_print_in_form(diff_json(&a, &b), form, th_write_diff_text, NULL);
    th_moment_release(&a.moment);
    th_moment_release(&b.moment);
    th_trace_release(&first);
    th_trace_release(&second);
    return done ? TH_EXIT_DONE : TH_EXIT_BAD_INPUT;
}
