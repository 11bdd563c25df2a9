/* tallyheap dry-run: whether a script fits a GPU, answered on a machine with none. */
#include "cli/atomic_file.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/dry_answer.h"
#include "cli/dry_launch.h"
#include "cli/dry_search.h"
#include "cli/output.h"
#include "cli/rendered.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct outputs {
    const char *record, *page;
    bool json;
    uint64_t rows;
} outputs;

static int refuse_card(const char *name) {
    th_message known = {""};
    for (size_t i = 0; i < th_gpu_card_count; i++)
        known = th_message_of("%s%s%s", known.text, i ? ", " : "", th_gpu_cards[i].name);
    return name ? th_usage_error("dry-run", "unknown GPU '%s'; choose from %s", name, known.text)
                : th_usage_error("dry-run", "name a card with --gpu: %s", known.text);
}

/* Before the run, which may be long. `--record train.py` must not cost the script. */
static bool check_output(const char *flag, const char *path, bool is_trace, char **program) {
    if (!path)
        return true;
    struct stat facts;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    const bool exists = stat(path, &facts) == 0;
    if (strcmp(path, "-") == 0 || (exists && S_ISDIR(facts.st_mode)))
        return !th_usage_error("dry-run", "%s takes the name of a file, not '%s'", flag, path);
    if (access(exists ? path : dirname(folder), W_OK) != 0)
        return !th_print_error("%s %s: %s", flag, path, strerror(errno));
    if (!is_trace)
        return th_check_page(path, program);
    if (exists && S_ISREG(facts.st_mode) && facts.st_size > 0 && !th_holds_trace(path))
        return !th_print_error("%s %s: it exists and is not a trace, so it is not replaced", flag,
                               path);
    return th_check_output(path, program);
}

static bool copy_trace(const char *from, const char *to) {
    FILE *out = th_atomic_file_open(to), *in = out ? fopen(from, "re") : NULL;
    char bytes[BUFSIZ];
    for (size_t size; in && (size = fread(bytes, 1, sizeof bytes, in));)
        fwrite(bytes, 1, size, out);
    const bool is_whole = in && !ferror(in);
    if (in)
        fclose(in);
    return out && th_atomic_file_close(out, to, is_whole);
}

static th_message title_of(char **program) {
    th_message title = th_message_of("%s", *program);
    while (*++program)
        title = th_message_of("%s %s", title.text, *program);
    return title;
}

static int give_answer(const th_dry_request *asked, const th_dry_answer *answer, json_t *search,
                       const outputs *wanted, char **program) {
    th_report report;
    th_make_report(&answer->shown->trace, &report);
    th_prepare_page(&report);
    json_t *document = th_dry_answer_json(asked, answer, &report, title_of(program).text, search);
    bool done = !wanted->record || copy_trace(answer->shown->trace_path, wanted->record);
    if (wanted->page) {
        FILE *out = th_atomic_file_open(wanted->page);
        done &= out &&
                th_atomic_file_close(out, wanted->page, th_write_dry_page(out, document, &report));
    }
    done &= th_print_answer(document, wanted->json, th_write_dry_text, wanted->rows);
    th_report_release(&report);
    return !done ? TH_EXIT_BAD_INPUT : answer->verdict == TH_FITS ? TH_EXIT_DONE : TH_EXIT_FINDING;
}

static int answer_for(const th_dry_request *asked, const th_dry_range *range, const outputs *wanted,
                      char **program) {
    json_t *search = NULL;
    th_dry_answer answer =
        range ? th_dry_maximize(asked, program, range, &search)
              : th_dry_judge(asked, program, wanted->json ? TH_DRY_TO_ERRORS : TH_DRY_AS_IS);
    const int signal = answer.shown->signal;
    int status = TH_EXIT_BAD_INPUT;
    if (answer.verdict != TH_NO_VERDICT)
        status = give_answer(asked, &answer, json_incref(search), wanted, program);
    else if (!signal)
        th_dry_print_failure(answer.shown);
    json_decref(search);
    th_dry_answer_release(&answer);
    return signal ? th_child_mirror_end(W_EXITCODE(0, signal)) : status;
}

int th_dry_run_command(int argc, char **argv) {
    th_dry_request asked = {.margin = UINT64_MAX, .steps = UINT64_MAX};
    outputs wanted = {.rows = TH_DEFAULT_ROWS};
    const char *card = NULL, *allocator = "pytorch", *maximize = NULL;
    const th_flag flags[] = {
        {"--gpu", "NAME",
         "t4, l4, a10, 4090, 5090, a100-40, a100-80, l40s, h100,\n"
         "                      h200 or b200",
         .text = &card},
        {"--capacity", "SIZE", "In place of the card's own", .size = &asked.capacity, .minimum = 1,
         .maximum = TH_DRY_UNLIMITED},
        {"--margin", "SIZE", "Room to keep for the context and communication buffers",
         .size = &asked.margin, .maximum = TH_DRY_UNLIMITED},
        {"--steps", "N",
         "Stop after N optimizer steps (default: once the peak holds).\n"
         "                      With 0, run to the end and expect none",
         .count = &asked.steps},
        {"--ranks", "N", "Play one rank of a DDP or FSDP job of N", .count = &asked.ranks,
         .minimum = 1, .maximum = 1 << 20},
        {"--maximize", "RANGE", "Find the largest {batch} that fits, as in batch=1..512",
         .text = &maximize},
        {"--allocator", "NAME", "pytorch (the default) or tallyheap", .text = &allocator},
        {"--host-limit", "SIZE", "Stop if the program takes more of the host's memory",
         .size = &asked.host_limit, .minimum = 1},
        {"--record", "FILE", "Keep the trace in FILE", .text = &wanted.record},
        {"--html", "OUT", "Also write one page, with charts", .text = &wanted.page},
        th_top_flag(&wanted.rows),
        th_json_flag(&wanted.json),
    };
    const th_syntax syntax = {
        .usage = "--gpu NAME [OPTIONS] -- PROGRAM [ARGUMENTS...]",
        .description =
            "Runs an unchanged CUDA PyTorch script on a stand-in card, and says what its peak\n"
            "would be, whether it fits, and what to change. It needs no GPU, and keeps none of\n"
            "the files that the script writes. The status is 0 if it fits, 1 if it does not or\n"
            "is too close to say, and 2 if there is no verdict.",
        .example = "--gpu a100-40 -- python train.py",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
        .flags_come_first = true,
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands < 0)
        return status;
    if (!card || !(asked.card = th_gpu_card_find(card)))
        return refuse_card(card);
    if (operands == 0)
        return th_usage_error(argv[0], "name a program, as in '-- python train.py'");
    asked.uses_tallyheap = strcmp(allocator, "tallyheap") == 0;
    if (!asked.uses_tallyheap && strcmp(allocator, "pytorch") != 0)
        return th_usage_error(argv[0], "--allocator is pytorch or tallyheap, not '%s'", allocator);
    if (wanted.record && wanted.page && strcmp(wanted.record, wanted.page) == 0)
        return th_usage_error(argv[0], "--record and --html name the same file");
    asked.capacity = asked.capacity ? asked.capacity : asked.card->capacity;
    char **program = argv + 1;
    th_dry_range range;
    if ((maximize && !th_dry_parse_range(maximize, program, &range)) ||
        !check_output("--record", wanted.record, true, program) ||
        !check_output("--html", wanted.page, false, program) || !th_dry_prepare())
        return TH_EXIT_BAD_INPUT;
    return answer_for(&asked, maximize ? &range : NULL, &wanted, program);
}
