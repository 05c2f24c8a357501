#include "engine/host/adaptive_copy.h"

#include "base/clock.h"
#include "base/sys.h"

#include <string.h>

enum {
    SMALLEST_TIMED = 8 << 10,
    COPIES_PER_TRIAL = 32, /* of the way that is not in favour */
    COST_BYTES = 16 << 10,
};

/* Streaming also sends the reader to main memory, so it has to win clearly. */
static bool favours_streaming(const struct host_adaptive_copy *adaptive_copy)
{
    return 2 * adaptive_copy->cost[0] > 3 * adaptive_copy->cost[1];
}

/* An interruption only ever adds time, so a cost falls fast and rises slowly. */
static unsigned adaptive_copy_blend(unsigned cost, size_t sample)
{
    if (!cost || sample < cost)
        return sample;
    return (3 * cost + tutti_min(sample, 3 * (size_t)cost)) / 4;
}

void host_adaptive_copy_run(struct host_adaptive_copy *adaptive_copy,
                            const struct tutti_loops *loops, char *to, const char *from,
                            size_t bytes)
{
    if (bytes < SMALLEST_TIMED) {
        memcpy(to, from, bytes);
        return;
    }

    bool streaming =
        favours_streaming(adaptive_copy) != (++adaptive_copy->copies % COPIES_PER_TRIAL == 0);
    int64_t start = tutti_now();
    if (streaming)
        loops->copy(&(struct tutti_reduce_args){&from, &to, 1, 1, .streamed = 1, .bytes = bytes});
    else
        memcpy(to, from, bytes);

    size_t sample = tutti_min((size_t)(tutti_now() - start) * COST_BYTES / bytes, TUTTI_MS);
    adaptive_copy->cost[streaming] = adaptive_copy_blend(adaptive_copy->cost[streaming], sample);
}
