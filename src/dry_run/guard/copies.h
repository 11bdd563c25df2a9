/* The view's copies of real files. */
#ifndef TH_GUARD_COPIES_H
#define TH_GUARD_COPIES_H

#include "dry_run/guard/place.h"

/* A real file of this size is copied as late as can be. */
enum { TH_HUGE_FILE = 64 << 20 };

/* Makes a real file or link TH_COPY. The bytes of a huge file, or of one that `will_be_emptied`,
 * are left out until th_fill. */
long th_copy(th_place *place, bool will_be_emptied);
/* Gives a copy the bytes that were left out, as far as `length`. Other files need nothing. */
long th_fill(const th_place *place, off_t length);

#endif
