#include "virtual/table.h"

#include "base/hash.h"
#include "base/sys.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* This process's side of the table. The path and the file are set when the table is opened, and the
 * table's lock guards the rest. */
static struct {
    char path[64];
    struct stat file;
    /* Opened at first need, and never closed: closing any descriptor of a file drops the process's
     * locks on it. */
    int fd;
    struct virtual_process *slot; /* in a child of fork(), the parent's */
} own = {.fd = -1};

static void table_init_lock(struct virtual_table *table)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&table->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

tutti_status virtual_table_create(const struct virtual_layout *layout, struct virtual_table **out,
                                  tutti_error *err)
{
    struct virtual_table *table;
    char value[96];
    uint64_t token;
    int fd;

    if (tutti_sys_random(&token, sizeof(token), err) ||
        tutti_sys_memfd("tutti-virtual-gpus", &fd, err))
        return err->status;
    if (tutti_sys_resize(fd, sizeof(*table), err) ||
        tutti_sys_map(fd, 0, sizeof(*table), (void **)&table, err)) {
        close(fd);
        return err->status;
    }

    table->token = token;
    table->layout = *layout;
    table_init_lock(table);

    snprintf(value, sizeof(value), "%" PRIx64 ":/proc/%d/fd/%d", token, getpid(), fd);
    if (setenv(VIRTUAL_TABLE_VARIABLE, value, 1))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "set " VIRTUAL_TABLE_VARIABLE);
    *out = table;
    return TUTTI_OK;
}

/* Returns NULL for a file that is no table. It is looked at before it is opened, since opening
 * another program's device or pipe could have an effect. */
static struct virtual_table *table_map(const char *path, uint64_t token)
{
    struct virtual_table *table;

    if (stat(path, &own.file) || !S_ISREG(own.file.st_mode) || own.file.st_size != sizeof(*table))
        return NULL;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;

    table = mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (table == MAP_FAILED)
        return NULL;
    if (table->token != token) {
        munmap(table, sizeof(*table));
        return NULL;
    }
    return table;
}

tutti_status virtual_table_open(struct virtual_table **out, tutti_error *err)
{
    const char *value = getenv(VIRTUAL_TABLE_VARIABLE);
    char *path;
    uint64_t token = strtoull(value ? value : "", &path, 16);

    snprintf(own.path, sizeof(own.path), "%s", path + (*path == ':'));
    struct virtual_table *table = table_map(own.path, token);
    if (!table)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "the job's virtual GPUs can't be reached from this process. They exist "
                          "while their `tutti run` does, for its user and on its host");
    *out = table;
    return TUTTI_OK;
}

static void table_lock(struct virtual_table *table)
{
    if (pthread_mutex_lock(&table->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&table->lock);
}

static void table_unlock(struct virtual_table *table)
{
    pthread_mutex_unlock(&table->lock);
}

/* A program may close descriptors that it does not know, and use their numbers again. */
static bool descriptor_is_table(int fd)
{
    struct stat file;

    return fstat(fd, &file) == 0 && file.st_dev == own.file.st_dev &&
           file.st_ino == own.file.st_ino;
}

/* Applies F_SETLK or F_GETLK to a slot's byte. */
static int slot_control(int slot, int command, struct flock *range)
{
    if (!descriptor_is_table(own.fd))
        own.fd = open(own.path, O_RDWR | O_CLOEXEC);

    *range = (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    return own.fd < 0 ? -1 : fcntl(own.fd, command, range);
}

static bool process_has_slot(void)
{
    return own.slot && own.slot->pid == getpid();
}

static tutti_status process_take_slot(struct virtual_table *table, tutti_error *err)
{
    struct flock range;

    for (int slot = 0; slot < VIRTUAL_MAX_PROCESSES; slot++) {
        if (slot_control(slot, F_SETLK, &range) == 0) {
            own.slot = &table->slots[slot];
            *own.slot = (struct virtual_process){.pid = getpid()};
            if (table->slots_used <= slot)
                table->slots_used = slot + 1;
            return TUTTI_OK;
        }
        if (errno != EAGAIN && errno != EACCES)
            return tutti_fail(err, TUTTI_E_SYSTEM, errno, "count a virtual GPU's memory");
    }
    return tutti_fail(err, TUTTI_E_SYSTEM, 0, "more than %d processes use the virtual GPUs at once",
                      VIRTUAL_MAX_PROCESSES);
}

/* What a slot holds on a GPU. One whose process has died is cleared on the way. */
static uint64_t slot_read_bytes(struct virtual_table *table, int slot, int index)
{
    struct virtual_process *process = &table->slots[slot];
    struct flock range;

    if (!process->bytes[index])
        return 0;

    /* F_GETLK does not show a process its own locks. */
    bool is_own = process == own.slot && process_has_slot();
    if (!is_own && slot_control(slot, F_GETLK, &range) == 0 && range.l_type == F_UNLCK)
        *process = (struct virtual_process){0};
    return process->bytes[index];
}

static uint64_t table_sum(struct virtual_table *table, int index)
{
    uint64_t sum = 0;

    for (int slot = 0; slot < table->slots_used; slot++)
        sum += slot_read_bytes(table, slot, index);
    return sum;
}

tutti_status virtual_table_charge(struct virtual_table *table, int index, uint64_t bytes,
                                  tutti_error *err)
{
    table_lock(table);
    tutti_status status = process_has_slot() ? TUTTI_OK : process_take_slot(table, err);
    if (!status && bytes > table->layout.capacity - table_sum(table, index)) {
        table->was_full[index] = true;
        status = TUTTI_E_CUDA;
    }

    if (!status)
        own.slot->bytes[index] += bytes;
    table_unlock(table);
    return status;
}

void virtual_table_refund(struct virtual_table *table, int index, uint64_t bytes)
{
    table_lock(table);
    /* A process that has closed the descriptor has lost its slot, and starts a new one at 0. */
    if (process_has_slot())
        own.slot->bytes[index] -= tutti_min(bytes, own.slot->bytes[index]);
    table_unlock(table);
}

void virtual_table_update_peak(struct virtual_table *table, int index)
{
    table_lock(table);
    uint64_t used = table_sum(table, index);
    if (table->peaks[index] < used)
        table->peaks[index] = used;
    table_unlock(table);
}

uint64_t virtual_table_used(struct virtual_table *table, int index)
{
    table_lock(table);
    uint64_t used = table_sum(table, index);
    table_unlock(table);
    return used;
}

int virtual_table_list(struct virtual_table *table, int index,
                       struct virtual_usage list[VIRTUAL_MAX_PROCESSES])
{
    int count = 0;

    table_lock(table);
    for (int slot = 0; slot < table->slots_used; slot++) {
        uint64_t bytes = slot_read_bytes(table, slot, index);
        if (bytes)
            list[count++] = (struct virtual_usage){table->slots[slot].pid, bytes};
    }
    table_unlock(table);
    return count;
}

bool virtual_table_is_new_notice(struct virtual_table *table, const char *text)
{
    const uint64_t hash = tutti_hash(TUTTI_HASH_START, text, strlen(text)) | 1;

    for (int i = 0; i < VIRTUAL_MAX_NOTICES; i++) {
        uint64_t seen = 0;
        if (atomic_compare_exchange_strong(&table->notices[i], &seen, hash))
            return true;
        if (seen == hash)
            return false;
    }
    return true;
}
