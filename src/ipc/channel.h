/* Messages between processes of one user, each of which may carry a file descriptor.
 *
 * Names are abstract, so a process that is killed leaves nothing behind. A failure leaves its cause
 * in errno. */
#ifndef TH_IPC_CHANNEL_H
#define TH_IPC_CHANNEL_H

#include "base/compiler.h"

enum { TH_NO_DESCRIPTOR = -1 };

/* These three give a descriptor, or TH_NO_DESCRIPTOR. */
int th_channel_listen(uint64_t name);
/* Never waits, and neither do calls on its result. Turns other users away. */
int th_channel_accept(int listener);
int th_channel_connect(uint64_t name);

bool th_channel_send(int channel, const void *message, size_t size, int descriptor);
/* Takes only a message of exactly `size`. With a NULL `descriptor`, any that comes is dropped. */
bool th_channel_receive(int channel, void *message, size_t size, int *descriptor);

#endif
