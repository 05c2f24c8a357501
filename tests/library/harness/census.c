#include "harness/census.h"

#include "harness/gpu.h"
#include "harness/tester.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

int census_descriptors_of(const char *name)
{
    char path[64], target[256];
    int count = 0;

    for (int fd = 0; fd < 1024; fd++) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        const ssize_t length = readlink(path, target, sizeof(target));
        count += length > 0 && memmem(target, length, name, strlen(name));
    }
    return count;
}

static int read_segments(size_t *bytes)
{
    char line[512], *end;
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");

    require(maps, "can't read the mappings");
    for (*bytes = 0; fgets(line, sizeof(line), maps);) {
        if (!strstr(line, "memfd:tutti"))
            continue;
        const size_t start = strtoull(line, &end, 16);
        *bytes += strtoull(end + 1, NULL, 16) - start;
        count++;
    }
    fclose(maps);
    return count;
}

int census_segments(void)
{
    size_t bytes;

    return read_segments(&bytes);
}

size_t census_segment_bytes(void)
{
    size_t bytes;

    read_segments(&bytes);
    return bytes;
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
