#include "ledger/board_lineage.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum { NAME_FIELD = 2, PARENT_FIELD = 4, START_TIME_FIELD = 22 };

typedef struct process_facts {
    int64_t parent;
    uint64_t start_time;
    char name[TH_PROCESS_NAME_SIZE];
} process_facts;

/* Leaves `facts` as they are if /proc does not tell. */
static void read_facts(const char *path, process_facts *facts) {
    char text[512] = "";
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    const ssize_t length = read(file, text, sizeof text - 1);
    (void)close(file);
    /* The name may itself hold spaces and brackets. */
    const char *name = strchr(text, '(');
    const char *at = strrchr(text, ')');
    if (length <= 0 || name == NULL || at == NULL || at < name)
        return;
    memset(facts->name, 0, sizeof facts->name);
    memcpy(facts->name, name + 1, th_min((uint64_t)(at - name - 1), sizeof facts->name - 1));
    for (int field = NAME_FIELD + 1; (at = strchr(at + 1, ' ')) != NULL; field++)
        if (field == PARENT_FIELD)
            facts->parent = strtoll(at, NULL, 10);
        else if (field == START_TIME_FIELD)
            facts->start_time = strtoull(at, NULL, 10);
}

static th_process_key own_key(void) {
    process_facts facts = {0};
    read_facts("/proc/self/stat", &facts);
    struct stat space;
    return (th_process_key){getpid(), facts.start_time,
                            stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0};
}

static void add_ancestors(th_lineage *lineage, int64_t pid, uint64_t pid_namespace) {
    while (pid > 0 && lineage->count < TH_MAX_LINEAGE) {
        char path[48];
        (void)snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
        process_facts facts = {0};
        read_facts(path, &facts);
        lineage->keys[lineage->count++] = (th_process_key){pid, facts.start_time, pid_namespace};
        pid = facts.parent;
    }
}

void th_lineage_trace(th_lineage *lineage) {
    lineage->keys[0] = own_key();
    lineage->count = 1;
    add_ancestors(lineage, getppid(), lineage->keys[0].pid_namespace);
}

bool th_is_descendant(int64_t pid, const th_process_key *ancestor) {
    th_lineage lineage = {0};
    add_ancestors(&lineage, pid, ancestor->pid_namespace);
    return th_lineage_depth(&lineage, ancestor) > 0;
}

void th_lineage_descend(th_lineage *lineage) {
    lineage->count = th_min(lineage->count + 1, TH_MAX_LINEAGE);
    memmove(&lineage->keys[1], &lineage->keys[0], (lineage->count - 1) * sizeof lineage->keys[0]);
    lineage->keys[0] = own_key();
}

uint64_t th_lineage_depth(const th_lineage *lineage, const th_process_key *ancestor) {
    for (uint64_t depth = 1; depth < th_min(lineage->count, TH_MAX_LINEAGE); depth++)
        if (memcmp(&lineage->keys[depth], ancestor, sizeof *ancestor) == 0)
            return depth;
    return 0;
}

void th_own_process_name(char name[TH_PROCESS_NAME_SIZE]) {
    process_facts facts = {0};
    (void)snprintf(facts.name, sizeof facts.name, "%s", program_invocation_short_name);
    read_facts("/proc/self/stat", &facts);
    memcpy(name, facts.name, sizeof facts.name);
}
