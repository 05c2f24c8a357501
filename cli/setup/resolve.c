/* Every toolkit of the catalogue is tried with the best libraries that go with it, and the set that
 * costs least wins. To find the set nearest to an impossible wish, pins are loosened, the fewest
 * first: a loose pin rules nothing out, and only adds its distance to the cost. */
#include "setup/resolve.h"

#include "rules/versions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LOOSE_NCCL = 1, /* a library's bit is 1 << its place in tutti_families */
    LOOSE_NVSHMEM = 2,
    LOOSE_CUDA = 4,
    LOOSE_ALL = 7,
    COST_TERMS = 6,
};

struct search {
    const json_t *facts, *framework;
    const struct tutti_wish *wish;
    unsigned loose;
};

/* An earlier term outweighs all later ones. */
struct cost {
    double terms[COST_TERMS];
};

static bool pick_is_cheaper(struct cost a, struct cost b)
{
    for (int i = 0; i < COST_TERMS; i++)
        if (a.terms[i] != b.terms[i])
            return a.terms[i] < b.terms[i];
    return false;
}

static double resolve_rank(const char *version)
{
    double sum = 0, weight = 1e6;
    for (TUTTI_WORDS(field, tutti_split(version, "."))) {
        sum += weight * strtod(field, NULL);
        weight /= 1e3;
    }
    return sum;
}

static double resolve_distance(const char *a, const char *b)
{
    return fabs(resolve_rank(a) - resolve_rank(b));
}

static bool version_is_older(const char *a, const char *b)
{
    return tutti_version_compare(a, b) < 0;
}

static const char *version_major(const char *version)
{
    return tutti_version_cut(version, 1);
}

static bool resolve_matches(const char *version, const char *pin)
{
    return !pin || tutti_same(version, pin) || tutti_starts(version, tutti_text("%s.", pin));
}

const json_t *tutti_framework(const json_t *facts)
{
    for (TUTTI_EACH(program, facts, "programs.list"))
        if (*tutti_str(program, "cuda") || *tutti_str(program, "nccl_wheel"))
            return program;
    return NULL;
}

/* With the minor version if that is known. NULL without a framework. */
static const char *framework_cuda(const json_t *framework)
{
    const char *cuda = tutti_match(tutti_str(framework, "cuda"), "^\\d+\\.\\d+");
    return cuda ? cuda : tutti_match(tutti_str(framework, "nccl_wheel"), "-cu(\\d+)$");
}

static const char *framework_text(const json_t *framework)
{
    return tutti_text("%s %s", tutti_str(framework, "name"), tutti_str(framework, "version"));
}

static const char *framework_wants(const struct search *s, const struct tutti_family *family)
{
    return tutti_match(tutti_str(s->framework, tutti_text("%s_wanted", family->key)),
                       "\\A\\d{1,3}(?:\\.\\d{1,3}){0,2}\\z");
}

static const char *toolkit_trouble(const struct search *s, const struct tutti_set *set)
{
    const char *cuda = set->cuda->version, *built = framework_cuda(s->framework), *reason;
    if (!tutti_driver_runs(s->facts, cuda))
        return tutti_text("driver %s is too old for CUDA %s, which needs %s",
                          tutti_driver_version(s->facts), version_major(cuda),
                          tutti_cuda_driver_floor(cuda));

    for (TUTTI_EACH(gpu, s->facts, "nvml.gpus"))
        if ((reason = tutti_cuda_lacks(cuda, tutti_str(gpu, "capability"))))
            return tutti_text("%s (%s)", reason, tutti_str(gpu, "model"));

    if (built && !tutti_same(version_major(built), version_major(cuda)))
        return tutti_text("%s was built with CUDA %s, not %s", framework_text(s->framework), built,
                          version_major(cuda));
    if (set->method == TUTTI_CONDA && !set->cuda->conda)
        return tutti_text("we know of no nvcc %s on conda-forge", cuda);
    if (set->distribution && version_is_older(cuda, set->distribution->first_cuda))
        return tutti_text("NVIDIA's repository for %s starts at CUDA %s",
                          set->distribution->repository, set->distribution->first_cuda);
    return NULL;
}

static bool resolve_offered(const struct tutti_set *set, const struct tutti_library_releases *row)
{
    if (!tutti_same(version_major(row->cuda), version_major(set->cuda->version)))
        return false;
    if (row->source != tutti_source_of[set->method])
        return row->source == TUTTI_PYPI; /* every method falls back on wheels */
    return !set->distribution || (set->distribution->has_libraries &&
                                  (!strchr(row->cuda, '.') ||
                                   !version_is_older(row->cuda, set->distribution->first_cuda)));
}

