/* Unix sockets. Their paths hold about 100 bytes, so the kernel is given them by descriptor. */
#include "dry_run/guard/view.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

typedef struct sockaddr_un address;
enum { PATH_START = offsetof(address, sun_path) };
#define SHORT_NAME "/tallyheap-socket-"

/* False for other families, and for abstract and unnamed sockets. */
static bool path_of(const address *given, socklen_t size, char path[sizeof(address)]) {
    if (given == NULL || size <= PATH_START || size > sizeof *given ||
        given->sun_family != AF_UNIX || given->sun_path[0] == '\0')
        return false;
    memcpy(path, given->sun_path, size - PATH_START);
    path[size - PATH_START] = '\0';
    return true;
}

static long bind_and_link(int socket, const char *path, long sockets) {
    uint64_t number = 0;
    TH_PASS_ON(TH_KERNEL(SYS_getrandom, &number, sizeof number, 0));
    address actual = {.sun_family = AF_UNIX};
    char record[sizeof actual + sizeof ".name"];
    (void)snprintf(actual.sun_path, sizeof actual.sun_path,
                   "/proc/self/fd/%ld" SHORT_NAME "%" PRIx64, sockets, number);
    (void)snprintf(record, sizeof record, "%s.name", actual.sun_path);
    TH_PASS_ON(th_real_symlink(path, record));
    TH_PASS_ON(TH_KERNEL(SYS_bind, socket, &actual, sizeof actual));
    return th_link(AT_FDCWD, actual.sun_path, AT_FDCWD, path, 0);
}

static long bind_in_view(int socket, const char *path) {
    th_place place;
    TH_PASS_ON(th_find(&place, AT_FDCWD, path, TH_THE_NAME_ITSELF));
    if (place.exists)
        return -EADDRINUSE;
    TH_PASS_ON(th_join(place.path, th_store_folder(), &TH_VIEW_SOCKETS[1]));
    const long sockets = th_real_open(place.path, O_PATH | O_CLOEXEC, 0);
    TH_PASS_ON(sockets);
    const long result = bind_and_link(socket, path, sockets);
    th_real_close(sockets);
    return result == -EEXIST ? -EADDRINUSE : result;
}

TH_REPLACE(long, bind, int socket, const address *given, socklen_t size) {
    char path[sizeof *given];
    const bool is_in_view =
        path_of(given, size, path) && !(*path == '/' && th_is_open_ground(path));
    return th_libc(is_in_view ? bind_in_view(socket, path)
                              : TH_KERNEL(SYS_bind, socket, given, size));
}

/* Returns a descriptor that `actual` needs until it has been used. */
static long reach(const char *path, address *actual) {
    *actual = (address){.sun_family = AF_UNIX};
    const long file = th_open(AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
    (void)th_descriptor_path(actual->sun_path, file);
    return th_libc(file);
}

TH_REPLACE(int, connect, int socket, const address *given, socklen_t size) {
    TH_NEXT(connect);
    char path[sizeof *given];
    if (!path_of(given, size, path))
        return next(socket, given, size);
    address actual;
    const long file = reach(path, &actual);
    const int result = file < 0 ? -1 : next(socket, &actual, sizeof actual);
    th_real_close(file);
    return result;
}

TH_REPLACE(ssize_t, sendto, int socket, const void *bytes, size_t count, int flags,
           const address *given, socklen_t size) {
    TH_NEXT(sendto);
    char path[sizeof *given];
    if (!path_of(given, size, path))
        return next(socket, bytes, count, flags, given, size);
    address actual;
    const long file = reach(path, &actual);
    const ssize_t result =
        file < 0 ? -1 : next(socket, bytes, count, flags, &actual, sizeof actual);
    th_real_close(file);
    return result;
}

/* Python's multiprocessing hands on the name that it reads back. */
static long name_of(long number, int socket, void *out, socklen_t *size) {
    const socklen_t room = *size;
    TH_PASS_ON(TH_KERNEL(number, socket, out, size));
    char path[sizeof(address)];
    const char *short_name =
        *size <= room && path_of(out, *size, path) ? strstr(path, SHORT_NAME) : NULL;
    if (short_name == NULL)
        return 0;
    th_path record, given;
    (void)snprintf(record, sizeof record, "%s" TH_VIEW_SOCKETS "%s.name", th_store_folder(),
                   short_name);
    const long length = th_read_link(record, given);
    TH_PASS_ON(length);
    *size = PATH_START + (socklen_t)length + 1;
    memcpy((char *)out + PATH_START, given, (*size < room ? *size : room) - PATH_START);
    return 0;
}

TH_REPLACE(long, getsockname, int socket, void *out, socklen_t *size) {
    return th_libc(name_of(SYS_getsockname, socket, out, size));
}

TH_REPLACE(long, getpeername, int socket, void *out, socklen_t *size) {
    return th_libc(name_of(SYS_getpeername, socket, out, size));
}
