/* Private files and processes, for tests that would otherwise disturb each other. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include <stddef.h>
#include <sys/types.h>

/* A folder that is also this process's board. It is made on first use, shared with children, and
 * removed when the process that made it exits. */
const char *scratch_folder(void);
/* Valid until this thread's next call. */
const char *scratch_path(const char *name);
const char *scratch_file(const char *name, const void *bytes, size_t size);

/* A fork whose child dies of a crash, and of a deadlock after two minutes. */
pid_t fork_mortal(void);
/* As waitpid gives it: 0 for a clean exit. */
int status_of_child(pid_t child);

#endif
