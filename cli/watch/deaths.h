/* Notes in the record folder which processes of a job a signal ended first. They can't write that
 * themselves, and a launcher such as torchrun ends the others so soon afterwards that the times of
 * the files don't tell. */
#ifndef TUTTI_CLI_WATCH_DEATHS_H
#define TUTTI_CLI_WATCH_DEATHS_H

#include "formats/record.h"

/* Starts zeroed but for `folder`, and lasts as long as the process. */
struct watch_deaths {
    const char *folder;
    struct watch_process *processes;
    int count;
    bool has_first; /* one has failed, so that the ends of the others say nothing */
};

/* Adds the processes of these records, which run on this host. */
void watch_deaths_follow(struct watch_deaths *deaths, const struct record *records);

/* A process shows its signal only while it ends, so call this at the interval that it returns. */
int64_t watch_deaths_poll(struct watch_deaths *deaths);

#endif
