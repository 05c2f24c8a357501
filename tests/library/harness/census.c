#include "harness/census.h"

#include "harness/gpu.h"
#include "harness/tester.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

static int count_entries(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    require(directory, "can't list %s", path);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

int census_segments(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    require(maps, "can't read the mappings");
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, "memfd:tutti") != NULL;
    fclose(maps);
    return count;
}

struct census census_take(void)
{
    return (struct census){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                           census_segments(),
                           options.target == TARGET_DOUBLE ? test_double.live_objects() : 0};
}

static bool is_within(struct census *now, struct census before)
{
    *now = census_take();
    return now->descriptors <= before.descriptors && now->threads <= before.threads &&
           now->segments <= before.segments && now->driver_objects <= before.driver_objects;
}

void census_require(struct census before)
{
    struct census now;
    require_within(TUTTI_SECOND, is_within(&now, before),
                   "%d descriptors, %d threads, %d segments and %d of the driver's objects leaked",
                   now.descriptors - before.descriptors, now.threads - before.threads,
                   now.segments - before.segments, now.driver_objects - before.driver_objects);
}
