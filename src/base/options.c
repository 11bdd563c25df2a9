#include "base/options.h"

#include "base/size_text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static char *trimmed(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end > 0 && isspace((unsigned char)text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

static bool parse_flag(const char *text, bool *flag) {
    *flag = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    return *flag || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0;
}

static bool parse_value(th_option_type type, const char *text, void *field) {
    if (type == TH_OPTION_FLAG)
        return parse_flag(text, field);
    if (type == TH_OPTION_NAME) {
        return text[0] != '\0' &&
               snprintf(field, TH_OPTION_NAME_SIZE, "%s", text) < TH_OPTION_NAME_SIZE;
    }
    if (type == TH_OPTION_BOUND && strcasecmp(text, "none") == 0) {
        *(uint64_t *)field = TH_NO_BOUND;
        return true;
    }
    if (type == TH_OPTION_COUNT && text[strspn(text, "0123456789")] != '\0')
        return false;
    return th_parse_size(text, field);
}

static tally_status fail_unknown_key(const char *key, const char *source, const th_option *table) {
    char known[TH_MESSAGE_SIZE] = "";
    for (const th_option *option = table; option->key != NULL; option++) {
        const size_t used = strlen(known);
        (void)snprintf(known + used, sizeof known - used, "%s%s", used > 0 ? ", " : "",
                       option->key);
    }
    return th_fail(TALLY_ERROR_BAD_OPTION, "%s: unknown key '%.80s'; the keys are %s", source, key,
                   known);
}

static tally_status parse_item(char *item, const char *source, const th_option *table,
                               void *target) {
    static const char *const expected[] = {
        [TH_OPTION_SIZE] = "a size such as 512MiB",
        [TH_OPTION_BOUND] = "a size such as 512MiB, or none",
        [TH_OPTION_COUNT] = "a whole number",
        [TH_OPTION_FLAG] = "True or False",
        [TH_OPTION_NAME] = "a name of 1 to 47 bytes",
    };
    char *colon = strchr(item, ':');
    if (colon == NULL) {
        return th_fail(TALLY_ERROR_BAD_OPTION, "%s: '%.80s' is not written as key:value", source,
                       item);
    }
    *colon = '\0';
    const char *key = trimmed(item);
    const char *value = trimmed(colon + 1);
    for (const th_option *option = table; option->key != NULL; option++) {
        if (strcmp(option->key, key) != 0)
            continue;
        if (!parse_value(option->type, value, (char *)target + option->offset)) {
            return th_fail(TALLY_ERROR_BAD_OPTION, "%s: bad value '%.80s' for %s; expected %s",
                           source, value, key, expected[option->type]);
        }
        return TALLY_OK;
    }
    return fail_unknown_key(key, source, table);
}

tally_status th_options_parse(const char *text, const char *source, const th_option *table,
                              void *target) {
    if (text == NULL)
        return TALLY_OK;
    char *copy = strdup(text);
    if (copy == NULL)
        return th_fail_host_memory();
    tally_status status = TALLY_OK;
    for (char *rest = copy; rest != NULL && status == TALLY_OK;) {
        char *item = trimmed(strsep(&rest, ","));
        if (*item != '\0')
            status = parse_item(item, source, table, target);
    }
    free(copy);
    return status;
}
