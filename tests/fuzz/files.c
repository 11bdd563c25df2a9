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

/* A command reorders its arguments, so it gets a copy. */
#define ANSWERS(command, ...) answers(command, (char *[]){"fuzz", __VA_ARGS__, NULL})

static bool answers(int (*command)(int argc, char **argv), char **argv) {
    int argc = 0;
    while (argv[argc] != NULL)
        argc++;
    return command(argc, argv) != TH_EXIT_BAD_INPUT;
}

static void ask_everything(char *path) {
    require(ANSWERS(th_report_command, path, "--html", "/dev/null"));
    require(ANSWERS(th_report_command, path, path, "--json"));
    /* These may lack the steps or the addresses that they need. */
    (void)ANSWERS(th_leaks_command, path);
    (void)ANSWERS(th_diff_command, path, path);
    (void)ANSWERS(th_export_command, path, "/dev/null", "--format", "snapshot");
    (void)ANSWERS(th_export_command, path, "/dev/null", "--format", "perfetto");
    (void)ANSWERS(th_export_command, path, "/dev/null", "--format", "csv");
    (void)ANSWERS(th_replay_command, path, "--capacity", "1GiB");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool is_quiet;
    is_quiet = is_quiet || freopen("/dev/null", "w", stdout) != NULL;
    uint8_t *bytes = th_zeroed(size, 1);
    memcpy(bytes, data, size);
    if (size % 8 != 0)
        mend_checksums(bytes, size);
    char path[256];
    snprintf(path, sizeof path, "%s", scratch_file("input", bytes, size));
    free(bytes);

    th_trace trace;
    th_message error = {""};
    if (!th_open_trace(path, NULL, &trace, &error)) {
        require(error.text[0] != '\0');
        return 0;
    }
    th_trace_release(&trace);
    ask_everything(path);
    return 0;
}
