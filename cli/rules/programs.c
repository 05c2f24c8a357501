/* What --program and --python found that a program will load. */
#include "machine/families.h"
#include "rules/checks.h"

static const char *program_title(const json_t *program)
{
    return tutti_trim(
        tutti_text("%s %s", tutti_str(program, "name"), tutti_str(program, "version")));
}

static json_t **judge_programs(const struct tutti_case *c, json_t *f)
{
    if (!tutti_len(c->facts, "programs.list"))
        tutti_note(f, TUTTI_SKIP, "no program to look at; see --program and --python");
    return tutti_items(c->facts, "programs.list");
}

static void advise_wheel(const json_t *program, json_t *f)
{
    const char *how = tutti_str(program, "nccl.how");
    if (tutti_match(how, "^LD_"))
        tutti_fix(f, "Take that copy out of %s.", tutti_shell_word(how));
    else if (tutti_get(program, "nccl_wanted"))
        tutti_fix(f, "%s -m pip install --force-reinstall --no-deps %s",
                  tutti_shell_word(tutti_str(program, "python")),
                  tutti_shell_word(tutti_text("%s==%s", tutti_str(program, "nccl_wheel"),
                                              tutti_str(program, "nccl_wanted"))));
}

static void note_library(const json_t *program, const char *key, const char *name, json_t *f)
{
    const json_t *copy = tutti_get(program, key);
    if (!copy)
        return;

    const char *line = tutti_text("%s loads %s, found by %s", program_title(program),
                                  tutti_copy_text(name, copy), tutti_str(copy, "how"));
    tutti_note(f, TUTTI_PASS, "%s", line);
    if (!tutti_is(f, "summary", line))
        tutti_cite(f, "%s", line);

    for (TUTTI_EACH(path, copy, "shadows"))
        tutti_cite(f, "for %s, that hides %s", program_title(program), tutti_str(path, ""));
}

static void judge_loads(const struct tutti_case *c, json_t *f)
{
    const json_t *python = tutti_get(c->facts, "programs.python");
    json_t **list = judge_programs(c, f);
    if (tutti_no(python, "runs")) {
        tutti_note(f, TUTTI_FAIL, "%s does not run as a Python interpreter",
                   tutti_str(python, "path"));
        tutti_fix(f, "Give --python the interpreter itself, such as .venv/bin/python.");
    } else if (python && !tutti_find(tutti_get(c->facts, "programs.list"), "python",
                                     tutti_str(python, "path"))) {
        tutti_note(f, TUTTI_INFO, "%s has no CUDA build of PyTorch or JAX, and no TensorFlow",
                   tutti_str(python, "path"));
    }

    for (json_t **program = list; *program; program++) {
        const json_t *lost = tutti_get(*program, "missing_libraries");
        if (json_array_size(lost))
            tutti_note(f, TUTTI_FAIL, "%s needs %s, which the loader won't find",
                       program_title(*program), tutti_names(lost, ""));
        else if (!tutti_get(*program, "nccl") && !tutti_get(*program, "nvshmem"))
            tutti_note(f, TUTTI_INFO,
                       "%s loads no NCCL or NVSHMEM that we can see: it may have one built in, or "
                       "open one later",
                       program_title(*program));

        if (tutti_find(lost, "", tutti_nccl_family.soname))
            advise_wheel(*program, f);
        note_library(*program, "nccl", "NCCL", f);
        note_library(*program, "nvshmem", "NVSHMEM", f);
    }
}

static void judge_symbols(const struct tutti_case *c, json_t *f)
{
    for (json_t **program = judge_programs(c, f); *program; program++) {
        const json_t *unbound = tutti_get(*program, "missing_symbols"),
                     *nccl = tutti_get(*program, "nccl");
        long long imports = tutti_int(*program, "imports");
        if (tutti_match(tutti_names(tutti_get(*program, "missing_libraries"), ""),
                        "libnccl|libnvshmem") ||
            imports <= 0) {
            tutti_note(f, TUTTI_SKIP, "%s",
                       imports > 0 ? "the library itself is missing"
                                   : "nothing is imported from NCCL or NVSHMEM at link time");
        } else if (json_array_size(unbound)) {
            tutti_note(f, TUTTI_FAIL, "%s imports %s, which no loaded library has",
                       program_title(*program), tutti_names(unbound, ""));
            if (nccl)
                tutti_cite(f, "it loads %s, found by %s", tutti_copy_text("NCCL", nccl),
                           tutti_str(nccl, "how"));
            advise_wheel(*program, f);
        } else {
            tutti_note(f, TUTTI_PASS, "%s finds all %s that it imports from NCCL and NVSHMEM",
                       program_title(*program), tutti_plural(imports, "symbol"));
        }
    }
}

static void judge_versions(const struct tutti_case *c, json_t *f)
{
    for (json_t **program = judge_programs(c, f); *program; program++) {
        const char *loaded = tutti_str(*program, "nccl.version"),
                   *wanted = tutti_str(*program, "nccl_wanted");
        const char *host = tutti_str(*program, "nvshmem.version"),
                   *device = tutti_str(*program, "device_version");

        if (*loaded && *wanted && tutti_version_compare(loaded, wanted) < 0) {
            tutti_note(f, TUTTI_WARN, "%s asks for NCCL %s, but loads %s", program_title(*program),
                       wanted, loaded);
            advise_wheel(*program, f);
        } else if (*loaded && *wanted) {
            tutti_note(f, TUTTI_PASS, "%s asks for NCCL %s, and loads %s", program_title(*program),
                       wanted, loaded);
        }

        if (*host && *device && !tutti_yes(*program, "nvshmem.tutti"))
            tutti_note(f, tutti_nvshmem_pair_works(host, device) ? TUTTI_PASS : TUTTI_FAIL,
                       "%s was linked with NVSHMEM's device library %s, and loads host library %s",
                       program_title(*program), device, host);
        tutti_note_driver_floor(c, f, TUTTI_FAIL,
                                tutti_text("the NCCL of %s", program_title(*program)),
                                tutti_str(*program, "nccl.cuda"));
        tutti_note_driver_floor(c, f, TUTTI_FAIL,
                                tutti_text("the NVSHMEM of %s", program_title(*program)),
                                tutti_str(*program, "nvshmem.cuda"));
    }
}

const struct tutti_check tutti_program_checks[] = {
    {"program-libraries", judge_loads, "It can't start.",
     "Install the library, or add its folder to LD_LIBRARY_PATH, or link with -Wl,-rpath,FOLDER."},
    {"program-symbols", judge_symbols,
     "It was built against a newer library than it loads, and stops with \"undefined symbol\".",
     "Make the loader find the release that it was built with, or rebuild it against this one."},
    {"program-versions", judge_versions,
     "An older library may reject what the program passes to it.",
     "Make the loader find the release that it was built with, or rebuild it against this one."},
    {0},
};
