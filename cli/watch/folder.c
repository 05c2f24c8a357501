#include "watch/folder.h"

#include "base/files.h"
#include "base/proc.h"
#include "formats/input.h"
#include "job/judge.h"
#include "watch/host.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <unistd.h>

struct reading {
    uint64_t clock, pid_space; /* this process's */
    struct record **records;
    json_t *unread;
};

/* Returns the record as it is now. */
static struct record *record_refresh(const struct reading *reading, struct record *record)
{
    const struct tutti_record_process *process = record->process;
    struct record *pages = NULL;
    struct tutti_proc proc;

    if (process->clock != reading->clock || process->pid_space != reading->pid_space ||
        !process->pid)
        return record;
    if (!tutti_proc_read(process->pid, &proc) || proc.start_tick != process->start_tick ||
        proc.is_ending) {
        record->life = RECORD_GONE;
        return record;
    }

    watch_read_process(process->pid, &pages, NULL);
    for (struct record *page = pages; page; page = page->next) {
        if (page->process->id == process->id) {
            page->file = record->file;
            return page;
        }
    }
    return record;
}

static void file_read(const struct reading *reading, const char *path, const char *name)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct record *record;
    tutti_error err;
    size_t size;

    const char *bytes = fd < 0 ? NULL : tutti_read_open(fd, TUTTI_RECORD_BYTES, &size);
    if (!bytes)
        tutti_error_set(&err, TUTTI_E_SYSTEM, errno, "can't be read");
    if (fd >= 0)
        close(fd);
    if (!bytes || record_parse((char *)bytes, size, &record, &err)) {
        json_array_append_new(reading->unread,
                              json_string(tutti_utf8(tutti_text("%s %s", name, err.text))));
        return;
    }

    record->file = name;
    record = record_refresh(reading, record);
    record->next = *reading->records;
    *reading->records = record;
}

/* A hidden file is one that is being written. */
static bool name_is_of_record(const char *name)
{
    return *name != '.' && tutti_same(strrchr(name, '.'), TUTTI_RECORD_SUFFIX);
}

tutti_status watch_read_folder(const char *folder, struct record **records, json_t *unread,
                               tutti_error *err)
{
    const struct reading reading = {tutti_proc_boot_id(), tutti_proc_pid_space(), records, unread};
    char *roots[] = {tutti_text("%s", folder), NULL};
    int files = 0;

    FTS *tree = access(folder, R_OK)
                    ? NULL
                    : fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!tree)
        return tutti_fail(err, TUTTI_E_ARGUMENT, errno, "%s", folder);

    for (const FTSENT *file; files <= TUTTI_MOST_FILES && (file = fts_read(tree));) {
        const char *below = file->fts_level ? file->fts_path + strlen(folder) : file->fts_name;

        if ((file->fts_info == FTS_F || file->fts_info == FTS_SL) &&
            name_is_of_record(file->fts_name) && ++files <= TUTTI_MOST_FILES)
            file_read(&reading, file->fts_path, tutti_text("%s", below + strspn(below, "/")));
    }
    fts_close(tree);

    if (files > TUTTI_MOST_FILES)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s has more than %d records", folder,
                          TUTTI_MOST_FILES);
    if (!files)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "%s has no record; `tutti run --record DIR` writes one when a rank calls init", folder);
    return TUTTI_OK;
}

tutti_status watch_judge_folder(const char *folder, int64_t stall, struct job **job,
                                json_t *findings, tutti_error *err)
{
    struct record *records = NULL;
    json_t *unread = json_array();
    const tutti_status status = watch_read_folder(folder, &records, unread, err);

    if (!status)
        *job = job_judge_latest(records, unread, stall, findings);
    json_decref(unread);
    return status;
}
