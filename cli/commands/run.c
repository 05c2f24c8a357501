#include "base/flags.h"
#include "base/message.h"
#include "base/settings.h"
#include "base/text.h"
#include "commands/commands.h"
#include "run/environment.h"
#include "run/launcher.h"
#include "run/layout.h"
#include "runtime/record.h"
#include "watch/watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define AS(kind, member) TUTTI_FLAG_##kind, offsetof(struct run_job, member)

static const struct tutti_flag flags[] = {
    {'n', "np", AS(NUMBER, ranks), NULL, "Start this many ranks", 1, .largest = TUTTI_MAX_RANKS},
    {0, "gpus", AS(NUMBER, virtual_gpus), NULL, "Show the job this many virtual GPUs", 1,
     .largest = VIRTUAL_MAX_GPUS},
    {0, "gpu-memory", AS(BYTES, gpu_memory), NULL,
     "The memory of each virtual GPU, instead of an equal share", 1 << 20,
     .largest = INT64_C(1) << 50},
    {0, "nodes", AS(NUMBER, nodes), NULL, "Present the ranks as this many nodes", 1,
     .largest = TUTTI_MAX_RANKS},
    {0, "tag", AS(SWITCH, tag), .help = "Put the rank in front of each line of output"},
    {0, "keep-going", AS(SWITCH, keep_going), .help = "Let the other ranks go on when one fails"},
    {0, "grace", AS(NUMBER, grace_seconds), "10", "Seconds from SIGTERM to SIGKILL",
     .largest = 86400},
    {0, "port", AS(NUMBER, port), NULL, "MASTER_PORT, instead of a free one", 1, .largest = 65535},
    {0, "replace-gloo", AS(SWITCH, replace_gloo),
     .help = "Use Tutti's PyTorch backend where the program asks for Gloo"},
    {0, "mps", AS(SWITCH, use_mps),
     .help = "Run under a private MPS daemon, so that the ranks' kernels share a GPU at once"},
    {0, "no-preload", AS(SWITCH, no_preload),
     .help = "Leave the program its own NCCL, to compare the two under one launcher"},
    {0, "lib", AS(WORD, library), "tutti",
     "With nvidia the program keeps its own NCCL, behind a layer that lets `tutti status` see it",
     .words = TUTTI_LIST("tutti", "nvidia")},
    {0, "record", AS(TEXT, record),
     .help = "Keep each process's last calls in this folder, for `tutti status` and `tutti trace`",
     .placeholder = "DIR"},
    {'h', "help", AS(SWITCH, help), .help = "Print this"},
    {0},
};

static void print_help(void)
{
    puts(
        "Usage: tutti run [FLAGS] -- PROGRAM [ARGUMENTS]\n\n"
        "Runs a program with Tutti's library preloaded. With -n it starts that many ranks, with\n"
        "torchrun's variables. Without, the program may be a launcher such as torchrun or mpirun.\n"
        "With --gpus, or with more ranks than GPUs, the job sees virtual GPUs.\n"
        "The exit status is that of the first rank to fail.\n");
    tutti_flags_print(flags);
}

static tutti_status run_check(const struct run_job *job, tutti_error *err)
{
    struct tutti_settings settings;
    if (!*job->program)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "name a program: tutti run [-n N] -- PROGRAM");
    if (!job->ranks && (job->tag || job->keep_going || job->port || job->nodes))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "--nodes, --tag, --keep-going and --port need -n");
    if (job->nodes && (job->ranks % job->nodes || job->virtual_gpus % job->nodes))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "--nodes must divide the number of ranks, and that of --gpus");
    if (job->library == RUN_ON_NVIDIA && (job->no_preload || run_job_asks_for_virtual(job)))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "--lib nvidia goes with neither --no-preload nor virtual GPUs");
    if (job->no_preload && run_job_asks_for_virtual(job))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "virtual GPUs need Tutti's NCCL, so leave out --no-preload");

    /* Here a bad setting is one line, rather than a traceback from every rank. */
    return tutti_settings_read(&settings, err);
}

/* Were one closed, a pipe of ours would take its number. */
static tutti_status fill_standard_streams(tutti_error *err)
{
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return tutti_fail(err, TUTTI_E_SYSTEM, errno, "open /dev/null");
    return TUTTI_OK;
}

/* NVIDIA's library reports no stall itself, and no library can record its own death. */
static tutti_status run_watched(struct run_job *job, int *exit_status, tutti_error *err)
{
    pid_t watcher;

    if (watcher_start(getenv(TUTTI_RECORD_VARIABLE), job->library == RUN_ON_NVIDIA, &watcher, err))
        return err->status;

    const tutti_status status = run_launch(job, exit_status, err);
    watcher_stop(watcher);
    return status;
}

static tutti_status run_run(struct run_job *job, int *exit_status, tutti_error *err)
{
    const bool is_on_nvidia = job->library == RUN_ON_NVIDIA;
    const bool is_watched = is_on_nvidia || job->record;
    bool must_stay = false;

    if (run_check(job, err) || fill_standard_streams(err) ||
        (job->record && run_export_record(job->record, err)))
        return err->status;
    if (job->replace_gloo && run_export_backend(&must_stay, err))
        return err->status;

    job->no_preload |= is_on_nvidia;
    if (!job->no_preload && run_export_preload(&must_stay, err))
        return err->status;
    if (!job->ranks && !job->use_mps && !run_job_asks_for_virtual(job) && !is_watched &&
        !must_stay) {
        if (!job->no_preload && run_export_virtual_library(err))
            return err->status;
        execvp(*job->program, job->program);
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "start %s", *job->program);
    }

    if (run_layout_choose(job, err) || (job->ranks && run_export_job(job, err)) ||
        (is_on_nvidia && run_export_layer(err)))
        return err->status;
    return is_watched ? run_watched(job, exit_status, err) : run_launch(job, exit_status, err);
}

int tutti_run(int argc, char **argv)
{
    struct run_job job = {0};
    int first, exit_status = TUTTI_EXIT_OK;
    tutti_error err;
    tutti_status status = tutti_flags_parse(flags, argc, argv, true, &job, &first, &err);

    if (!status && job.help) {
        print_help();
    } else if (!status) {
        job.program = argv + first;
        status = run_run(&job, &exit_status, &err);
    }

    if (status)
        tutti_say("%s", err.text);
    tutti_pool_release();
    return status ? TUTTI_EXIT_USAGE : exit_status;
}
