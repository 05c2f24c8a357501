#include "scenario.h"

struct call random_call(const struct tester *tester, enum kind kind, size_t bytes, uint64_t seed)
{
    uint64_t random = hash(options.seed, seed), flags = hash(random, 0);
    tutti_type type = hash(random, 1) % TUTTI_TYPE_COUNT;
    return (struct call){.kind = kind,
                         .type = type,
                         .op = hash(random, 2) % TUTTI_REDOP_COUNT,
                         .count = (bytes + formats[type].size - 1) / formats[type].size,
                         .root = (int)(hash(random, 3) % tester->ranks),
                         .peer = (int)(hash(random, 4) % tester->ranks),
                         .in_place = flags & 1,
                         .unaligned = flags & 2,
                         .null_unused = flags & 4,
                         .seed = seed};
}

void add_each_kind(struct batch *batch, const struct tester *tester, size_t bytes, uint64_t seed)
{
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        batch_add(batch, random_call(tester, kind, bytes, hash(seed, kind)));
}

void require_usable(const struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    add_each_kind(batch, tester, 200, 0);
    batch_run(batch);
    batch_close(batch);
}

void batches_run_in_turns(struct batch **batches, int count, size_t calls, bool grouped)
{
    for (int b = 0; b < count; b++)
        batch_upload(batches[b]);
    for (size_t i = 0; i < calls; i++) {
        if (grouped)
            require_success(ncclGroupStart());
        for (int b = 0; b < count; b++)
            batch_issue(batches[b], i);
        if (grouped)
            require_success(ncclGroupEnd());
    }
    for (int b = 0; b < count; b++)
        batch_download(batches[b]);
    for (int b = 0; b < count; b++)
        batch_check(batches[b]);
}
