#include "runtime/status.h"

#include "base/clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(sizeof(struct tutti_comm_record) % sizeof(uint64_t) == 0, "whole words");
_Static_assert(sizeof(struct tutti_wait_record) % sizeof(uint64_t) == 0, "whole words");

enum {
    READ_ATTEMPTS = 64, /* a writer that takes longer is not running */
};

/* Under the control lock. */
static struct {
    struct tutti_status_page *page; /* NULL while there is no communicator */
    int fd;
    int comms;
    bool comm_is_taken[TUTTI_STATUS_COMMS], wait_is_taken[TUTTI_STATUS_WAITS];
    struct tutti_status_page *other_page; /* the other library's, or NULL */
    int64_t next_search;
} status;

/* ---- Records ---- */

/* A reader that loads any word of this write also sees the odd version, since each word is released
 * after it and acquired in record_read(). The last store publishes all the words. */
static void record_write(_Atomic uint32_t *version, _Atomic uint64_t *words, const void *record,
                         size_t size)
{
    const uint32_t before = atomic_load_explicit(version, memory_order_relaxed);

    atomic_store_explicit(version, before + 1, memory_order_relaxed);
    for (size_t i = 0; i < size / sizeof(uint64_t); i++) {
        uint64_t word;
        memcpy(&word, (const char *)record + i * sizeof(word), sizeof(word));
        atomic_store_explicit(&words[i], word, memory_order_release);
    }
    atomic_store_explicit(version, before + 2, memory_order_release);
}

static bool record_read(const _Atomic uint32_t *version, const _Atomic uint64_t *words,
                        void *record, size_t size)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        const uint32_t before = atomic_load_explicit(version, memory_order_acquire);

        for (size_t i = 0; i < size / sizeof(uint64_t); i++) {
            const uint64_t word = atomic_load_explicit(&words[i], memory_order_acquire);
            memcpy((char *)record + i * sizeof(word), &word, sizeof(word));
        }
        if (before % 2 == 0 && atomic_load_explicit(version, memory_order_relaxed) == before)
            return true;
    }
    return false;
}

/* ---- The page ---- */

static tutti_status page_create(tutti_error *err)
{
    void *base;

    if (tutti_sys_memfd(TUTTI_STATUS_LABEL, &status.fd, err))
        return TUTTI_E_SYSTEM;
    if (tutti_sys_resize(status.fd, sizeof(*status.page), err) ||
        tutti_sys_map_uninherited(status.fd, 0, sizeof(*status.page), &base, err)) {
        close(status.fd);
        return TUTTI_E_SYSTEM;
    }

    status.page = base;
    status.page->pid = getpid();
    atomic_store(&status.page->version, TUTTI_STATUS_VERSION);
    return TUTTI_OK;
}

static void other_page_drop(void)
{
    if (status.other_page)
        munmap(status.other_page, sizeof(*status.other_page));
    status.other_page = NULL;
}

static void page_destroy(void)
{
    other_page_drop();
    munmap(status.page, sizeof(*status.page));
    close(status.fd);
    status.page = NULL;
    status.next_search = 0;
}

static void page_forget_in_child(void)
{
    if (status.page)
        close(status.fd);
    memset(&status, 0, sizeof(status));
}

__attribute__((constructor)) static void page_watch_forks(void)
{
    pthread_atfork(NULL, NULL, page_forget_in_child);
}

static bool descriptor_is_page(DIR *descriptors, const char *name)
{
    static const char wanted[] = "/memfd:" TUTTI_STATUS_LABEL " (deleted)";
    char target[sizeof(wanted)] = "";

    return readlinkat(dirfd(descriptors), name, target, sizeof(target) - 1) > 0 &&
           strcmp(target, wanted) == 0;
}

