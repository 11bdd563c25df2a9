#include "base/status.h"

#include "base/write.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static _Thread_local th_error_text message;

void th_set_message(const char *format, ...) {
    char text[TH_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message.text, text, strlen(text) + 1);
}

void th_warn(const char *format, ...) {
    const int callers_errno = errno;
    char text[TH_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char line[sizeof "tallyheap: \n" + sizeof text];
    (void)snprintf(line, sizeof line, "tallyheap: %s\n", text);
    /* What ended a recording may well have hit the program's log too. */
    (void)th_write_quietly(STDERR_FILENO, line, strlen(line));
    errno = callers_errno;
}

void th_clear_message(void) {
    message.text[0] = '\0';
}

th_error_text th_save_message(void) {
    return message;
}

void th_restore_message(const th_error_text *saved) {
    message = *saved;
}

const char *tally_last_error(void) {
    return message.text;
}

const char *tally_version(void) {
    return TALLY_VERSION;
}

const char *tally_status_name(tally_status status) {
    static const char *const names[] = {
        [TALLY_OK] = "ok",
        [TALLY_ERROR_OUT_OF_MEMORY] = "out_of_memory",
        [TALLY_ERROR_INVALID_ARGUMENT] = "invalid_argument",
        [TALLY_ERROR_DOUBLE_FREE] = "double_free",
        [TALLY_ERROR_UNKNOWN_POINTER] = "unknown_pointer",
        [TALLY_ERROR_SIZE_OVERFLOW] = "size_overflow",
        [TALLY_ERROR_BAD_ALIGNMENT] = "bad_alignment",
        [TALLY_ERROR_UNKNOWN_DEVICE] = "unknown_device",
        [TALLY_ERROR_BAD_OPTION] = "bad_option",
        [TALLY_ERROR_IN_USE] = "in_use",
        [TALLY_ERROR_UNSUPPORTED] = "unsupported",
        [TALLY_ERROR_DRIVER] = "driver",
        [TALLY_ERROR_HOST_MEMORY] = "host_memory",
        [TALLY_ERROR_CORRUPT] = "corrupt",
        [TALLY_ERROR_NO_WORKERS] = "no_workers",
        [TALLY_ERROR_UNKNOWN_WORKER] = "unknown_worker",
        [TALLY_ERROR_FILE] = "file",
    };
    return status >= 0 && (size_t)status < TH_COUNT(names) ? names[status] : "unknown";
}
