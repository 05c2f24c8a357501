#include "smi/smi.h"

#include "base/clock.h"
#include "base/exit.h"
#include "base/files.h"
#include "base/message.h"
#include "base/paths.h"
#include "base/sys.h"
#include "smi/overview.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* nvidia-smi's own exit status for a GPU that does not exist. */
enum {
    EXIT_NOT_FOUND = 6
};

struct options {
    const char *ids, *gpu_fields, *process_fields, *format;
    bool list;
    int64_t period; /* 0 means once */
};

/* Reads `--name=VALUE`, `--name VALUE` or `-n VALUE` at *argv, and moves past it. */
static bool option_take(char ***argv, const char *short_name, const char *name, const char **value)
{
    const char *word = **argv, *next = (*argv)[1];

    if (tutti_starts(word, name) && word[strlen(name)] == '=') {
        *value = word + strlen(name) + 1;
        *argv += 1;
        return true;
    }
    if (next && *next != '-' && (tutti_same(word, name) || tutti_same(word, short_name))) {
        *value = next;
        *argv += 2;
        return true;
    }
    return false;
}

/* Returns false at the first argument that only the real program knows. */
static bool options_read(char **argv, struct options *options)
{
    const char *period;

    while (*argv) {
        if (option_take(&argv, "-i", "--id", &options->ids) ||
            option_take(&argv, "", "--query-gpu", &options->gpu_fields) ||
            option_take(&argv, "", "--query-compute-apps", &options->process_fields) ||
            option_take(&argv, "", "--format", &options->format))
            continue;

        if (option_take(&argv, "-l", "--loop", &period)) {
            options->period = (int)strtol(period, NULL, 10) * TUTTI_SECOND;
        } else if (option_take(&argv, "-lms", "--loop-ms", &period)) {
            options->period = (int)strtol(period, NULL, 10) * TUTTI_MS;
        } else if (tutti_among(*argv, TUTTI_LIST("-l", "--loop"))) {
            options->period = 5 * TUTTI_SECOND;
            argv++;
        } else if (tutti_among(*argv, TUTTI_LIST("-L", "--list-gpus"))) {
            options->list = true;
            argv++;
        } else {
            return false;
        }
    }
    return true;
}

/* An id is a number, a UUID or a PCI address. Returns -1 if it names no GPU. */
static int id_find(const struct virtual_layout *layout, const char *id)
{
    struct virtual_uuid uuid;
    long index = virtual_pci_find(id);

    if (virtual_uuid_parse(id, &uuid))
        index = virtual_uuid_position(&uuid, layout->uuids, layout->gpu_count);
    else if (tutti_match(id, "^\\d+$"))
        index = strtol(id, NULL, 10);
    return index < layout->gpu_count ? (int)index : -1;
}

static bool request_select(struct smi_request *request, const char *ids)
{
    const struct virtual_layout *layout = &request->table->layout;

    for (int index = 0; !ids && index < layout->gpu_count; index++)
        request->gpus[request->gpu_count++] = index;

    for (TUTTI_WORDS(id, tutti_split(ids, ","))) {
        const int index = id_find(layout, id);
        if (index < 0 || request->gpu_count == VIRTUAL_MAX_GPUS)
            return false;
        request->gpus[request->gpu_count++] = index;
    }
    return request->gpu_count > 0;
}

static bool request_answer(struct smi_request *request, const struct options *options)
{
    if (options->list)
        return smi_print_list(*request);
    if (options->gpu_fields)
        return smi_print_gpus(request, options->gpu_fields);
    if (options->process_fields)
        return smi_print_processes(request, options->process_fields);
    return smi_print_table(*request);
}

/* The first nvidia-smi on PATH that is not the stand-in of some install of Tutti. */
static bool real_find(char path[PATH_MAX])
{
    for (TUTTI_WORDS(folder, tutti_split(getenv("PATH"), ":"))) {
        snprintf(path, PATH_MAX, "%s/nvidia-smi", folder);
        if (access(path, X_OK) == 0 &&
            !tutti_match(tutti_real_path(path), "/lib/tutti/" TUTTI_SMI_STAND_IN "$"))
            return true;
    }
    return false;
}

static int real_execute(char *real, char **argv)
{
    fflush(stdout);
    argv[0] = real;
    execv(real, argv);
    tutti_say("start %s: %s", real, strerror(errno));
    return TUTTI_EXIT_USAGE;
}

/* Where the real program has refused a question, it gets the chance to say why. */
static int options_carry_out(struct smi_request *request, const struct options *options, char *real,
                             char **argv)
{
    if (!request_select(request, options->ids)) {
        puts("No devices were found");
        return EXIT_NOT_FOUND;
    }
    request->has_header = !tutti_match(options->format, "noheader");
    request->has_units = !tutti_match(options->format, "nounits");

    while (request_answer(request, options)) {
        if (options->period <= 0 || fflush(stdout))
            return TUTTI_EXIT_OK;
        request->has_header = false;
        tutti_pool_release();
        tutti_sys_sleep(options->period);
    }
    return real_execute(real, argv);
}

int tutti_smi(char **argv)
{
    char real[PATH_MAX];
    struct smi_request request = {.real = real};
    struct options options = {0};
    int status = TUTTI_EXIT_USAGE;
    tutti_error err;

    if (!real_find(real)) {
        tutti_say("NVIDIA's nvidia-smi is not on PATH");
    } else if (virtual_table_open(&request.table, &err)) {
        tutti_say("%s", err.text);
    } else if (options_read(argv + 1, &options)) {
        status = options_carry_out(&request, &options, real, argv);
    } else {
        tutti_say("this is NVIDIA's nvidia-smi, which sees the real GPUs. The virtual ones show in "
                  "the plain table, -L, --query-gpu and --query-compute-apps");
        status = real_execute(real, argv);
    }
    tutti_pool_release();
    return status;
}
