#include "pool/serve/private_lanes.h"

#include "pool/cache/lanes.h"
#include "pool/cache/private_pools.h"
#include "pool/order/capture.h"
#include "pool/order/fences.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"
#include "pool/reclaim/trim.h"

#include <inttypes.h>

tally_status th_private_pool_prepare(th_pool *pool, tally_private_pool id, th_wait_mode wait_mode) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    if (!private_pool->was_entered) {
        private_pool->was_entered = true;
        /* A capture can only grow, so a program that captures again and again would fill the
         * device with its former graphs. What the driver will not take back stays cached. */
        (void)th_trim_released_pools(pool, wait_mode);
    }
    return TALLY_OK;
}

tally_status th_private_lane_open(th_pool *pool, tally_private_pool id, tally_stream handle,
                                  th_lane **lane) {
    th_private_pool *private_pool = NULL;
    th_stream *stream = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));

    TH_TRY(th_stream_open(pool, handle, &stream));
    return th_private_pool_open_lane(pool, private_pool, stream, lane);
}

tally_status th_private_pool_enter(th_pool *pool, tally_private_pool id, tally_stream handle,
                                   uint64_t flags) {
    if ((flags & ~(uint64_t)TALLY_ENTER_TO_CAPTURE) != 0)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "unknown flags 0x%" PRIx64, flags);
    th_private_pool *private_pool = NULL;
    th_stream *stream = NULL;
    TH_TRY(
        th_private_pool_prepare(pool, id, flags != 0 ? th_allowed_wait_mode(pool) : TH_SKIP_BUSY));
    TH_TRY(th_stream_catch_up(pool, handle));
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    TH_TRY(th_stream_open(pool, handle, &stream));
    if (stream->entered_lane != NULL) {
        return th_fail(TALLY_ERROR_IN_USE, "stream %p is already in private pool %" PRIu64, handle,
                       stream->entered_lane->private_pool->id);
    }

    TH_TRY(th_private_pool_open_lane(pool, private_pool, stream, &stream->entered_lane));
    private_pool->entered++;
    stream->is_capturing = flags != 0;
    th_count_capture(stream->is_capturing);
    th_forget_warm_lanes(pool);
    return TALLY_OK;
}
