/* What a vendor's file gives to the timing of driver calls, and what it gets. */
#ifndef TESTS_GPU_DRIVER_CALLS_H
#define TESTS_GPU_DRIVER_CALLS_H

#include <stdbool.h>
#include <stddef.h>

#define SAMPLE_AS(name, call) (begin_sample(), end_sample(name, (int)(call)))
void begin_sample(void);
void end_sample(const char *name, int code);

/* The rest is the vendor's. This one ends the program unless the driver's code is 0. */
void require_driver_success(int code, const char *call);
void load_driver(void);
void sample_an_extent(size_t size);
void sample_a_segment(size_t size);
void sample_an_event(void *busy_stream, void *other_stream);
/* The row of a call that must wait. */
extern const char a_wait[];
void sample_a_wait(void *busy_stream);

#endif
