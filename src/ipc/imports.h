/* Blocks of other processes. All blocks of one exporter share a channel. */
#ifndef TH_IPC_IMPORTS_H
#define TH_IPC_IMPORTS_H

#include "ipc/protocol.h"

tally_status th_import_open(th_driver *driver, const th_export_handle *handle, void **pointer);
/* Repeats set_access on a device's imports, after it has gained a peer. */
tally_status th_imports_reopen(const th_driver *driver);
tally_status th_imports_check_none(const th_driver *driver);

#endif
