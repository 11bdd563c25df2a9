#include "cli/descendants.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef uint64_t visitor(pid_t pid);

static uint64_t sum_over_children(pid_t parent, visitor *visit) {
    char pattern[64];
    glob_t threads;
    uint64_t sum = 0;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", (int)parent);
    if (glob(pattern, GLOB_NOSORT, NULL, &threads) != 0)
        return 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *children = fopen(threads.gl_pathv[i], "re");
        for (char word[16]; children && fscanf(children, "%15s", word) == 1;)
            sum += visit((pid_t)strtol(word, NULL, 10));
        if (children)
            fclose(children);
    }
    globfree(&threads);
    return sum;
}

void th_descendants_adopt(void) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static uint64_t memory_of_tree(pid_t pid) {
    char text[128];
    uint64_t kib = 0;
    snprintf(text, sizeof text, "/proc/%d/smaps_rollup", (int)pid);
    FILE *sums = fopen(text, "re");
    while (sums && fgets(text, sizeof text, sums))
        if (strncmp(text, "Pss_Anon:", 9) == 0 || strncmp(text, "Pss_Shmem:", 10) == 0)
            kib += strtoull(strchr(text, ':') + 1, NULL, 10);
    if (sums)
        fclose(sums);
    return (kib << 10) + sum_over_children(pid, memory_of_tree);
}

uint64_t th_descendants_memory(void) {
    return sum_over_children(getpid(), memory_of_tree);
}

static uint64_t ticks_of_tree(pid_t pid) {
    /* These are utime, stime, cutime and cstime in proc(5), counted from the end of the name. */
    enum { FIRST_TIME = 12, LAST_TIME = 15 };
    char text[1024];
    uint64_t ticks = 0;
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    FILE *facts = fopen(text, "re");
    const char *at = facts && fgets(text, sizeof text, facts) ? strrchr(text, ')') : NULL;
    for (int field = 1; field <= LAST_TIME && at && (at = strchr(at + 1, ' ')); field++)
        ticks += field >= FIRST_TIME ? strtoull(at, NULL, 10) : 0;
    if (facts)
        fclose(facts);
    return ticks + sum_over_children(pid, ticks_of_tree);
}

uint64_t th_descendants_ticks(void) {
    return sum_over_children(getpid(), ticks_of_tree);
}

/* One that changed its user cannot be killed, and must not be waited for. */
static uint64_t end_child(pid_t pid) {
    return kill(pid, SIGKILL) == 0 && waitpid(pid, NULL, 0) == pid;
}

/* We adopt the children of each killed child, so each round ends one generation. */
void th_descendants_end(void) {
    while (sum_over_children(getpid(), end_child) > 0)
        continue;
}
