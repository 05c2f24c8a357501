/* Toolkits against each other, the compiler, the driver and the GPUs. Only the toolkit in use can
 * fail: others may lie about unused. */
#include "rules/checks.h"
#include "rules/versions.h"

void tutti_note_driver_floor(const struct tutti_case *c, json_t *f, tutti_verdict verdict,
                             const char *what, const char *cuda)
{
    const char *driver = tutti_driver_version(c->facts), *floor = tutti_cuda_driver_floor(cuda);
    const char *offered = tutti_version_cut(tutti_str(c->facts, "cuda_driver.version"), 1);
    if (!*driver || !floor)
        return;
    if (tutti_driver_runs(c->facts, cuda)) {
        tutti_note(f, TUTTI_PASS, "driver %s runs %s", driver, what);
        return;
    }

    tutti_note(f, verdict, "driver %s is too old for %s, which needs %s", driver, what, floor);
    tutti_why(f, "Its first CUDA call fails with \"CUDA driver version is insufficient for CUDA "
                 "runtime version\".");
    if (verdict <= TUTTI_WARN)
        tutti_fix(f, "Upgrade the driver to %s or later, or use a build for %s.", floor,
                  *offered ? tutti_text("CUDA %s", offered) : "an older CUDA");
}

/* NULL, and the finding says so, if no toolkit is in use. */
static const char *toolkit_in_use(const struct tutti_case *c, json_t *f)
{
    const char *version = tutti_str(c->facts, "cuda.nvcc.version");
    version = *version ? version : tutti_str(c->facts, "cuda.home.version");
    if (!*version)
        tutti_note(f, TUTTI_SKIP, "no toolkit is in use");
    return *version ? version : NULL;
}

static void judge_toolkits(const struct tutti_case *c, json_t *f)
{
    const char *list = "";
    for (TUTTI_EACH(toolkit, c->facts, "cuda.toolkits"))
        list = tutti_join(list, tutti_text("CUDA %s at %s", tutti_str(toolkit, "version"),
                                           tutti_str(toolkit, "path")));

    if (*list)
        tutti_note(f, TUTTI_PASS, "%s", list);
    else if (tutti_get(c->facts, "cuda.toolkits"))
        tutti_note(f, TUTTI_INFO,
                   "no CUDA toolkit found; it is needed to compile, and not to run wheels");

    if (tutti_len(c->facts, "cuda.modules"))
        tutti_cite(f, "environment modules: %s",
                   tutti_names(tutti_get(c->facts, "cuda.modules"), ""));
}

static void judge_nvcc(const struct tutti_case *c, json_t *f)
{
    const json_t *compiler = tutti_get(c->facts, "cuda.nvcc"),
                 *home = tutti_get(c->facts, "cuda.home");
    const json_t *first = json_array_get(tutti_get(c->facts, "cuda.toolkits"), 0);
    const char *version = tutti_str(compiler, "version"), *path = tutti_str(compiler, "path");
    const char *variable = tutti_str(home, "variable"), *folder = tutti_str(home, "path");

    if (tutti_no(home, "exists") ||
        (compiler && home && !tutti_get(home, "version") && tutti_no(home, "has_nvcc"))) {
        tutti_note(f, TUTTI_WARN, "%s is %s, which holds no toolkit", variable, folder);
        tutti_fix(
            f, "%s",
            first ? tutti_text("export CUDA_HOME=%s", tutti_shell_word(tutti_str(first, "path")))
                  : "unset CUDA_HOME CUDA_PATH");
    } else if (compiler && !*version) {
        tutti_note(f, TUTTI_WARN, "%s does not run", path);
    } else if (compiler && tutti_get(home, "version") && !tutti_is(home, "version", version)) {
        tutti_note(f, TUTTI_WARN, "nvcc on PATH is %s (%s), but %s is CUDA %s (%s)", version, path,
                   variable, tutti_str(home, "version"), folder);
        tutti_fix(f, "export PATH=%s/bin:\"$PATH\"", tutti_shell_word(folder));
    } else if (compiler) {
        tutti_note(f, TUTTI_PASS, "nvcc %s at %s%s", version, path,
                   home ? tutti_text(", as %s says", variable) : "");
    } else if (first) {
        tutti_note(f, TUTTI_INFO, "nvcc is installed, but not on PATH");
        tutti_fix(
            f, "export PATH=%s/bin:\"$PATH\"",
            tutti_shell_word(tutti_yes(home, "has_nvcc") ? folder : tutti_str(first, "path")));
    } else {
        tutti_note(f, TUTTI_SKIP, "no nvcc");
    }
}

