#include "formats/record.h"

#include "formats/reader.h"

#include <signal.h>
#include <string.h>

enum {
    MOST_PASTED_MIB = 1024, /* of records together */
};

/* Over seventy years. Sums and differences of a few times then can't overflow. */
static const int64_t latest_time = INT64_MAX / 4;

struct cursor {
    char *at;
    size_t left;
};

/* NULL if there is less. */
static void *cursor_take(struct cursor *cursor, size_t count, size_t size)
{
    void *taken = cursor->at;

    if (count > cursor->left / size)
        return NULL;
    cursor->at += count * size;
    cursor->left -= count * size;
    return taken;
}

#define TEXT_END(text) ((text)[sizeof(text) - 1] = '\0')

static bool is_time(int64_t time)
{
    return time >= 0 && time < latest_time;
}

static bool is_in(int32_t number, int32_t least, int32_t most)
{
    return number >= least && number <= most;
}

static bool process_check(struct tutti_record_process *process)
{
    TEXT_END(process->host);
    TEXT_END(process->program);
    TEXT_END(process->library);
    return is_time(process->written_at) && is_time(process->written_at_utc) &&
           is_time(process->last_output_at) && process->period >= 0 &&
           process->period < latest_time / 8 && process->job.stall_seconds <= INT32_MAX &&
           process->job.size >= 0 && process->pid >= 0 && process->first_signal < NSIG;
}

static bool call_check(const struct tutti_record_call *call, uint32_t name_count)
{
    return call->kind < TUTTI_CALL_KIND_COUNT && call->type < TUTTI_HOST_TYPE_COUNT &&
           call->redop < TUTTI_HOST_REDOP_COUNT && call->name <= name_count &&
           call->state < TUTTI_CALL_STATE_COUNT && is_time(call->begin) && is_time(call->start) &&
           is_time(call->end);
}

static bool comm_check(struct tutti_record_comm *info)
{
    TEXT_END(info->name);
    TEXT_END(info->failure);
    return is_in(info->size, 0, TUTTI_RECORD_RANKS) &&
           is_in(info->rank, -1, (info->size ? info->size : TUTTI_RECORD_RANKS) - 1) &&
           info->job_rank >= 0 && info->state <= TUTTI_RECORD_CLOSED && is_time(info->opened_at) &&
           is_time(info->joined_at) && is_time(info->closed_at) &&
           info->name_count <= TUTTI_RECORD_NAMES && info->call_count <= TUTTI_RECORD_CALLS;
}

static bool comm_parse(struct cursor *cursor, struct record_comm *comm)
{
    struct tutti_record_comm *info = cursor_take(cursor, 1, sizeof(*info));
    if (!info || !comm_check(info))
        return false;

    char(*names)[TUTTI_NAME_BYTES] = cursor_take(cursor, info->name_count, sizeof(*names));
    const struct tutti_record_call *calls = cursor_take(cursor, info->call_count, sizeof(*calls));
    if (!names || !calls)
        return false;

    for (uint32_t i = 0; i < info->name_count; i++)
        TEXT_END(names[i]);
    for (uint32_t i = 0; i < info->call_count; i++) {
        if (!call_check(&calls[i], info->name_count))
            return false;
    }
    *comm = (struct record_comm){info, (const char(*)[TUTTI_NAME_BYTES])names, calls};
    return true;
}

static bool body_parse(struct cursor *cursor, struct record *record)
{
    if (record->comm_count > cursor->left / sizeof(struct tutti_record_comm))
        return false;

    record->comms = tutti_pool(record->comm_count * sizeof(*record->comms));
    for (uint32_t i = 0; i < record->comm_count; i++) {
        if (!comm_parse(cursor, &record->comms[i]))
            return false;
    }

    struct tutti_record_wait *waits = cursor_take(cursor, record->wait_count, sizeof(*waits));
    for (uint32_t i = 0; waits && i < record->wait_count; i++) {
        TEXT_END(waits[i].text);
        if (waits[i].comm >= record->comm_count || !is_time(waits[i].since) ||
            waits[i].lane > 2 * TUTTI_RECORD_RANKS)
            return false;
    }
    record->waits = waits;
    return waits && !cursor->left;
}

bool record_has_magic(const char *bytes, size_t size)
{
    return size >= strlen(TUTTI_RECORD_MAGIC) &&
           !memcmp(bytes, TUTTI_RECORD_MAGIC, strlen(TUTTI_RECORD_MAGIC));
}

tutti_status record_parse(void *bytes, size_t size, struct record **out, tutti_error *err)
{
    struct cursor cursor = {bytes, size};
    struct tutti_record_header *header = cursor_take(&cursor, 1, sizeof(*header));

    if (!header)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "is cut short, at %zu bytes", size);
    if (!record_has_magic(bytes, size))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "is not a record");
    if (header->version != TUTTI_RECORD_VERSION)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "has version %u, which needs a later Tutti",
                          header->version);
    if (size < header->bytes)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "is cut short, at %zu of %u bytes", size,
                          header->bytes);

    struct record *record = tutti_pool(sizeof(*record));
    *record = (struct record){.process = &header->process,
                              .comm_count = header->comm_count,
                              .wait_count = header->wait_count};
    if (!process_check(record->process) || !body_parse(&cursor, record))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "is damaged");

    *out = record;
    return TUTTI_OK;
}

void record_add_to_paste(json_t *paste, const char *file, const void *bytes, size_t size)
{
    const long long before =
        tutti_get(paste, "record_bytes") ? tutti_int(paste, "record_bytes") : 0;

    if (before >> 20 >= MOST_PASTED_MIB) {
        tutti_put_int(tutti_object(paste, "left_out"), "MiB of records", MOST_PASTED_MIB);
        return;
    }

    json_t *item = tutti_add(tutti_array(paste, "records"));
    tutti_put_str(item, "file", file);
    json_object_set_new(item, "bytes", tutti_must(json_stringn_nocheck(bytes, size)));
    tutti_put_int(paste, "record_bytes", before + (long long)size);
}
