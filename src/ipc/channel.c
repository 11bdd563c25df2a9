#include "ipc/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static socklen_t address_of(uint64_t name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                                "tallyheap-%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int keep_if(bool is_good, int channel) {
    if (!is_good && channel >= 0) {
        const int cause = errno;
        (void)close(channel);
        errno = cause;
    }
    return is_good ? channel : TH_NO_DESCRIPTOR;
}

static bool is_own_user(int channel) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    const bool is_known = getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    errno = is_known ? EACCES : errno;
    return is_known && peer.uid == geteuid();
}

int th_channel_listen(uint64_t name) {
    struct sockaddr_un address;
    const socklen_t size = address_of(name, &address);
    const int channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return keep_if(channel >= 0 && bind(channel, (struct sockaddr *)&address, size) == 0 &&
                       listen(channel, SOMAXCONN) == 0,
                   channel);
}

int th_channel_accept(int listener) {
    const int channel = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    return keep_if(channel >= 0 && is_own_user(channel), channel);
}

int th_channel_connect(uint64_t name) {
    struct sockaddr_un address;
    const socklen_t size = address_of(name, &address);
    const int channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    return keep_if(channel >= 0 &&
                       TEMP_FAILURE_RETRY(connect(channel, (struct sockaddr *)&address, size)) ==
                           0 &&
                       is_own_user(channel),
                   channel);
}

typedef union attachment {
    char bytes[CMSG_SPACE(sizeof(int))];
    struct cmsghdr header;
} attachment;

bool th_channel_send(int channel, const void *message, size_t size, int descriptor) {
    struct iovec body = {(void *)message, size};
    struct msghdr envelope = {.msg_iov = &body, .msg_iovlen = 1};
    attachment attached = {0};
    if (descriptor != TH_NO_DESCRIPTOR) {
        attached.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        attached.header.cmsg_level = SOL_SOCKET;
        attached.header.cmsg_type = SCM_RIGHTS;
        memcpy(attached.bytes + CMSG_LEN(0), &descriptor, sizeof descriptor);
        envelope.msg_control = &attached;
        envelope.msg_controllen = sizeof attached;
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &envelope, MSG_NOSIGNAL)) == (ssize_t)size;
}

bool th_channel_receive(int channel, void *message, size_t size, int *descriptor) {
    struct iovec body = {message, size};
    struct msghdr envelope = {.msg_iov = &body, .msg_iovlen = 1};
    attachment attached = {0};
    if (descriptor != NULL) {
        envelope.msg_control = &attached;
        envelope.msg_controllen = CMSG_LEN(sizeof *descriptor);
    }
    const ssize_t received =
        TEMP_FAILURE_RETRY(recvmsg(channel, &envelope, MSG_CMSG_CLOEXEC | MSG_TRUNC));
    errno = received < 0 ? errno : (received == 0 ? ECONNRESET : EPROTO);
    int carried = TH_NO_DESCRIPTOR;
    if (attached.header.cmsg_type == SCM_RIGHTS &&
        attached.header.cmsg_len == CMSG_LEN(sizeof carried))
        memcpy(&carried, attached.bytes + CMSG_LEN(0), sizeof carried);
    if (descriptor != NULL)
        *descriptor = keep_if(received == (ssize_t)size, carried);
    return received == (ssize_t)size;
}
