/* The kernel's pages under memory that the host backend made. */
#ifndef TH_BACKEND_HOST_PAGES_H
#define TH_BACKEND_HOST_PAGES_H

#include "base/spans.h"

/* memset to zero and memcpy. Neither makes a long run of pages resident only to hold zeros. If the
 * first `drops`, it also gives back those that are. */
void th_host_zero(void *start, uint64_t size, bool drops);
void th_host_copy(void *target, const void *source, uint64_t size);

/* Gives the kernel the whole pages of a range, which then read as zeros. False if it refuses. */
bool th_host_drop(th_span range);
/* The bytes in those of them that are resident, or in all if the kernel does not tell. */
uint64_t th_host_resident_in(th_span range);
/* Asks for huge pages in a range of whole ones, or for none. */
void th_host_advise(th_span range, bool is_huge);

#endif
