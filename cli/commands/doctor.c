#include "base/files.h"
#include "commands/commands.h"
#include "formats/paste.h"
#include "machine/binary.h"
#include "machine/machine.h"
#include "machine/topology.h"
#include "report/diagnosis.h"
#include "rules/checks.h"

#include <errno.h>
#include <unistd.h>

struct options {
    struct tutti_output output;
    int expect_gpus, expect_ib, seconds;
    const char *program, *python, *record, *root;
};

#define AS(kind, member) TUTTI_FLAG_##kind, offsetof(struct options, member)

static const struct tutti_flag flags[] = {
    {0, "expect-gpus", AS(NUMBER, expect_gpus), .help = "Fail with fewer GPUs than this"},
    {0, "expect-ib", AS(NUMBER, expect_ib),
     .help = "Fail with fewer active InfiniBand or RoCE ports than this"},
    {0, "program", AS(TEXT, program), .help = "Find which NCCL and NVSHMEM this program will load",
     .placeholder = "FILE"},
    {0, "python", AS(TEXT, python),
     .help = "The same for this interpreter's PyTorch, JAX and TensorFlow", .placeholder = "PATH"},
    {0, "record", AS(TEXT, record), .help = "Save the facts as a snapshot", .placeholder = "FILE"},
    {0, "root", AS(TEXT, root),
     .help = "Read /sys, /proc, /dev, /etc, /usr and /opt under this folder", .placeholder = "DIR"},
    {0, "timeout", AS(NUMBER, seconds), NULL, "Seconds after which a probe counts as hung (30)", 1,
     .largest = 86400},
    TUTTI_OUTPUT_FLAGS(struct options),
    {0},
};

/* A path, or the name of a program on PATH. */
static tutti_status find_program(const char **program, tutti_error *err)
{
    const char *path = access(*program, F_OK) ? tutti_which(*program) : *program;
    if (!path || access(path, R_OK))
        return tutti_fail(err, TUTTI_E_ARGUMENT, path ? errno : ENOENT, "--program %s", *program);
    if (!tutti_binary_read(path))
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "--program %s: not an ELF program or library; for a Python script, use --python", path);

    *program = path;
    return TUTTI_OK;
}

static tutti_status examine_machine(const struct options *o, json_t *snapshots, tutti_error *err)
{
    struct tutti_request request = {o->root ? o->root : "", o->program, o->python,
                                    .seconds = o->seconds};
    if (o->program && find_program(&request.program, err))
        return err->status;
    if (tutti_python_check(o->python, err) || tutti_root_check(o->root, err))
        return err->status;

    json_t *facts = tutti_machine_collect(&request);
    json_array_append_new(snapshots, facts);
    return o->record ? tutti_save(o->record, tutti_write_json, facts, err) : TUTTI_OK;
}

static tutti_status read_snapshots(const struct options *o, char **paths, json_t *snapshots,
                                   tutti_error *err)
{
    if (o->program || o->python || o->record || o->root)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "--program, --python, --record and --root are for this machine, not for snapshots");

    tutti_status status = TUTTI_OK;
    for (; *paths && !status; paths++) {
        json_t *paste = json_object();
        status = tutti_paste_read_file(*paths, NULL, paste, err);
        if (!status && json_array_append(snapshots, tutti_get(paste, "snapshot")))
            status = tutti_fail(
                err, TUTTI_E_ARGUMENT, 0,
                "%s: not a snapshot from `tutti doctor --record`; try `tutti explain`", *paths);
        json_decref(paste);
    }

    return status;
}

static void describe_machine(const json_t *facts, json_t *report)
{
    json_t *topology;
    tutti_error unused; /* the findings have said so */
    tutti_put_str(report, "subject", tutti_str(facts, "system.hostname"));
    if (!tutti_topology_of_machine(facts, &topology, &unused))
        json_object_set_new(report, "topology", topology);
}

static tutti_status doctor_run(void *options, char **operands, json_t *report, tutti_error *err)
{
    struct options *o = options;
    if (tutti_output_check(&o->output, &o->record, 1, err))
        return err->status;

    json_t *snapshots = json_array();
    tutti_status status = *operands ? read_snapshots(o, operands, snapshots, err)
                                    : examine_machine(o, snapshots, err);
    if (!status)
        tutti_judge_nodes(
            snapshots,
            (struct tutti_case){.expect_gpus = o->expect_gpus, .expect_ib = o->expect_ib},
            tutti_get(report, "findings"));
    if (!status && json_array_size(snapshots) == 1)
        describe_machine(json_array_get(snapshots, 0), report);
    json_decref(snapshots);
    return status;
}

int tutti_doctor(int argc, char **argv)
{
    static const struct tutti_diagnosis command = {
        "doctor",
        "Usage: tutti doctor [FLAGS] [SNAPSHOT...]\n\n"
        "Checks the driver, CUDA, NCCL, NVSHMEM, RDMA and their settings, and says how to fix what "
        "is\n"
        "wrong. It needs no root and changes nothing. Given snapshots, it judges those machines\n"
        "instead, and shows how they differ.\n",
        flags, doctor_run};
    struct options options = {.seconds = TUTTI_PROBE_SECONDS};
    return tutti_diagnose(&command, argc, argv, &options, &options.output);
}
