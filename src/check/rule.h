/* What a rule is, and how it ends. A rule has a process to itself, so failing just ends it. */
#ifndef TH_CHECK_RULE_H
#define TH_CHECK_RULE_H

#include "check/suite.h"

#include <tallyheap/backend.h>

typedef enum th_ability {
    TH_HAS_WORK = 1 << 0,  /* fill and read, or something that stands in for them */
    TH_HAS_BYTES = 1 << 1, /* and what is read can be compared */
    TH_HAS_COPY = 1 << 2,
    TH_HAS_MEMORY_INFO = 1 << 3,
    TH_HAS_VIRTUAL_MEMORY = 1 << 4,
    TH_HAS_ALIASING = 1 << 5,
    TH_HAS_EVENTS = 1 << 6,
    TH_HAS_STREAM_CREATE = 1 << 7,
    TH_HAS_STREAM_WAIT = 1 << 8,
    TH_HAS_CAPTURE = 1 << 9,
    TH_HAS_PER_THREAD_STREAM = 1 << 10,
    TH_HAS_IDENTITY = 1 << 11,
    TH_IS_SYNCHRONOUS = 1 << 12,
    TH_MUST_WAIT_IN_FREE = 1 << 13,
    TH_HAS_DEVICE_WAIT = 1 << 14,
    TH_HAS_DRAIN = 1 << 15,
    /* Enough to see one stream overtake another. */
    TH_HAS_TWO_STREAMS = TH_HAS_EVENTS | TH_HAS_STREAM_CREATE | TH_HAS_WORK
} th_ability;

typedef struct th_rule {
    const char *name;
    const char *statement;
    unsigned needs;
    void (*run)(void);
} th_rule;

/* Each list ends with an empty rule. The first table rule runs before any other. */
extern const th_rule th_table_rules[], th_memory_rules[], th_virtual_rules[], th_stream_rules[],
    th_pool_rules[];

/* How many threads a rule may start. */
enum { TH_THREAD_COUNT = 4 };

/* What a rule's process leaves for the runner, in memory that they share. */
typedef struct th_record {
    _Atomic(const char *) latest_call;
    _Atomic(const char *) running_calls[1 + TH_THREAD_COUNT]; /* one for each thread */
    _Atomic bool is_claimed; /* by the first thread to end the rule */
    bool has_ended;
    bool is_unavailable;
    th_outcome outcome;
    char detail[TH_CHECK_DETAIL_SIZE];
    /* Set by the first rule, and kept. */
    unsigned abilities;
    char identity[TH_CHECK_DETAIL_SIZE];
} th_record;

extern th_record *th_check_record;

_Noreturn void th_rule_fail(const char *format, ...) TH_PRINTF(1);
_Noreturn void th_rule_skip(const char *format, ...) TH_PRINTF(1);
/* The rule goes on, and unless it fails it ends as inconclusive. */
void th_rule_doubt(const char *format, ...) TH_PRINTF(1);
/* There is no backend to judge. */
_Noreturn void th_rule_unavailable(const char *format, ...) TH_PRINTF(1);

#define TH_REQUIRE(condition, ...) ((condition) ? (void)0 : th_rule_fail(__VA_ARGS__))

double th_check_seconds(void);

#endif
