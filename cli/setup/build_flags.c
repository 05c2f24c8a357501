#include "base/files.h"
#include "rules/checks.h"
#include "rules/versions.h"
#include "setup/build.h"
#include "setup/targets.h"

const char *const tutti_compiler_names[] = {[TUTTI_CC] = "cc", [TUTTI_NVCC] = "nvcc", NULL};

struct line {
    bool nvcc;
    json_t *cflags, *libs;
    json_t *finding;
};

static void line_add(json_t *list, const char *word)
{
    json_array_append_new(list, json_string(tutti_utf8(word)));
}

/* A run path is split at colons and expands $. nvcc also splits its arguments at commas, and puts
 * them into a shell's command with little quoting. */
static const char *line_checked(const struct line *line, const char *folder)
{
    const char *odd = tutti_match(folder, line->nvcc ? "[^\\w@%+=./ \\x80-\\xff-]" : "[:$]");
    if (!odd && tutti_same(folder, tutti_inert(folder)))
        return folder;

    tutti_note(line->finding, TUTTI_FAIL, "%s can't be given the folder %s, for its %s",
               line->nvcc ? "nvcc" : "the linker", folder,
               odd ? tutti_text("'%s'", odd) : "unprintable characters");
    tutti_fix(line->finding, "Move the install to a folder with a plainer name.");
    return folder;
}

static void add_include(const struct line *line, const char *folder)
{
    tutti_add_str(line->cflags, tutti_text("-I%s", line_checked(line, folder)));
}

/* Wheels have only the versioned file. */
static const char *link_word(const char *folder, const char *stem)
{
    const char *file = *tutti_glob(folder, tutti_text("lib%s.so{,.*}", stem));
    if (!file || tutti_match(file, "\\.so$"))
        return tutti_text("-l%s", stem);
    return tutti_text("-l:%s", tutti_name_of(file));
}

static void add_library(const struct line *line, const char *folder, const char *stem)
{
    tutti_add_str(line->libs, tutti_text("-L%s", line_checked(line, folder)));
    line_add(line->libs, link_word(folder, stem));
}

/* -Xlinker, which gcc and nvcc both know. nvcc's shell would split the folder at a space. */
static void add_run_path(const struct line *line, const char *folder)
{
    if (tutti_is_system_library_folder(folder))
        return;

    bool quoted = line->nvcc && tutti_match(folder, " ");
    const char *word = tutti_text(quoted ? "-rpath=\"%s\"" : "-rpath=%s", folder);

    /* RPATH and not RUNPATH, or a copy on LD_LIBRARY_PATH would run in place of the one chosen. */
    for (TUTTI_WORDS(option, TUTTI_LIST("--disable-new-dtags", word))) {
        if (tutti_find(line->libs, "", option))
            continue;
        line_add(line->libs, "-Xlinker");
        line_add(line->libs, option);
    }
}

static void add_install(const struct line *line, const struct tutti_install *install)
{
    bool archive_only = tutti_match(install->path, "\\.a$"); /* NVSHMEM before 2.5 */
    add_include(line, install->include);
    add_library(line, install->lib, archive_only ? "nvshmem" : install->family->stem);
    if (install->family == &tutti_nvshmem_family && !archive_only)
        line_add(line->libs, "-lnvshmem_device");
    add_run_path(line, install->lib);
}

/* What nvcc would add by itself. It comes last, since a toolkit may hold another NCCL. */
static void add_toolkit(const struct line *line, const struct tutti_toolkit *toolkit)
{
    add_include(line, toolkit->include);
    if (tutti_exists(toolkit->include, "cccl"))
        add_include(line, tutti_text("%s/cccl", toolkit->include));
    if (!toolkit->lib)
        return;
    add_library(line, toolkit->lib, "cudart");
    add_run_path(line, toolkit->lib);
}

/* nvcc's own choice is the static runtime, which would see one of a job's virtual GPUs. A wheel has
 * only the versioned file, which -cudart=shared would not find. That file is linked by name. It
 * then comes before the static runtime, of which nothing is taken. -cudart=none is the last resort,
 * since it also turns off the link of relocatable device code. */
static void add_shared_runtime(const struct line *line, const struct tutti_toolkit *toolkit)
{
    if (!*tutti_glob(toolkit->lib, "libcudart.so{,.*}"))
        return;

    if (tutti_exists(toolkit->lib, "libcudart.so")) {
        line_add(line->libs, "-cudart=shared");
    } else {
        if (!tutti_exists(toolkit->lib, "libcudart_static.a"))
            line_add(line->libs, "-cudart=none");
        add_library(line, toolkit->lib, "cudart");
    }

    add_run_path(line, toolkit->lib);
}

