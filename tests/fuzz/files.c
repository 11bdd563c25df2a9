/* A file that a user brings: it is refused with a reason, or every command can answer from it. */
#include "analysis/read/open.h"
#include "cli/commands.h"
#include "fuzz.h"
#include "observe/trace_format.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

enum { FIRST_CHUNK = 16, CHUNK_HEAD = 12 };

/* Without valid checksums, nearly every change would end a trace of ours at its first chunk. */
static void mend_checksums(uint8_t *bytes, size_t size) {
    if (size < TH_FILE_MAGIC_SIZE || memcmp(bytes, TH_FILE_MAGIC, TH_FILE_MAGIC_SIZE) != 0)
        return;
    for (size_t at = FIRST_CHUNK; at + CHUNK_HEAD <= size;) {
        uint32_t head[3];
        memcpy(head, bytes + at, CHUNK_HEAD);
        head[1] = (uint32_t)th_min(head[1], size - at - CHUNK_HEAD);
        head[2] = (uint32_t)adler32(1, bytes + at + CHUNK_HEAD, head[1]);
        memcpy(bytes + at, head, CHUNK_HEAD);
        at += CHUNK_HEAD + head[1];
    }
}

static char path[256];

static const struct question {
    int (*command)(int argc, char **argv);
    char *words[6];
    bool may_be_refused; /* the file may lack the steps or the addresses that it needs */
} questions[] = {
    {th_report_command, {"report", path, "--html", "/dev/null"}, false},
    {th_report_command, {"report", path, path, "--json"}, false},
    {th_leaks_command, {"leaks", path}, true},
    {th_leaks_command, {"leaks", path, path}, false},
    {th_diff_command, {"diff", path, path}, true},
    {th_export_command, {"export", path, "/dev/null", "--format", "snapshot"}, true},
    {th_export_command, {"export", path, "/dev/null", "--format", "perfetto"}, true},
    {th_export_command, {"export", path, "/dev/null", "--format", "csv"}, true},
    {th_replay_command, {"replay", path, "--capacity", "1GiB"}, true},
};

/* A command reorders its arguments, so it gets a copy. */
static void ask(struct question copy) {
    int count = 0;
    while (copy.words[count] != NULL)
        count++;
    require(copy.command(count, copy.words) != TH_EXIT_BAD_INPUT || copy.may_be_refused);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool is_quiet;
    is_quiet = is_quiet || freopen("/dev/null", "w", stdout) != NULL;
    uint8_t *bytes = th_zeroed(size, 1);
    memcpy(bytes, data, size);
    if (size % 8 != 0)
        mend_checksums(bytes, size);
    snprintf(path, sizeof path, "%s", scratch_file("input", bytes, size));
    free(bytes);

    th_trace trace;
    th_log log = {0};
    th_message error = {""};
    const th_opened opened = th_open_file(path, NULL, &trace, &log, &error);
    th_trace_release(&trace);
    free(log.items);
    require(opened == TH_OPENED_TRACE || error.text[0] != '\0');
    if (opened == TH_OPENED_MESSAGES)
        ask((struct question){th_report_command, {"report", path, path}, false});
    if (opened != TH_OPENED_TRACE)
        return 0;
    /* A search gets further with one command an input. */
    const size_t chosen = adler32(1, data, (uInt)size) % COUNT_OF(questions);
    for (size_t i = 0; i < COUNT_OF(questions); i++)
        if (i == chosen || !IS_SEARCHING)
            ask(questions[i]);
    return 0;
}