static const char *library_trouble(const struct search *s, const struct tutti_library_releases *row,
                                   const char *version)
{
    const char *wanted = framework_wants(s, row->family), *name = row->family->name, *reason;
    const char *glibc = tutti_str(s->facts, "system.glibc");
    for (TUTTI_EACH(gpu, s->facts, "nvml.gpus")) {
        const char *capability = tutti_str(gpu, "capability");
        if (*capability &&
            (reason = tutti_family_lacks(row->family, version, row->cuda, capability)))
            return tutti_text("%s (%s)", reason, tutti_str(gpu, "model"));
    }

    if (wanted && version_is_older(version, wanted))
        return tutti_text("%s needs %s %s or later, not %s", framework_text(s->framework), name,
                          wanted, version);
    if (*glibc && version_is_older(glibc, row->glibc))
        return tutti_text("%s %s needs glibc %s, and this system has %s", name, version, row->glibc,
                          glibc);
    return NULL;
}

/* The choice of one library for one toolkit. */
struct hunt {
    const char *pin;    /* rules others out */
    const char *target; /* draws the choice towards it */
    struct tutti_pick best;
    struct cost least;
};

static void resolve_consider(const struct search *s, const struct tutti_library_releases *row,
                             const char *version, bool unlisted, struct hunt *hunt)
{
    if (!resolve_matches(version, hunt->pin))
        return;

    const char *trouble = library_trouble(s, row, version);
    struct cost cost = {{hunt->target ? resolve_distance(version, hunt->target) : 0,
                         row->source != tutti_source_of[s->wish->method], -resolve_rank(version)}};
    if (trouble && !hunt->best.version && !hunt->best.why_not)
        hunt->best.why_not = trouble;
    if (trouble || (hunt->best.version && !pick_is_cheaper(cost, hunt->least)))
        return;

    hunt->best = (struct tutti_pick){version, NULL, row->source, row->cuda, unlisted};
    hunt->least = cost;
}

/* A release after our tables is unknown, not wrong. It is taken to be a wheel like the newest, for
 * those CUDA versions that the newest has. The first row of a family holds that one. */
static bool resolve_follows(const struct tutti_library_releases *row, const char *version)
{
    const struct tutti_library_releases *first = tutti_library_releases;
    while (first->family != row->family)
        first++;
    const char *newest = *tutti_split(first->versions, " ");
    return row->source == TUTTI_PYPI && tutti_starts(row->versions, newest) &&
           tutti_match(version, "^\\d+\\.\\d+\\.\\d+$") && version_is_older(newest, version) &&
           tutti_same(version_major(newest), version_major(version));
}

static struct tutti_pick pick_library(const struct search *s, const struct tutti_set *set, int i)
{
    const struct tutti_family *family = tutti_families[i];
    const char *pin = s->wish->libraries[i], *wanted = framework_wants(s, family);
    bool loose = pin && s->loose & 1 << i;

    /* PyTorch pins one release. The others name the oldest that will do. */
    bool exact =
        wanted && tutti_is(s->framework, "name", "PyTorch") && resolve_matches(wanted, pin);
    struct hunt hunt = {.pin = pin, .target = exact ? wanted : NULL};
    if (loose)
        hunt = (struct hunt){.target = pin};

    const char *asked = hunt.pin ? hunt.pin : wanted;
    for (const struct tutti_library_releases *row = tutti_library_releases; row->family; row++) {
        if (row->family != family || !resolve_offered(set, row))
            continue;
        for (TUTTI_WORDS(version, tutti_split(row->versions, " ")))
            resolve_consider(s, row, version, false, &hunt);
        if (resolve_follows(row, asked))
            resolve_consider(s, row, asked, true, &hunt);
    }

    if (!hunt.best.version && !hunt.best.why_not)
        hunt.best.why_not = tutti_text("we know of no %s %s for CUDA %s", family->name,
                                       pin ? pin : "at all", version_major(set->cuda->version));
    return hunt.best;
}

/* Fills in the libraries. NVSHMEM is left out where none fits, unless the user asked for it. */
static const char *libraries_trouble(const struct search *s, struct tutti_set *set)
{
    for (int i = 0; i < TUTTI_FAMILIES; i++) {
        const char *pin = s->wish->libraries[i];
        if (tutti_same(pin, TUTTI_NONE))
            continue;
        set->libraries[i] = pick_library(s, set, i);
        bool needed = tutti_families[i] == &tutti_nccl_family || (pin && !(s->loose & 1 << i));
        if (needed && !set->libraries[i].version)
            return set->libraries[i].why_not;
    }

    return NULL;
}

