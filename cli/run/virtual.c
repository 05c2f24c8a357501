#include "run/virtual.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/message.h"

#include <stdlib.h>

enum {
    /* What a process's context and kernels take of a card. The context alone is 526 MiB on an H100,
     * and less on smaller GPUs. */
    CONTEXT_BYTES = 640 << 20,
    CAPACITY_UNIT = 2 << 20,
};

/* All GPUs get one size, so it goes by the card that has least for each of its GPUs. */
static uint64_t layout_equal_share(const struct virtual_layout *layout, const struct run_gpus *gpus)
{
    uint64_t share = UINT64_MAX;

    for (int card = 0; card < layout->card_count; card++) {
        const int sharers =
            (layout->gpu_count - card + layout->card_count - 1) / layout->card_count;
        if (gpus->list[card].bytes / sharers < share)
            share = gpus->list[card].bytes / sharers;
    }

    /* With many GPUs on a small card, the job may well have fewer processes than GPUs. */
    share -= share / 4 < CONTEXT_BYTES ? share / 4 : CONTEXT_BYTES;
    return share / CAPACITY_UNIT * CAPACITY_UNIT;
}

tutti_status run_virtual_create(struct run_job *job, int count, bool is_implicit, tutti_error *err)
{
    struct virtual_layout layout = {
        .card_count = count < job->gpus.count ? count : job->gpus.count,
        .gpu_count = count,
        .is_implicit = is_implicit,
    };

    if (getenv(VIRTUAL_TABLE_VARIABLE))
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "this job has %s already, which can't be divided again: give its own "
                          "`tutti run` more, or let ranks share one with --nodes",
                          tutti_plural(job->gpus.count, "virtual GPU"));

    for (int card = 0; card < layout.card_count; card++)
        layout.cards[card] = job->gpus.list[card].card;
    for (int index = 0; index < count; index++) {
        const struct virtual_card *card = &layout.cards[virtual_card_index(&layout, index)];
        layout.uuids[index] = virtual_uuid_derive(&card->uuid, index);
    }

    layout.capacity = job->gpu_memory ? job->gpu_memory : layout_equal_share(&layout, &job->gpus);
    if (!layout.capacity)
        return tutti_fail(err, TUTTI_E_CUDA, 0,
                          "the driver does not say how much memory the GPU has: give --gpu-memory");
    return virtual_table_create(&layout, &job->table, err);
}

bool run_driver_is_awaited(struct virtual_table *table)
{
    return !atomic_load(&table->driver_has_answered);
}

/* One that has died, or that a signal or a debugger has stopped, says nothing about the driver. */
static bool process_is_running(pid_t pid)
{
    const char *stat = tutti_read(tutti_text("/proc/%d", pid), "stat");

    return tutti_match(stat, "\\) [RSD] [^)]*$");
}

bool run_driver_hangs(struct run_driver_watch *watch, struct virtual_table *table)
{
    const pid_t starter = atomic_load(&table->driver_starter);

    if (starter != watch->starter)
        *watch = (struct run_driver_watch){starter, tutti_now()};
    if (!starter)
        return false;

    /* The next process to start the driver takes its place. */
    if (!process_is_running(starter)) {
        atomic_store(&table->driver_starter, 0);
        return false;
    }
    return tutti_now() - watch->since >= RUN_DRIVER_SECONDS * TUTTI_SECOND;
}

/* "0: 1.2 GiB, 1-7: 980 MiB" */
static const char *peaks_describe(const struct virtual_table *table)
{
    const int count = table->layout.gpu_count;
    const char *text = "";
    int first = 0;

    for (int index = 0; index < count; index++) {
        const char *peak = tutti_size_text(table->peaks[index]);
        if (index + 1 < count && tutti_same(peak, tutti_size_text(table->peaks[index + 1])))
            continue;

        const char *range = tutti_text(first < index ? "%d-%d" : "%d", first, index);
        text = tutti_text("%s%s%s: %s", text, first ? ", " : "", range, peak);
        first = index + 1;
    }
    return text;
}

static const char *shortages_describe(struct virtual_table *table)
{
    const char *full = "";

    for (int index = 0; index < table->layout.gpu_count; index++) {
        if (table->was_full[index])
            full = tutti_text("%s%s%d", full, *full ? ", " : "", index);
    }
    if (*full)
        full = tutti_text(
            "an allocation did not fit on virtual GPU %s (--gpu-memory sets the size)", full);

    if (!atomic_load(&table->card_was_full))
        return full;
    return tutti_text("%s%sthe real GPU ran out of memory first", full, *full ? ", and once " : "");
}

void run_virtual_report(const struct run_job *job)
{
    struct virtual_table *table = job->table;
    const int driver_error = atomic_load(&table->driver_error);
    const char *shortages = shortages_describe(table);
    bool was_used = false;

    for (int index = 0; index < table->layout.gpu_count; index++)
        was_used |= table->peaks[index] > 0;

    if (driver_error)
        tutti_say("CUDA could not start on the real GPU (error %d). `tutti doctor` may say why",
                  driver_error);
    if (was_used || (run_job_asks_for_virtual(job) && !run_driver_is_awaited(table)))
        tutti_say("peak memory by virtual GPU, of %s each: %s",
                  tutti_size_text(table->layout.capacity), peaks_describe(table));
    if (*shortages)
        tutti_say("%s", shortages);
}
