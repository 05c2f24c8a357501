#include "watch/deaths.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/proc.h"
#include "base/sys.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const int64_t shortest_period = 20 * TUTTI_MS, period_for_each = TUTTI_MS;
/* Whoever signals a whole job takes less than this from its first process to its last. */
static const int64_t signalling_time = 10 * TUTTI_MS;

/* One record of one process. */
struct watch_process {
    uint64_t id, start_tick;
    int pid;
    bool has_ended;
    int end; /* its wait status, or that of a failure with no signal if it is not known */
};

void watch_deaths_follow(struct watch_deaths *deaths, const struct record *records)
{
    for (const struct record *record = records; record; record = record->next) {
        const struct tutti_record_process *process = record->process;
        int i = 0;

        while (i < deaths->count && deaths->processes[i].id != process->id)
            i++;
        if (i < deaths->count)
            continue;

        deaths->processes = tutti_must(
            reallocarray(deaths->processes, ++deaths->count, sizeof(*deaths->processes)));
        deaths->processes[i] = (struct watch_process){
            .id = process->id, .start_tick = process->start_tick, .pid = process->pid};
    }
}

/* Returns the descriptor of its file, or -1. */
static int process_open_record(const struct watch_process *process, const char *folder,
                               struct tutti_record_header *header)
{
    const char *name = tutti_text("*-%08x" TUTTI_RECORD_SUFFIX, (uint32_t)process->id);

    for (TUTTI_WORDS(path, tutti_glob(folder, name))) {
        const int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

        if (fd < 0)
            continue;
        if (read(fd, header, sizeof(*header)) == sizeof(*header) &&
            header->process.id == process->id)
            return fd;
        close(fd);
    }
    return -1;
}

/* For one that was reaped between two looks. Unless its record shows that it ended well, it may be
 * the cause of the later deaths, and those must not be noted as the first. */
static int process_guess_end(const struct watch_process *process, const char *folder)
{
    const int failure = W_EXITCODE(EXIT_FAILURE, 0);
    struct tutti_record_header header;

    const int fd = process_open_record(process, folder, &header);
    if (fd < 0)
        return failure;
    close(fd);
    return header.process.flags & TUTTI_PROCESS_HAS_EXITED && !header.process.exit_status ? 0
                                                                                          : failure;
}

/* Returns whether one has ended, other than with status 0. */
static bool deaths_look(const struct watch_deaths *deaths)
{
    bool has_failed = false;

    for (int i = 0; i < deaths->count; i++) {
        struct watch_process *process = &deaths->processes[i];
        struct tutti_proc proc;

        if (process->has_ended)
            continue;
        const bool exists =
            tutti_proc_read(process->pid, &proc) && proc.start_tick == process->start_tick;
        process->has_ended = !exists || proc.is_ending;
        if (process->has_ended && !deaths->has_first)
            process->end = exists ? proc.end : process_guess_end(process, deaths->folder);
        has_failed |= process->end != 0;
    }
    return has_failed;
}

/* Its owner has stopped replacing the file, and one word is written whole. */
static void process_note_signal(const struct watch_process *process, const char *folder)
{
    const uint32_t signal = WTERMSIG(process->end);
    struct tutti_record_header header;

    const int fd = process_open_record(process, folder, &header);
    if (fd < 0)
        return;
    (void)!pwrite(fd, &signal, sizeof(signal),
                  offsetof(struct tutti_record_header, process.first_signal));
    close(fd);
}

/* The first to fail are singled out only if others outlive them. Those that end meanwhile get no
 * `end`, since has_first is set. */
static void deaths_note_first(const struct watch_deaths *deaths)
{
    const struct watch_process *processes = deaths->processes;
    bool has_survivor = false;

    tutti_sys_sleep(signalling_time);
    deaths_look(deaths);
    for (int i = 0; i < deaths->count; i++)
        has_survivor |= !processes[i].has_ended;

    for (int i = 0; i < deaths->count && has_survivor; i++) {
        if (processes[i].end && WIFSIGNALED(processes[i].end))
            process_note_signal(&processes[i], deaths->folder);
    }
}

int64_t watch_deaths_poll(struct watch_deaths *deaths)
{
    int running = 0;

    if (deaths_look(deaths) && !deaths->has_first) {
        deaths->has_first = true;
        deaths_note_first(deaths);
    }

    for (int i = 0; i < deaths->count; i++) {
        if (!deaths->processes[i].has_ended)
            deaths->processes[running++] = deaths->processes[i];
    }
    deaths->count = running;
    deaths->has_first &= running > 0; /* the launcher may start the job again */
    return running ? shortest_period + running * period_for_each : INT64_MAX;
}