bool tutti_set_has_nvcc(const struct tutti_set *set)
{
    return set->method != TUTTI_PIP || set->toolkit ||
           !version_is_older(set->cuda->version, TUTTI_FIRST_NVCC_WHEEL);
}

static const char *own_toolkit(const struct search *s, const struct tutti_set *set)
{
    const json_t *toolkit =
        tutti_find(tutti_get(s->facts, "cuda.toolkits"), "version", set->cuda->version);
    /* Its path goes into env.sh, and a snapshot may say anything. */
    return tutti_set_has_nvcc(set) ? NULL
                                   : tutti_match(tutti_str(toolkit, "path"), "\\A/[\\w+./-]+\\z");
}

static struct cost cost_of(const struct search *s, const struct tutti_set *set)
{
    const char *cuda = set->cuda->version, *driver = tutti_driver_version(s->facts);
    const char *near = s->loose & LOOSE_CUDA ? s->wish->cuda : NULL;
    const char *own = tutti_cuda_own_driver(cuda), *built = framework_cuda(s->framework);

    /* With no driver yet, ask no more of it than the newest major version does. */
    driver = *driver ? driver : tutti_cuda_driver_floor(tutti_cuda_releases->version);
    bool ahead = !own || version_is_older(driver, own);
    double away = 0;
    for (int i = 0; i < TUTTI_FAMILIES; i++)
        if (s->loose & 1 << i && s->wish->libraries[i] && set->libraries[i].version)
            away += resolve_distance(set->libraries[i].version, s->wish->libraries[i]);

    double age_cost = ahead ? resolve_rank(cuda) : -resolve_rank(cuda);
    return (struct cost){{
        away,
        built && !resolve_matches(cuda, built),
        near ? resolve_distance(version_major(cuda), version_major(near))
             : -resolve_rank(version_major(cuda)),
        !tutti_set_has_nvcc(set),
        ahead,
        near ? resolve_distance(cuda, near) : age_cost,
    }};
}

/* Of each major version, the reason of the toolkit that came furthest. */
static void note_reason(json_t *reasons, const char *cuda, const char *reason, bool further)
{
    if (further || !tutti_get(reasons, version_major(cuda)))
        tutti_put_str(reasons, version_major(cuda), reason);
}

/* `*best` comes with what does not depend on the toolkit. `reasons` may be NULL. */
static bool find_set(const struct search *s, struct tutti_set *best, json_t *reasons)
{
    const struct tutti_set blank = *best;
    struct cost least = {0};
    for (const struct tutti_cuda_release *cuda = tutti_cuda_releases; cuda->version; cuda++) {
        if (!(s->loose & LOOSE_CUDA) && !resolve_matches(cuda->update, s->wish->cuda))
            continue;

        struct tutti_set set = blank;
        set.cuda = cuda;
        set.toolkit = own_toolkit(s, &set);

        const char *early = toolkit_trouble(s, &set);
        const char *reason = early ? early : libraries_trouble(s, &set);
        if (reason) {
            note_reason(reasons, cuda->version, reason, !early);
        } else if (!best->cuda || pick_is_cheaper(cost_of(s, &set), least)) {
            *best = set;
            least = cost_of(s, &set);
        }
    }

    return best->cuda;
}

static bool find_nearest(struct search *s, struct tutti_set *set)
{
    static const unsigned loosenings[] = {
        LOOSE_NVSHMEM,
        LOOSE_NCCL,
        LOOSE_CUDA,
        LOOSE_NVSHMEM | LOOSE_NCCL,
        LOOSE_NVSHMEM | LOOSE_CUDA,
        LOOSE_NCCL | LOOSE_CUDA,
        LOOSE_ALL,
    };

    for (size_t i = 0; i < TUTTI_COUNT(loosenings); i++) {
        s->loose = loosenings[i];
        if (find_set(s, set, NULL))
            return true;
    }
    return false;
}

static const char *pins_of(const struct tutti_set *set)
{
    const char *pins = tutti_text("--cuda %s", set->cuda->version);
    for (int i = 0; i < TUTTI_FAMILIES; i++)
        pins = tutti_text("%s --%s %s", pins, tutti_families[i]->key,
                          set->libraries[i].version ? set->libraries[i].version : TUTTI_NONE);
    return pins;
}

