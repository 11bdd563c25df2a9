/* The device's address space. The caller holds the lock of the memory calls. */
#ifndef BENCH_STANDIN_ADDRESSES_H
#define BENCH_STANDIN_ADDRESSES_H

#include <stdint.h>

#define STANDIN_ADDRESS_LIMIT (UINT64_C(1) << 47)

/* Gives 0 if no range is large enough. */
uint64_t standin_take_addresses(uint64_t size);
void standin_return_addresses(uint64_t start, uint64_t size);

#endif
