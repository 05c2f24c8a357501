#include "base/proc.h"

#include "base/hash.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_START_TIME = 22,
    STAT_EXIT_CODE = 52,
    FLAG_IS_EXITING = 4,
};

/* The text is "" if the file can't be read. */
static const char *file_read(const char *path, char *text, size_t size)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

    if (fd >= 0)
        close(fd);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

bool tutti_proc_read(int pid, struct tutti_proc *proc)
{
    char path[32] = "/proc/self/stat", text[1024];

    if (pid)
        snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    char *field = strrchr(file_read(path, text, sizeof(text)), ')');
    if (!field || strlen(field) < strlen(") S 1"))
        return false;

    uint64_t fields[STAT_EXIT_CODE + 1];
    const char state = field[2];
    field += strlen(") S");
    for (int i = STAT_PARENT; i <= STAT_EXIT_CODE; i++)
        fields[i] = strtoull(field, &field, 10);

    *proc = (struct tutti_proc){.state = state,
                                .parent = (int)fields[STAT_PARENT],
                                .start_tick = fields[STAT_START_TIME],
                                .is_ending = state == 'Z' || fields[STAT_FLAGS] & FLAG_IS_EXITING,
                                .end = (int)fields[STAT_EXIT_CODE]};
    return true;
}

uint64_t tutti_proc_boot_id(void)
{
    char text[128];

    if (!*file_read("/proc/sys/kernel/random/boot_id", text, sizeof(text)))
        gethostname(text, sizeof(text) - 1);
    return tutti_hash(TUTTI_HASH_START, text, strnlen(text, sizeof(text) - 1));
}

uint64_t tutti_proc_pid_space(void)
{
    struct stat space;

    return stat("/proc/self/ns/pid", &space) ? 0 : space.st_ino;
}

uint64_t tutti_proc_bytes_written(void)
{
    char text[512];
    const char *line = strstr(file_read("/proc/self/io", text, sizeof(text)), "wchar:");

    return line ? strtoull(line + strlen("wchar:"), NULL, 10) : 0;
}
