/* What /proc says of a process. */
#ifndef TUTTI_BASE_PROC_H
#define TUTTI_BASE_PROC_H

#include <stdbool.h>
#include <stdint.h>

struct tutti_proc {
    char state; /* as ps shows it */
    int parent;
    uint64_t start_tick;
    bool is_ending; /* or has ended, and has not been reaped */
    int end;        /* its wait status, if it is ending */
};

/* A `pid` of 0 is this process. False if there is no such process. */
bool tutti_proc_read(int pid, struct tutti_proc *proc);

/* The same for all processes of one boot of one kernel. */
uint64_t tutti_proc_boot_id(void);

/* The same for all processes that see the same process ids. */
uint64_t tutti_proc_pid_space(void);

/* How many bytes this process has passed to write(), or 0. */
uint64_t tutti_proc_bytes_written(void);

#endif
