/* tallyheap-check: the suite alone, for a machine that has only a compiler and CMake. */
#include "base/escape.h"
#include "check/suite.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    const bool wants_help = argc == 2 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"));
    if (argc < 2 || argc > 3 || argv[1][0] == '-') {
        fputs("Usage: tallyheap-check BACKEND [RULE]\n\n"
              "Tests a backend against the rules that the allocator relies on. BACKEND is host,\n"
              "sim, sim-plain, a device such as cuda:1, or the path of a shared library.\n",
              wants_help ? stdout : stderr);
        return wants_help ? 0 : 2;
    }
    const th_check_request request = {.backend = argv[1],
                                      .only_rule = argv[2],
                                      .timeout_seconds = TH_CHECK_DEFAULT_TIMEOUT,
                                      .on_result = th_check_print_result};
    static th_check_report report;
    if (!th_check_run(&request, &report)) {
        fputs("tallyheap-check: ", stderr);
        th_write_escaped(stderr, report.error);
        fputc('\n', stderr);
        return 2;
    }
    th_check_print_totals(&report);
    return report.failed > 0;
}