/* Compiling and linking both need these flags: the link of relocatable device code is nvcc's too.
 */
static void add_device_code(const struct line *line, const json_t *targets, bool relocatable)
{
    const json_t *only = json_array_size(targets) == 1 ? json_array_get(targets, 0) : NULL;
    const char *one[] = {only ? tutti_text("-arch=sm_%s", tutti_target_number(only)) : NULL, NULL};
    json_t *lists[] = {line->cflags, line->libs};

    for (size_t i = 0; i < TUTTI_COUNT(lists); i++) {
        if (relocatable)
            line_add(lists[i], "-rdc=true");
        for (TUTTI_WORDS(word, only ? one : tutti_targets_gencode(targets)))
            line_add(lists[i], word);
    }
}

static void judge_install(const struct tutti_build *build, const struct tutti_install *install,
                          const struct tutti_toolkit *toolkit, json_t *finding)
{
    const char *name = tutti_text("%s %s", install->family->name, install->version);
    if (install->maker == TUTTI_OURS)
        return;

    if (!toolkit->home) {
        tutti_note(finding, TUTTI_FAIL, "%s needs CUDA's headers, and there is no toolkit", name);
        tutti_fix(finding, "Set CUDA_HOME, let `tutti setup` install one, or use --lib tutti.");
    }

    if (!tutti_driver_runs(build->facts, install->cuda))
        tutti_note_driver_floor(&(struct tutti_case){.facts = build->facts}, finding, TUTTI_WARN,
                                name, install->cuda);

    for (TUTTI_EACH(target, build->targets, "")) {
        const char *reason = tutti_family_lacks(install->family, install->version, install->cuda,
                                                tutti_str(target, ""));
        if (reason && *install->version)
            tutti_note(finding, TUTTI_FAIL, "%s", reason);
    }
}

/* NCCL's flags suit both compilers unless the user asks for more. NVSHMEM's can't. */
static bool is_for_nvcc(const struct tutti_build *build, const struct tutti_install *install,
                        const char *nvcc)
{
    if (build->compiler != TUTTI_USUAL_COMPILER)
        return build->compiler == TUTTI_NVCC;
    return json_array_size(build->targets) ||
           (install->family == &tutti_nvshmem_family && (nvcc || install->maker == TUTTI_NVIDIA));
}

static void line_describe(const struct tutti_install *install, const struct line *line,
                          json_t *report)
{
    tutti_put_str(report, "lib", tutti_maker_names[install->maker]);
    tutti_put_str(report, "version", install->version);
    tutti_put_str(report, "path", install->path);
    tutti_put_str(report, "compiler", tutti_compiler_names[line->nvcc]);
    tutti_put_copy(report, "cflags", line->cflags);
    tutti_put_copy(report, "libs", line->libs);

    json_t *all = tutti_array(report, "flags");
    json_array_extend(all, line->cflags);

    for (TUTTI_EACH(word, line->libs, ""))
        if (!tutti_find(line->cflags, "", tutti_str(word, "")))
            json_array_append(all, word);
}

void tutti_build_flags(const struct tutti_build *build, const struct tutti_family *family,
                       json_t *report)
{
    json_t *finding = tutti_finding_new(tutti_get(report, "findings"), family->key);
    struct tutti_toolkit toolkit = tutti_toolkit_in_use(build->facts);
    struct tutti_install install;
    if (!tutti_install_find(build->facts, family, build->maker, &install, finding))
        return;

    struct line line = {is_for_nvcc(build, &install, toolkit.nvcc), json_array(), json_array(),
                        finding};
    if (line.nvcc) {
        tutti_targets_settle(build->facts, toolkit.version, TUTTI_FAIL, build->targets, finding);
        add_device_code(&line, build->targets, family == &tutti_nvshmem_family);
        if (!toolkit.nvcc)
            tutti_note(finding, TUTTI_WARN, "these flags are for nvcc, and %s",
                       toolkit.home ? tutti_text("%s has none", toolkit.home) : "there is none");
    }

    add_install(&line, &install);
    if (!line.nvcc && toolkit.home)
        add_toolkit(&line, &toolkit);
    if (line.nvcc && toolkit.lib)
        add_shared_runtime(&line, &toolkit);
    judge_install(build, &install, &toolkit, finding);
    tutti_note(finding, TUTTI_PASS, "%s %s at %s", family->name, install.version, install.path);
    tutti_put_str(report, "nvcc", toolkit.nvcc);
    if (tutti_finding_verdict(finding) != TUTTI_FAIL)
        line_describe(&install, &line, report);
    json_decref(line.cflags);
    json_decref(line.libs);
}
