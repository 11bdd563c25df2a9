#include "cli/arguments.h"

#include "base/size_text.h"
#include "cli/commands.h"
#include "cli/output.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 22, MOST_FLAGS = 32 };
/* What getopt_long returns for an operand, and for the first flag of a table. */
enum { OPERAND = 1, FIRST_CODE = 256 };

int th_usage_error(const char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "tallyheap %s: ", command);
    th_write_error(format, arguments);
    fprintf(stderr, "\nSee 'tallyheap %s --help'.\n", command);
    va_end(arguments);
    return TH_EXIT_BAD_INPUT;
}

static void print_help(const th_syntax *syntax, const char *command) {
    printf("Usage: tallyheap %s %s\n\n%s\n\n", command, syntax->usage, syntax->description);
    for (size_t i = 0; i < syntax->flag_count; i++) {
        const th_flag *flag = &syntax->flags[i];
        int width = printf("  %s %s", flag->name, flag->placeholder ? flag->placeholder : "");
        printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", flag->help);
    }
    printf("%-*sShow this text\n", HELP_COLUMN, "  -h, --help");
    if (syntax->example)
        printf("\nExample:\n  tallyheap %s %s\n", command, syntax->example);
}

static bool parse_count(const char *text, uint64_t *count) {
    errno = 0;
    *count = strtoull(text, NULL, 10);
    return *text && text[strspn(text, "0123456789")] == '\0' && errno == 0;
}

static bool store_number(const char *command, const th_flag *flag, const char *text) {
    uint64_t value = 0;
    if (!(flag->size ? th_parse_size(text, &value) : parse_count(text, &value))) {
        th_usage_error(command, "%s takes %s, not '%s'", flag->name,
                       flag->size ? "a size such as 4096, 512MiB, 24GiB or 80GB" : "a whole number",
                       text);
        return false;
    }
    bool too_low = value < flag->minimum;
    if (too_low || (flag->maximum && value > flag->maximum)) {
        th_usage_error(command, "%s must be at %s %" PRIu64 ", not '%s'", flag->name,
                       too_low ? "least" : "most", too_low ? flag->minimum : flag->maximum, text);
        return false;
    }
    *(flag->size ? flag->size : flag->count) = value;
    return true;
}

/* getopt_long also takes the start of a name, which a later flag could make ambiguous. */
static const th_flag *find_flag(const th_syntax *syntax, int code, const char *word) {
    const th_flag *flag = code >= FIRST_CODE ? &syntax->flags[code - FIRST_CODE] : NULL;
    return flag && strlen(flag->name) == strcspn(word, "=") ? flag : NULL;
}

static bool store_flag(const th_syntax *syntax, const char *command, int code, const char *word) {
    const th_flag *flag = find_flag(syntax, code >= FIRST_CODE ? code : optopt, word);
    if (!flag || code == 'h')
        return !th_usage_error(command, "unknown option '%s'", word);
    if (code == '?')
        return !th_usage_error(command, "%s takes no value", flag->name);
    if (code == ':')
        return !th_usage_error(command, "%s needs a value: %s", flag->name, flag->placeholder);
    if (flag->is_on)
        *flag->is_on = true;
    else if (flag->text)
        *flag->text = optarg;
    else
        return store_number(command, flag, optarg);
    return true;
}

int th_parse_arguments(const th_syntax *syntax, int argc, char **argv, int *exit_status) {
    struct option options[MOST_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < (int)th_min(syntax->flag_count, MOST_FLAGS); i++)
        options[i + 1] = (struct option){syntax->flags[i].name + strlen("--"),
                                         syntax->flags[i].is_on ? no_argument : required_argument,
                                         NULL, FIRST_CODE + i};
    const char *order = syntax->flags_come_first ? "+:h" : "-:h";
    int operands = 0;
    optind = 0;
    for (int at = 1, code; (code = getopt_long(argc, argv, order, options, NULL)) != -1;
         at = optind) {
        if (code == OPERAND) {
            argv[++operands] = optarg;
        } else if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(syntax, argv[0]);
            *exit_status = TH_EXIT_DONE;
            return -1;
        } else if (!store_flag(syntax, argv[0], code, argv[at])) {
            *exit_status = TH_EXIT_BAD_INPUT;
            return -1;
        }
    }
    while (optind < argc)
        argv[++operands] = argv[optind++];
    argv[operands + 1] = NULL;
    return operands;
}

bool th_parse_flags_only(const th_syntax *syntax, int argc, char **argv, int *exit_status) {
    int operands = th_parse_arguments(syntax, argc, argv, exit_status);
    if (operands > 0)
        *exit_status = th_usage_error(argv[0], "unexpected argument '%s'", argv[1]);
    return operands == 0;
}