/* The descriptor is opened anew, since its owner may close it at any time. */
static void other_page_map(DIR *descriptors, const char *name)
{
    struct stat own, other;
    tutti_error ignored;
    void *base;

    const int fd = openat(dirfd(descriptors), name, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    if (!fstat(status.fd, &own) && !fstat(fd, &other) && other.st_ino != own.st_ino &&
        other.st_size == own.st_size &&
        !tutti_sys_map_uninherited(fd, 0, sizeof(*status.page), &base, &ignored))
        status.other_page = base;
    close(fd);
}

/* The libraries share no variable. Thousands of ranks may ask at once, so the answer is kept for a
 * moment. */
static void other_page_find(void)
{
    if (tutti_now() < status.next_search)
        return;
    status.next_search = tutti_now() + TUTTI_SECOND;
    other_page_drop();

    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    while (!status.other_page) {
        const struct dirent *entry = readdir(descriptors);
        if (!entry)
            break;
        if (descriptor_is_page(descriptors, entry->d_name))
            other_page_map(descriptors, entry->d_name);
    }
    closedir(descriptors);
}

static void page_visit_waits(const struct tutti_status_page *page, tutti_wait_visitor *visit,
                             void *arg)
{
    struct tutti_wait_record record;

    if (!page || atomic_load(&page->version) != TUTTI_STATUS_VERSION || page->pid != getpid())
        return;

    for (uint32_t i = 0; i < atomic_load(&page->waits_used); i++) {
        const struct tutti_wait_slot *slot = &page->waits[i];
        if (record_read(&slot->version, slot->words, &record, sizeof(record)) && record.id)
            visit(arg, &record);
    }
}

void tutti_status_visit_waits(tutti_wait_visitor *visit, void *arg)
{
    other_page_find();
    page_visit_waits(status.page, visit, arg);
    page_visit_waits(status.other_page, visit, arg);
}

/* ---- Slots ---- */

/* Returns -1 if all are taken. */
static int slot_take(bool *is_taken, size_t count, _Atomic uint32_t *used)
{
    bool *free_slot = memchr(is_taken, false, count);
    if (!free_slot)
        return -1;

    const uint32_t index = free_slot - is_taken;
    *free_slot = true;
    if (atomic_load(used) <= index)
        atomic_store(used, index + 1);
    return (int)index;
}

tutti_status tutti_comm_slot_take(struct tutti_comm_slot **slot, tutti_error *err)
{
    if (!status.page && page_create(err))
        return TUTTI_E_SYSTEM;

    const int index = slot_take(status.comm_is_taken, TUTTI_STATUS_COMMS, &status.page->comms_used);
    if (index < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                          "this process already has %d communicators, which is the most",
                          TUTTI_STATUS_COMMS);
    status.comms++;
    *slot = &status.page->comms[index];
    return TUTTI_OK;
}

void tutti_comm_slot_write(struct tutti_comm_slot *slot, const struct tutti_comm_record *record)
{
    record_write(&slot->version, slot->words, record, sizeof(*record));
}

void tutti_comm_slot_release(struct tutti_comm_slot *slot)
{
    tutti_comm_slot_write(slot, &(struct tutti_comm_record){0});
    atomic_store(&slot->started, 0);
    atomic_store(&slot->finished, 0);
    status.comm_is_taken[slot - status.page->comms] = false;

    if (--status.comms == 0)
        page_destroy();
}

struct tutti_wait_slot *tutti_wait_slot_take(void)
{
    const int index = slot_take(status.wait_is_taken, TUTTI_STATUS_WAITS, &status.page->waits_used);

    return index < 0 ? NULL : &status.page->waits[index];
}

void tutti_wait_slot_write(struct tutti_wait_slot *slot, const struct tutti_wait_record *record)
{
    record_write(&slot->version, slot->words, record, sizeof(*record));
}

void tutti_wait_slot_release(struct tutti_wait_slot *slot)
{
    tutti_wait_slot_write(slot, &(struct tutti_wait_record){0});
    status.wait_is_taken[slot - status.page->waits] = false;
}
