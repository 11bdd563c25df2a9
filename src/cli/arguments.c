#include "cli/arguments.h"

#include "base/size_text.h"
#include "cli/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 22 };

int th_usage_error(const char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "tallyheap %s: ", command);
    vfprintf(stderr, format, arguments);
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

static const th_flag *find_flag(const th_syntax *syntax, const char *word) {
    size_t length = strcspn(word, "=");
    for (size_t i = 0; i < syntax->flag_count; i++) {
        const char *name = syntax->flags[i].name;
        if (strlen(name) == length && memcmp(name, word, length) == 0)
            return &syntax->flags[i];
    }
    return NULL;
}

/* Reads the flag at argv[*at], and steps over its value if that is a word of its own. */
static bool read_flag(const th_syntax *syntax, char **argv, int *at) {
    const char *command = argv[0];
    const th_flag *flag = find_flag(syntax, argv[*at]);
    if (!flag) {
        th_usage_error(command, "unknown option '%s'", argv[*at]);
        return false;
    }
    const char *equals = strchr(argv[*at], '=');
    if (flag->is_on) {
        if (equals)
            th_usage_error(command, "%s takes no value", flag->name);
        *flag->is_on = true;
        return !equals;
    }
    const char *value = equals ? equals + 1 : argv[++*at];
    if (!value) {
        th_usage_error(command, "%s needs a value: %s", flag->name, flag->placeholder);
        return false;
    }
    if (!flag->text)
        return store_number(command, flag, value);
    *flag->text = value;
    return true;
}

int th_parse_arguments(const th_syntax *syntax, int argc, char **argv, int *exit_status) {
    int operands = 0;
    bool flags_ended = false;
    for (int at = 1; at < argc; at++) {
        char *word = argv[at];
        if (flags_ended || word[0] != '-' || word[1] == '\0') {
            argv[++operands] = word;
            flags_ended |= syntax->flags_come_first;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            print_help(syntax, argv[0]);
            *exit_status = TH_EXIT_DONE;
            return -1;
        } else if (!read_flag(syntax, argv, &at)) {
            *exit_status = TH_EXIT_BAD_INPUT;
            return -1;
        }
    }
    argv[operands + 1] = NULL;
    return operands;
}

bool th_parse_flags_only(const th_syntax *syntax, int argc, char **argv, int *exit_status) {
    int operands = th_parse_arguments(syntax, argc, argv, exit_status);
    if (operands > 0)
        *exit_status = th_usage_error(argv[0], "unexpected argument '%s'", argv[1]);
    return operands == 0;
}
