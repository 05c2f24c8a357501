/* The fuzz targets, chosen by FUZZ_TARGET. One serves all pasted tables, whose readers see the same
 * lines. An input also goes through the judging and every report. */
#include "job/judge.h"
#include "job/summary.h"
#include "job/table.h"
#include "machine/binary.h"
#include "machine/probes.h"
#include "report/job_table.h"
#include "report/trace.h"
#include "rules/explain.h"

#include "fuzz.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static FILE *nowhere;

static void write_reports(json_t *report, const json_t *topology)
{
    tutti_error err;
    tutti_put_copy(report, "topology", topology);
    tutti_write_findings(nowhere, tutti_get(report, "findings"), true);
    tutti_write_html(nowhere, report);
    tutti_write_json(nowhere, report);
    tutti_write_matrix(nowhere, topology);
    if (!tutti_nccl_xml_possible(topology, &err))
        tutti_write_nccl_xml(nowhere, topology);
}

static void explain(const char *path, const char *rules)
{
    struct tutti_log *log = tutti_log_new();
    struct tutti_line_hooks hooks = tutti_log_line_hooks(log);
    json_t *paste = json_object(), *report = tutti_report_new("explain");
    tutti_error err;
    if (!rules || (!tutti_log_add_rules(log, rules, &err) && !tutti_log_complete(log, &err))) {
        tutti_paste_read_file(path, &hooks, paste, &err);
        job_judge_paste(paste, tutti_get(report, "findings"));
        tutti_judge_paste(paste, log, NULL, &(struct tutti_hardware){0},
                          tutti_get(report, "findings"));
        write_reports(report, json_array_get(tutti_get(paste, "topologies"), 0));
    }
    json_decref(report);
    json_decref(paste);
    tutti_log_free(log);
}

/* Without the log rules, which take longer to load than a table does to read. */
static void read_table(const char *path)
{
    explain(path, NULL);
}

static void read_log(const char *path)
{
    explain(path, "{\"format\": \"tutti-rules\", \"version\": 1, \"rules\": []}");
}

/* The rules are their own log. */
static void read_rules(const char *path)
{
    explain(path, tutti_read_bytes(path, NULL));
}

static void read_binary(const char *path)
{
    json_t *copy = json_object();
    tutti_binary_read(path);
    const char **imports = tutti_binary_imports(path);
    if (imports)
        tutti_binary_provide(path, imports);
    tutti_binary_device_version(path);
    tutti_probe_library(path, copy);
    json_decref(copy);
}

static void read_conf(const char *path)
{
    json_t *facts = json_object();
    setenv("NCCL_CONF_FILE", path, 1);
    tutti_probe_settings(&(struct tutti_request){.root = "/nonexistent"}, facts);
    json_decref(facts);
}

/* The input is the records of a job, one after another. A dump goes through the target "table". */
static void read_records(const char *path)
{
    json_t *report = tutti_report_new("trace");
    struct record *records = NULL, *record;
    size_t size;
    const char *at = tutti_read_bytes(path, &size), *end = at + size;
    tutti_error err;

    while (at < end) {
        const char *next =
            memmem(at + 1, end - at - 1, TUTTI_RECORD_MAGIC, strlen(TUTTI_RECORD_MAGIC));
        size = (next ? next : end) - at;
        if (!record_parse(tutti_slice(at, size), size, &record, &err)) {
            record->file = record->process->start_tick & 4 ? NULL : "file";
            record->life = record->process->start_tick % 4;
            record->next = records;
            records = record;
        }
        at += size;
    }

    struct job *job = job_judge_latest(records, NULL, 0, tutti_get(report, "findings"));
    if (job) {
        job_add_table(job, report);
        job_add_summary(job, report);
        tutti_write_trace(nowhere, job);
        tutti_write_job_tables(nowhere, report, true);
        tutti_write_html(nowhere, report);
    }
    json_decref(report);
}

static const struct target {
    const char *name;
    void (*read)(const char *path);
} targets[] = {
    {"log", read_log},       {"rules", read_rules}, {"table", read_table},
    {"binary", read_binary}, {"conf", read_conf},   {"record", read_records},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct target *target = targets;
    while (!tutti_same(target->name, FUZZ_TARGET))
        target++;
    nowhere = nowhere ? nowhere : tutti_must(fopen("/dev/null", "w"));
    int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, data, size, 0) != (ssize_t)size)
        abort();
    target->read(tutti_text("/proc/self/fd/%d", fd));
    close(fd);
    tutti_pool_release();
    return 0;
}