static void host_compiler(const struct tutti_case *c, json_t *f)
{
    long long gcc = tutti_int(c->facts, "cuda.host_compiler.gcc");
    long long newest = tutti_int(c->facts, "cuda.nvcc.newest_gcc");
    if (!toolkit_in_use(c, f))
        return;

    if (tutti_no(c->facts, "cuda.host_compiler.found")) {
        tutti_note(f, TUTTI_WARN, "nvcc has no host compiler");
    } else if (newest > 0 && gcc > newest) {
        tutti_note(f, TUTTI_WARN, "GCC %lld is too new for this nvcc, which takes up to GCC %lld",
                   gcc, newest);
        tutti_fix(f, "sudo apt install g++-%lld && export NVCC_PREPEND_FLAGS='-ccbin g++-%lld'",
                  newest, newest);
    } else if (newest > 0 && gcc > 0) {
        tutti_note(f, TUTTI_PASS, "GCC %lld; nvcc takes up to GCC %lld", gcc, newest);
    }
}

static void driver_floor(const struct tutti_case *c, json_t *f)
{
    const char *cuda = toolkit_in_use(c, f), *driver = tutti_driver_version(c->facts);
    if (!cuda)
        return;

    const char *own = tutti_cuda_own_driver(cuda);
    tutti_note(f, TUTTI_SKIP, "%s",
               *driver ? tutti_text("CUDA %s is not in our tables", cuda) : "no driver");
    tutti_note_driver_floor(c, f, TUTTI_FAIL, tutti_text("CUDA %s", cuda), cuda);
    if (tutti_finding_verdict(f) == TUTTI_PASS && own && tutti_version_compare(driver, own) < 0)
        tutti_note(f, TUTTI_INFO,
                   "driver %s runs CUDA %s, but can't compile its PTX (that takes %s): build with "
                   "-arch for your GPU",
                   driver, cuda, own);
}

static void judge_architecture(const struct tutti_case *c, json_t *f)
{
    const char *cuda = toolkit_in_use(c, f);
    if (cuda && !tutti_case_gpus(c))
        tutti_note(f, TUTTI_SKIP, "no GPU");

    for (TUTTI_EACH(gpu, cuda ? c->facts : NULL, "nvml.gpus")) {
        const struct tutti_architecture *row =
            tutti_architecture_find(tutti_str(gpu, "capability"));
        const char *model = tutti_str(gpu, "model");

        if (!row) {
            tutti_note(f, TUTTI_SKIP, "compute capability %s is not in our tables",
                       tutti_str(gpu, "capability"));
        } else if (row->last_cuda && tutti_version_compare(cuda, row->last_cuda) > 0) {
            tutti_note(f, TUTTI_FAIL, "CUDA %s has dropped %s (compute capability %s)", cuda, model,
                       row->capability);
            tutti_fix(f, "Use CUDA %s, the last to support it.", row->last_cuda);
        } else if (tutti_version_compare(cuda, row->first_cuda) < 0) {
            tutti_note(f, TUTTI_WARN, "CUDA %s is older than %s (compute capability %s)", cuda,
                       model, row->capability);
            tutti_fix(f,
                      "Use CUDA %s or later. Until then, only code for an older GPU can be built.",
                      row->first_cuda);
        } else {
            tutti_note(f, TUTTI_PASS, "CUDA %s compiles for compute capability %s", cuda,
                       row->capability);
        }
    }
}

const struct tutti_check tutti_cuda_checks[] = {
    {"cuda-toolkits", judge_toolkits, NULL, NULL},
    {"nvcc", judge_nvcc,
     "Builds take the compiler from one place and headers and libraries from the other.",
     "Reinstall the toolkit, or take it off PATH."},
    {"host-compiler", host_compiler,
     "nvcc needs a host compiler that it knows, and stops otherwise.", "sudo apt install g++"},
    {"driver-floor", driver_floor, NULL, NULL},
    {"cuda-architecture", judge_architecture, "nvcc refuses this GPU's -arch.", NULL},
    {0},
};
