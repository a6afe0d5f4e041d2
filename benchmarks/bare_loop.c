/* The least that simulating streams can be: end times only, with no record of what each task waited for. */
#include <stdint.h>

void run(int64_t count, const int64_t *order, const double *duration, const int64_t *stream, const int64_t *peer,
         const int64_t *successor_starts, const int64_t *successors, double *ready, double *free_at, double *end)
{
    for (int64_t position = 0; position < count; position++) {
        int64_t task = order[position], own = stream[task], other = peer[task] < 0 ? own : peer[task];
        double start = ready[task];
        if (free_at[own] > start) start = free_at[own];
        if (free_at[other] > start) start = free_at[other];
        double done = end[task] = free_at[own] = free_at[other] = start + duration[task];
        for (int64_t entry = successor_starts[task]; entry < successor_starts[task + 1]; entry++)
            if (done > ready[successors[entry]]) ready[successors[entry]] = done;
    }
}
