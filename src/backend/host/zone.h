/* Addresses that the backend can grow into without holding them.
 *
 * A reservation counts against RLIMIT_AS, which a program may lower at any time. So the backend
 * picks its ranges in a zone far from where the kernel places mappings, and maps only what it
 * commits. Nothing keeps others out, so it never maps over what it finds there. */
#ifndef TH_BACKEND_HOST_ZONE_H
#define TH_BACKEND_HOST_ZONE_H

#include "base/compiler.h"

/* False where addresses are few, or a tool such as ThreadSanitizer dictates the layout. */
bool th_zone_exists(void);
bool th_zone_holds(uint64_t address);

/* The start of a range, or 0 if the zone has none of that size. */
uint64_t th_zone_claim(uint64_t size);
void th_zone_release(uint64_t address);

/* Maps part of a claimed range, with no access. Gives 0 or an errno, which is EEXIST if a stranger
 * lies there. */
int th_zone_map(uint64_t address, uint64_t size);
/* How often th_zone_map has met a stranger's mapping. */
uint64_t th_zone_collisions(void);

#endif
