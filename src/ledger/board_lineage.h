/* Who a process is, and whose worker. */
#ifndef TH_LEDGER_BOARD_LINEAGE_H
#define TH_LEDGER_BOARD_LINEAGE_H

#include "base/compiler.h"

enum { TH_MAX_LINEAGE = 64, TH_PROCESS_NAME_SIZE = 16 };

/* A pid alone is used again later, and in other containers. What /proc cannot tell is zero. */
typedef struct th_process_key {
    int64_t pid;
    uint64_t start_time, pid_namespace;
} th_process_key;

/* A process, its parent, and so on. It is noted once, so it outlasts the processes in between. */
typedef struct th_lineage {
    uint64_t count;
    th_process_key keys[TH_MAX_LINEAGE];
} th_lineage;

void th_lineage_trace(th_lineage *lineage);
/* In a forked child: puts this process in front of its parent's lineage. */
void th_lineage_descend(th_lineage *lineage);
/* 1 if `ancestor` is the parent, 2 if the grandparent, and 0 if it is no ancestor. */
uint64_t th_lineage_depth(const th_lineage *lineage, const th_process_key *ancestor);
/* By /proc as it is now, for a process that could not write its lineage down. */
bool th_is_descendant(int64_t pid, const th_process_key *ancestor);

void th_own_process_name(char name[TH_PROCESS_NAME_SIZE]);

#endif
