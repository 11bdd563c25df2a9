#include "base/launch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t th_own_rank_plus_one(void) {
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < TH_COUNT(variables); i++) {
        const char *text = getenv(variables[i]);
        const size_t digits = text != NULL ? strspn(text, "0123456789") : 0;
        if (digits > 0 && digits < 10 && text[digits] == '\0')
            return strtoull(text, NULL, 10) + 1;
    }
    return 0;
}

static size_t read_arguments(char *text, size_t size) {
    const int descriptor = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return 0;
    const ssize_t length = read(descriptor, text, size);
    (void)close(descriptor);
    return length > 0 ? (size_t)length : 0;
}

void th_own_command_line(char *text, size_t size) {
    size_t length = read_arguments(text, size);
    /* A process that has given itself a title pads it with zeros. */
    while (length > 0 && text[length - 1] == '\0' && (length < size || text[length - 2] == '\0'))
        length--;
    if (length == size) {
        length = size - sizeof "...";
        while (length > 0 && (text[length] & 0xc0) == 0x80)
            length--;
        memset(text + length, '.', 3);
        length += 3;
    }
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(text[i] != '\0' ? text[i] : ' ');
    memset(text + length, 0, size - length);
}
