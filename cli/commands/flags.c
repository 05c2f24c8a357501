#include "base/flags.h"
#include "base/message.h"
#include "commands/commands.h"
#include "machine/machine.h"
#include "report/report.h"
#include "setup/build.h"
#include "setup/remarks.h"
#include "setup/targets.h"

struct options {
    int maker, compiler;
    const char *arch, *python, *root;
    bool cflags, libs, json, help;
};

#define AS(kind, member) TUTTI_FLAG_##kind, offsetof(struct options, member)

static const struct tutti_flag flags[] = {
    {0, "lib", AS(WORD, maker), .help = "Whose library (NVIDIA's if there is one)",
     .words = tutti_maker_names},
    {0, "compiler", AS(WORD, compiler), .help = "What the flags are for",
     .words = tutti_compiler_names},
    {0, "arch", AS(TEXT, arch), .help = "Compute capabilities, such as 8.0,9.0 (this machine's)",
     .placeholder = "LIST"},
    {0, "cflags", AS(SWITCH, cflags), .help = "Only the flags that compile"},
    {0, "libs", AS(SWITCH, libs), .help = "Only the flags that link"},
    {0, "python", AS(TEXT, python), .help = "Prefer the wheels of this interpreter",
     .placeholder = "PATH"},
    {0, "root", AS(TEXT, root), .help = "Read /sys, /proc, /etc, /usr and /opt under this folder",
     .placeholder = "DIR"},
    {0, "json", AS(SWITCH, json), .help = "Print one JSON document"},
    {'h', "help", AS(SWITCH, help), .help = "Print this"},
    {0},
};

static const char usage[] =
    "Usage: tutti flags nccl|nvshmem|env [FLAGS]\n\n"
    "Prints the flags that compile and link a program, or the variables of a build from source.\n\n"
    "  cc app.c -o app $(tutti flags nccl)\n"
    "  nvcc app.cu -o app $(tutti flags nvshmem)\n"
    "  eval \"$(tutti flags env)\"\n\n"
    "NCCL's flags suit cc and nvcc alike. NVSHMEM's are for nvcc if there is one.\n";

static tutti_status flags_check(const struct options *o, char **operands, tutti_error *err)
{
    if (!tutti_among(*operands, TUTTI_LIST("nccl", "nvshmem", "env")) || operands[1])
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "name one of nccl, nvshmem and env");
    if (tutti_same(*operands, "env") && (o->cflags || o->libs || o->compiler >= 0))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "--cflags, --libs and --compiler are for nccl and nvshmem, not for env");
    if (o->arch && o->compiler == TUTTI_CC)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "--arch is for nvcc, not for cc");
    if (tutti_python_check(o->python, err) || tutti_root_check(o->root, err))
        return err->status;
    return TUTTI_OK;
}

/* A Makefile may call us for each file, so only what this answer needs is probed. */
static json_t *flags_collect(const struct options *o, bool variables, json_t *findings)
{
    const char *sections[9] = {"cuda", "nvml"}, **more = sections + 2;
    if (o->maker != TUTTI_OURS) {
        *more++ = "libraries";
        *more++ = "driver"; /* these two tell of a forward-compatibility package */
        *more++ = "cuda_driver";
    }

    if (o->python)
        *more++ = "programs";
    if (variables) {
        *more++ = "system";
        *more++ = "mpi";
    }

    json_t *facts = tutti_machine_collect(
        &(struct tutti_request){o->root ? o->root : "", .python = o->python,
                                .seconds = TUTTI_PROBE_SECONDS, .sections = sections});
    tutti_note_probes(facts, findings);
    return facts;
}

static void print_words(const json_t *words)
{
    const char *gap = "";
    for (TUTTI_EACH(word, words, "")) {
        printf("%s%s", gap, tutti_shell_word(tutti_str(word, "")));
        gap = " ";
    }
    putchar('\n');
}

static void print_text(const struct options *o, const json_t *report)
{
    const char *name;
    json_t *value;
    json_object_foreach(tutti_get(report, "variables"), name, value)
    {
        printf("export %s=%s\n", name, tutti_shell_word(tutti_str(value, "")));
    }

    const char *part = o->libs ? "libs" : "cflags";
    if (tutti_get(report, "flags"))
        print_words(tutti_get(report, o->cflags == o->libs ? "flags" : part));
}

static int flags_answer(const struct options *o, const char *subject, json_t *targets)
{
    json_t *report = tutti_report_new("flags"), *findings = tutti_get(report, "findings");
    bool variables = tutti_same(subject, "env");
    json_t *facts = flags_collect(o, variables, findings);
    struct tutti_build build = {facts, o->maker, o->compiler, targets};

    if (variables)
        tutti_build_variables(&build, report);
    else
        tutti_build_flags(&build,
                          tutti_same(subject, "nccl") ? &tutti_nccl_family : &tutti_nvshmem_family,
                          report);

    tutti_findings_sort(findings);
    bool failed = tutti_findings_count(findings, TUTTI_FAIL);
    if (o->json)
        tutti_write_json(stdout, report);
    else
        tutti_say_findings("flags", findings, TUTTI_INFO);

    if (!o->json && !failed)
        print_text(o, report);
    json_decref(facts);
    json_decref(report);
    return failed ? TUTTI_EXIT_FAILED : TUTTI_EXIT_OK;
}

int tutti_flags(int argc, char **argv)
{
    struct options o = {.maker = TUTTI_ANY_MAKER, .compiler = TUTTI_USUAL_COMPILER};
    json_t *targets = json_array();
    int first, exit_status = TUTTI_EXIT_OK;
    tutti_error err;
    tutti_status status = tutti_flags_parse(flags, argc, argv, false, &o, &first, &err);

    if (!status && o.help) {
        puts(usage);
        tutti_flags_print(flags);
    } else if (status || flags_check(&o, argv + first, &err) ||
               (o.arch && tutti_targets_parse(o.arch, targets, &err))) {
        tutti_say("flags: %s", err.text);
        exit_status = TUTTI_EXIT_USAGE;
    } else {
        exit_status = flags_answer(&o, argv[first], targets);
    }

    json_decref(targets);
    tutti_pool_release();
    return exit_status;
}
