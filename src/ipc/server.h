/* The thread that answers importers. It never waits for one of them. */
#ifndef TH_IPC_SERVER_H
#define TH_IPC_SERVER_H

#include "base/status.h"

/* Starts the server unless it runs, and gives the name of its channel. No lock is held. */
tally_status th_export_server_start(uint64_t *channel);

#endif
