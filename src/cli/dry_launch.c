#include "cli/dry_launch.h"

#include "cli/descendants.h"
#include "cli/dry_folder.h"
#include "cli/dry_guard.h"
#include "cli/output.h"
#include "cli/package.h"
#include "dry_run/guard/layout.h"
#include "dry_run/order.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define AUDIT_LIBRARY "libtallyheap_audit.so"
#define RUNTIME_LIBRARY "libtallyheap_cudart.so"

static char boot_folder[PATH_MAX], library_folder[PATH_MAX];

bool th_dry_prepare(void) {
    if (!th_find_boot_folder(boot_folder) ||
        !realpath(th_dry_name_in(boot_folder, "../lib/dry_run").text, library_folder))
        return !th_print_error("the stand-in GPU is missing from this installation");
    if (strpbrk(library_folder, ": ;") || strchr(boot_folder, ':'))
        return !th_print_error("a dry run cannot preload its stand-in from %s, whose name has a "
                               "colon, a semicolon or a space: install it elsewhere",
                               library_folder);
    /* The loader would only warn of a missing one, and go on to the real files or the real GPU. */
    static const char *const needed[] = {AUDIT_LIBRARY, RUNTIME_LIBRARY, TH_GUARD_LIBRARY,
                                         "libcuda.so.1"};
    for (size_t i = 0; i < TH_COUNT(needed); i++)
        if (access(th_dry_name_in(library_folder, needed[i]).text, R_OK) != 0)
            return !th_print_error("%s/%s: %s", library_folder, needed[i], strerror(errno));
    th_descendants_adopt();
    /* A stand-in's memory must not count in the totals and budgets of real jobs, and our own file
     * on the board would outlive a signal. */
    if (setenv("TALLYHEAP_BOARD", "off", 1) != 0)
        th_run_out_of_memory();
    return true;
}

/* ---- In the child ---- */

static bool set_unless(const char *name, uint64_t value, uint64_t none) {
    return (value == none ? unsetenv(name)
                          : setenv(name, th_message_of("%" PRIu64, value).text, 1)) == 0;
}

static bool set_number(const char *name, uint64_t value) {
    return set_unless(name, value, 0);
}

static bool redirect(const th_dry_trial *trial, th_dry_output output) {
    if (output != TH_DRY_HIDDEN)
        return output == TH_DRY_AS_IS || dup2(STDERR_FILENO, STDOUT_FILENO) >= 0;
    int log = open(th_dry_name_in(trial->folder, TH_DRY_OUTPUT_FILE).text,
                   O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return log >= 0 && nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
           dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0;
}

static bool add_library(const char *variable, const char *name) {
    return th_prepend_to_variable(variable, th_dry_name_in(library_folder, name).text);
}

bool th_dry_enter(const th_dry_request *asked, const th_dry_trial *trial, th_dry_output output) {
    static const char *const inherited[] = {"_TALLYHEAP_RECORD", "_TALLYHEAP_OBSERVE",
                                            "_TALLYHEAP_RUN_REPORT", "CUDA_VISIBLE_DEVICES"};
    for (size_t i = 0; i < TH_COUNT(inherited); i++)
        unsetenv(inherited[i]);
    return setenv(TH_DRY_FOLDER_VARIABLE, trial->folder, 1) == 0 &&
           setenv(TH_DRY_CARD_VARIABLE, asked->card->name, 1) == 0 &&
           set_number(TH_DRY_CAPACITY_VARIABLE, asked->capacity) &&
           set_number(TH_DRY_ROOM_VARIABLE, trial->room) &&
           set_number(TH_DRY_RANKS_VARIABLE, asked->ranks) &&
           set_unless(TH_DRY_STEPS_VARIABLE, asked->steps, UINT64_MAX) &&
           set_number(TH_DRY_TAKES_OVER_VARIABLE, asked->uses_tallyheap) &&
           th_prepend_to_variable("PYTHONPATH", boot_folder) &&
           th_prepend_to_variable("LD_LIBRARY_PATH", library_folder) &&
           add_library("LD_AUDIT", AUDIT_LIBRARY) && add_library("LD_PRELOAD", RUNTIME_LIBRARY) &&
           add_library("LD_PRELOAD", TH_GUARD_LIBRARY) && redirect(trial, output) &&
           th_dry_guard_enter(trial->folder);
}
