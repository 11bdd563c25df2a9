/* cmocka, with assertions that say what the library reported. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tallyheap/tallyheap.h>

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define PAGE (2 * MIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define assert_status(expected, call) check_status(expected, call, #call, __FILE__, __LINE__)
#define assert_ok(call) check_status(TALLY_OK, call, #call, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
/* Signed, and printed in decimal with the expression. */
#define assert_between(value, low, high) check_between(value, low, high, #value, __FILE__, __LINE__)
#define assert_is(value, expected) check_is(value, expected, #value, __FILE__, __LINE__)
#define assert_at_most(value, high) check_between(value, 0, high, #value, __FILE__, __LINE__)
#define assert_at_least(value, low) check_between(value, low, INT64_MAX, #value, __FILE__, __LINE__)
#define assert_same_stats(actual, expected) check_same_stats(actual, expected, __FILE__, __LINE__)

#ifdef TALLYHEAP_EMULATED
#define IS_EMULATED 1
#define skip_under_emulation(reason) (print_message("%s\n", reason), skip())
#else
#define IS_EMULATED 0
#define skip_under_emulation(reason) ((void)0)
#endif

void check_status(tally_status expected, tally_status actual, const char *call, const char *file,
                  int line);
void check_contains(const char *text, const char *part, const char *file, int line);
void check_between(int64_t value, int64_t low, int64_t high, const char *expression,
                   const char *file, int line);
void check_is(int64_t value, int64_t expected, const char *expression, const char *file, int line);
void check_same_stats(tally_stats actual, tally_stats expected, const char *file, int line);

/* cmocka's assertions work on the main thread only. These abort, so any thread or child may use
 * them. */
#define require(condition) ((condition) ? (void)0 : check_abort(#condition, __FILE__, __LINE__))
#define require_ok(call) require((call) == TALLY_OK)
_Noreturn void check_abort(const char *condition, const char *file, int line);

#endif