static void resolve_suggest(struct search *s, struct tutti_set *set, json_t *finding)
{
    const json_t *framework = s->framework;
    bool found = find_nearest(s, set);
    if (!found && framework) {
        s->framework = NULL;
        s->loose = 0;
        found = find_set(s, set, NULL) || find_nearest(s, set);
    }

    if (!found) {
        tutti_fix(finding, "No set fits. Try a newer driver, or another --method.");
        return;
    }

    if (framework && !s->framework)
        tutti_fix(finding, "Install a build of %s for CUDA %s, or leave out --python.",
                  tutti_str(framework, "name"), version_major(set->cuda->version));
    tutti_fix(finding, "%s    # the nearest set that works", pins_of(set));
}

static const struct tutti_processor *find_processor(const json_t *facts)
{
    const struct tutti_processor *row = tutti_processors;
    while (*tutti_str(facts, "system.arch") && row->name &&
           !tutti_is(facts, "system.arch", row->name))
        row++;
    return row->name ? row : NULL;
}

static const struct tutti_distribution *find_distribution(const json_t *system,
                                                          enum tutti_method method)
{
    /* Snapshots from before os-release's ids were recorded have only the long name. */
    const char *name = tutti_str(system, "distribution");
    bool has_id = tutti_get(system, "distribution_id");
    const char *ids = name;

    if (has_id)
        ids = tutti_text("%s %s", tutti_str(system, "distribution_id"),
                         tutti_str(system, "distribution_like"));
    else if (tutti_match(name, "^(?:Red Hat|Rocky|Alma)"))
        ids = "rhel";

    const char *version =
        has_id ? tutti_str(system, "distribution_version") : tutti_match(name, "\\d+(?:\\.\\d+)?");
    for (const struct tutti_distribution *row = tutti_distributions; row->ids; row++)
        if (row->method == method && tutti_match(ids, tutti_text("(?i)\\b%s\\b", row->ids)) &&
            tutti_match(version, tutti_text("\\A%s\\z", row->version)))
            return row;

    return NULL;
}

bool tutti_has_rdma_adapter(const json_t *facts)
{
    return tutti_len(facts, "rdma.ports") ||
           tutti_find(tutti_get(facts, "pci.devices"), "kind", "nic");
}

static bool fit_platform(const json_t *facts, struct tutti_set *set, json_t *finding)
{
    if (!(set->processor = find_processor(facts))) {
        tutti_note(finding, TUTTI_FAIL, "NVIDIA's packages are for x86_64 and aarch64, not for %s",
                   tutti_str(facts, "system.arch"));
        return false;
    }
    if (tutti_source_of[set->method] != TUTTI_REPOSITORY)
        return true;

    /* A vendor's stack has its own builds of these libraries, which must stay. */
    set->rdma = tutti_has_rdma_adapter(facts) && !tutti_get(facts, "rdma.stack.version");
    if ((set->distribution = find_distribution(tutti_get(facts, "system"), set->method)))
        return true;

    const char *name = tutti_str(facts, "system.distribution");
    tutti_note(finding, TUTTI_FAIL, "we know of no %s repository of NVIDIA's for %s",
               tutti_method_names[set->method], *name ? name : "this system");
    tutti_fix(finding, "Use --method pip or --method conda, which work on any distribution.");
    return false;
}

bool tutti_resolve(const json_t *facts, const struct tutti_wish *wish, struct tutti_set *out,
                   json_t *finding)
{
    struct search s = {facts, tutti_framework(facts), wish, 0};
    *out = (struct tutti_set){.method = wish->method};
    if (!fit_platform(facts, out, finding))
        return false;

    json_t *reasons = json_object(), *reason;
    const char *key;
    bool found = find_set(&s, out, reasons);
    if (!found && !json_object_size(reasons))
        tutti_note(finding, TUTTI_FAIL, "we know of no CUDA %s to install", wish->cuda);

    json_object_foreach(found ? NULL : reasons, key, reason)
    {
        tutti_note(finding, TUTTI_FAIL, "%s", tutti_str(reason, ""));
    }

    json_decref(reasons);
    if (!found)
        resolve_suggest(&s, out, finding);
    return found;
}

const char *tutti_set_text(const struct tutti_set *set)
{
    const char *text = tutti_text("CUDA %s", set->cuda->version);
    for (int i = 0; i < TUTTI_FAMILIES; i++) {
        bool last = i + 1 == TUTTI_FAMILIES || !set->libraries[i + 1].version;
        if (set->libraries[i].version)
            text = tutti_text("%s%s%s %s", text, last ? " and " : ", ", tutti_families[i]->name,
                              set->libraries[i].version);
    }

    return text;
}
