/* tallyheap report: what held the peak, why a job failed, and which rank is the odd one. */
#include "analysis/page/page.h"
#include "analysis/read/open.h"
#include "analysis/render/answers_json.h"
#include "analysis/render/answers_text.h"
#include "analysis/render/ranks_answer.h"
#include "cli/commands.h"
#include "cli/draft.h"
#include "cli/inputs.h"
#include "cli/output.h"

#include <sys/stat.h>

typedef struct request {
    char **paths;
    size_t count;
    const char *device, *page;
    uint64_t rows;
    bool json;
} request;

static bool write_page(const char *path, const json_t *document, th_report *shown, size_t index) {
    FILE *out = th_draft_open(path);
    return out && th_draft_close(out, path, th_write_page(out, document, shown, index));
}

/* The shell turns `--html rank*.tally` into a page over the first rank's trace. */
static bool check_page(const char *path, char *const *inputs) {
    struct stat facts;
    th_trace trace;
    th_message error;
    if (!th_check_output(path, inputs))
        return false;
    if (strcmp(path, "-") == 0 || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) ||
        !th_open_trace(path, NULL, &trace, &error))
        return true;
    th_trace_release(&trace);
    th_print_error("will not write %s: it is a trace; --html takes the name of the page", path);
    return false;
}

static int answer(const request *asked, th_report *reports) {
    bool is_one = asked->count == 1, has_failed = false;
    th_odd_one odd = is_one ? (th_odd_one){0} : th_find_odd_one(reports, asked->count);
    json_t *document = is_one ? th_report_json(reports, asked->paths[0])
                              : th_ranks_json(reports, asked->paths, asked->count, odd);
    bool done = !asked->page || write_page(asked->page, document, &reports[odd.odd], odd.odd);
    if (done && (!asked->page || strcmp(asked->page, "-") != 0))
        done = th_print_answer(document, asked->json,
                               is_one ? th_write_report_text : th_write_ranks_text, asked->rows);
    else
        json_decref(document);
    for (size_t i = 0; i < asked->count; i++)
        has_failed |= reports[i].trace->oom_count > 0;
    return !done ? TH_EXIT_BAD_INPUT : has_failed ? TH_EXIT_FINDING : TH_EXIT_DONE;
}

static int report_on(const request *asked) {
    th_trace *traces = th_zeroed(asked->count, sizeof *traces);
    th_report *reports = th_zeroed(asked->count, sizeof *reports);
    size_t made = 0;
    for (; made < asked->count && th_open_input(asked->paths[made], asked->device, &traces[made]);
         made++) {
        th_make_report(&traces[made], &reports[made]);
        if (asked->page)
            th_timeline_stack(&reports[made].timeline, &reports[made].sites, &reports[made].peak);
        th_failure_find_capacity(&reports[made].failure, &traces[made]);
        th_trace_drop_events(&traces[made]);
    }
    int status = made == asked->count ? answer(asked, reports) : TH_EXIT_BAD_INPUT;
    while (made--) {
        th_report_release(&reports[made]);
        th_trace_release(&traces[made]);
    }
    free(reports);
    free(traces);
    return status;
}

int th_report_command(int argc, char **argv) {
    request asked = {.paths = argv + 1, .rows = TH_DEFAULT_ROWS};
    const th_flag flags[] = {
        {"--html", "OUT", "Also write one page, with charts, that works offline",
         .text = &asked.page},
        th_top_flag(&asked.rows),
        th_device_flag(&asked.device),
        th_json_flag(&asked.json),
    };
    const th_syntax syntax = {
        .usage = "FILE... [OPTIONS]",
        .description =
            "Says what held the peak, how committed memory splits, and why a job ran out of\n"
            "memory. Several ranks' files give one table that points out the odd "
            "one.\n" TH_HELP_ON_FILES,
        .example = "job.pickle --html job.html",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands <= 0)
        return operands ? status : th_usage_error(argv[0], "expected a FILE");
    if (asked.page && asked.json && strcmp(asked.page, "-") == 0)
        return th_usage_error(argv[0], "--html - and --json cannot share standard output");
    asked.count = (size_t)operands;
    return asked.page && !check_page(asked.page, asked.paths) ? TH_EXIT_BAD_INPUT
                                                              : report_on(&asked);
}
