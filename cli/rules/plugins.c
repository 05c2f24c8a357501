/* NVSHMEM's plug-ins: whether those that the settings select will load, and which bootstrap suits
 * the launcher. A plug-in that is there may still not load: NVIDIA builds each against one release
 * of MPI, PMIx or UCX. All advice on a bootstrap comes from advise_bootstrap(). */
#include "rules/checks.h"

static const struct bootstrap {
    const char *plugin;
    const char *value;    /* of NVSHMEM_BOOTSTRAP or NVSHMEM_BOOTSTRAP_PMI, as a pattern */
    const char *override; /* the setting that puts another file in its place */
} bootstraps[] = {
    {"bootstrap_mpi", "(?i)^mpi$", "NVSHMEM_BOOTSTRAP_MPI_PLUGIN"},
    {"bootstrap_shmem", "(?i)^shmem$", "NVSHMEM_BOOTSTRAP_SHMEM_PLUGIN"},
    {"bootstrap_pmix", "(?i)^pmix$", "NVSHMEM_BOOTSTRAP_PMIX_PLUGIN"},
    {"bootstrap_pmi2", "(?i)^pmi-?2$", "NVSHMEM_BOOTSTRAP_PMI2_PLUGIN"},
    {"bootstrap_pmi", "(?i)^pmi$", "NVSHMEM_BOOTSTRAP_PMI_PLUGIN"},
};

enum state {
    ABSENT,
    BROKEN,
    REPLACED, /* by a file that was not examined */
    UNKNOWN,
    LOADS,
};

static const char *selected_bootstrap(const struct tutti_case *c)
{
    const char *kind = tutti_case_setting(c, "NVSHMEM_BOOTSTRAP");
    if ((!kind || tutti_match(kind, "(?i)^pmi$")) && tutti_case_setting(c, "NVSHMEM_BOOTSTRAP_PMI"))
        kind = tutti_case_setting(c, "NVSHMEM_BOOTSTRAP_PMI");
    for (size_t i = 0; i < TUTTI_COUNT(bootstraps); i++)
        if (tutti_match(kind, bootstraps[i].value))
            return bootstraps[i].plugin;
    return NULL;
}

static const char *selected_transport(const struct tutti_case *c)
{
    const char *transport = tutti_case_setting(c, "NVSHMEM_REMOTE_TRANSPORT");
    return tutti_match(transport, "^(?:ibrc|ucx|libfabric|ibdevx)$")
               ? tutti_text("transport_%s", transport)
               : NULL;
}

static const json_t *loading_of(const json_t *copy, const char *plugin)
{
    return tutti_get(tutti_get(copy, "plugin_loading"), plugin);
}

/* Older releases have some of them built in. */
static bool needs_plugins(const json_t *copy)
{
    return tutti_get(copy, "plugins") &&
           tutti_version_compare(tutti_str(copy, "version"), "3") >= 0;
}

static enum state state_of(const struct tutti_case *c, const json_t *copy, const char *plugin)
{
    for (size_t i = 0; i < TUTTI_COUNT(bootstraps); i++)
        if (tutti_same(plugin, bootstraps[i].plugin) &&
            tutti_find(tutti_get(c->facts, "settings.variables"), "name", bootstraps[i].override))
            return REPLACED;

    if (!tutti_find(tutti_get(copy, "plugins"), "", plugin))
        return needs_plugins(copy) ? ABSENT : UNKNOWN;

    const json_t *loading = loading_of(copy, plugin);
    if (tutti_yes(loading, "loads"))
        return LOADS;
    return tutti_no(loading, "loads") ? BROKEN : UNKNOWN;
}

/* It is there, and nothing is known against it. */
static bool is_usable(const struct tutti_case *c, const json_t *copy, const char *plugin)
{
    return tutti_find(tutti_get(copy, "plugins"), "", plugin) &&
           state_of(c, copy, plugin) >= UNKNOWN;
}

/* The command that selects a bootstrap which will work with this launcher, or NULL. MPI's comes
 * first: its library keeps one interface under one name, which PMIx's has not done. */
static const char *working_bootstrap(const struct tutti_case *c, const json_t *copy)
{
    const json_t *mpi = tutti_get(c->facts, "mpi");
    const char *library = tutti_str(copy, "mpi_library");
    const char *pmi = tutti_case_setting(c, "NVSHMEM_BOOTSTRAP")
                          ? "export NVSHMEM_BOOTSTRAP=PMI NVSHMEM_BOOTSTRAP_PMI"
                          : "export NVSHMEM_BOOTSTRAP_PMI";
    if (*library && tutti_is(mpi, "library", library) && is_usable(c, copy, "bootstrap_mpi"))
        return "export NVSHMEM_BOOTSTRAP=MPI    # with mpirun";
    if (tutti_is(mpi, "protocol", "PMIx") && state_of(c, copy, "bootstrap_pmix") == LOADS)
        return tutti_text("%s=PMIX    # with mpirun", pmi);
    if (tutti_is(mpi, "protocol", "PMI-1") && is_usable(c, copy, "bootstrap_pmi"))
        return tutti_text("%s=PMI    # with mpirun", pmi);
    if (!tutti_get(mpi, "name") && state_of(c, copy, "bootstrap_pmi2") == LOADS)
        return tutti_text("%s=PMI-2    # with srun --mpi=pmi2", pmi);
    return NULL;
}

static void advise_bootstrap(const struct tutti_case *c, const json_t *copy, json_t *f)
{
    const char *command = working_bootstrap(c, copy);
    const char *which = tutti_len(c->facts, "libraries.nvshmem.copies") > 1
                            ? tutti_text(", for %s", tutti_copy_text("NVSHMEM", copy))
                            : "";

    if (command)
        tutti_fix(f, "%s%s", command, which);
    else
        tutti_fix(f, "Build NVSHMEM's bootstrap plug-ins against this machine's MPI or PMIx%s.",
                  which);
}

static void note_broken(const struct tutti_case *c, const json_t *copy, const char *plugin,
                        json_t *f)
{
    const json_t *loading = loading_of(copy, plugin);
    const char *libraries = tutti_names(tutti_get(loading, "missing_libraries"), "");
    const char *name = tutti_copy_text("NVSHMEM", copy);

    /* mpicc gives a program a run path, and the plug-in then shares the MPI that it has loaded. */
    bool linked =
        tutti_same(plugin, "bootstrap_mpi") && tutti_is(c->facts, "mpi.library", libraries);
    if (*libraries)
        tutti_note(f, linked ? TUTTI_WARN : TUTTI_FAIL,
                   "the settings ask for nvshmem_%s.so, but the loader does not find its %s%s",
                   plugin, libraries, linked ? " unless the program links it" : "");
    else
        tutti_note(f, TUTTI_FAIL,
                   "the settings ask for nvshmem_%s.so, which imports %s, and none of its "
                   "libraries has that",
                   plugin, tutti_names(tutti_get(loading, "missing_symbols"), ""));

    tutti_cite(f, "it belongs to %s", name);
    for (TUTTI_EACH(path, loading, "libraries"))
        tutti_cite(f, "nvshmem_%s.so gets %s", plugin, tutti_str(path, ""));

    tutti_why(f, "NVSHMEM can't load a plug-in unless this machine has the libraries that it was "
                 "built for, with every symbol that it imports.");
    if (tutti_starts(plugin, "bootstrap_") && (!*libraries || working_bootstrap(c, copy)))
        advise_bootstrap(c, copy, f);
    else if (*libraries)
        tutti_fix(f, "Install %s, or add its folder to LD_LIBRARY_PATH.", libraries);
    else
        tutti_fix(f,
                  "Upgrade the library that lacks it, or build nvshmem_%s.so against that library.",
                  plugin);
}

/* Returns whether it is known what will become of the plug-in. */
static bool note_selected(const struct tutti_case *c, const json_t *copy, const char *plugin,
                          json_t *f)
{
    enum state state = plugin ? state_of(c, copy, plugin) : LOADS;
    if (state == BROKEN)
        note_broken(c, copy, plugin, f);
    if (state == ABSENT) {
        tutti_note(f, TUTTI_FAIL, "the settings ask for nvshmem_%s.so, which %s lacks", plugin,
                   tutti_copy_text("NVSHMEM", copy));
        if (tutti_starts(plugin, "bootstrap_") && working_bootstrap(c, copy))
            advise_bootstrap(c, copy, f);
    }

    return state != UNKNOWN && state != REPLACED;
}

static void judge_plugins(const struct tutti_case *c, json_t *f)
{
    const char *selected[] = {selected_bootstrap(c), selected_transport(c)}, *unknown = NULL;
    const json_t *judged = NULL;
    for (json_t **copy = tutti_nvidia_nvshmem(c, f); *copy; copy++) {
        if (!needs_plugins(*copy))
            continue;
        judged = judged ? judged : *copy;
        if (!tutti_match(tutti_names(tutti_get(*copy, "plugins"), ""), "bootstrap_"))
            tutti_note(f, TUTTI_FAIL, "%s has no bootstrap plug-in beside it",
                       tutti_copy_text("NVSHMEM", *copy));
        for (size_t i = 0; i < TUTTI_COUNT(selected); i++)
            if (!note_selected(c, *copy, selected[i], f))
                unknown = selected[i];
    }

    if (unknown)
        tutti_note(f, TUTTI_SKIP, "it is not known whether nvshmem_%s.so will load", unknown);
    else if (judged)
        tutti_note(f, TUTTI_PASS, "NVSHMEM has %s",
                   tutti_plural(tutti_len(judged, "plugins"), "plug-in"));
}

static void note_launcher(const struct tutti_case *c, const json_t *copy, const char *name,
                          json_t *f)
{
    const json_t *mpi = tutti_get(c->facts, "mpi");
    const char *plugin = selected_bootstrap(c), *library = tutti_str(copy, "mpi_library");
    bool pmix = tutti_is(mpi, "protocol", "PMIx");
    bool by_default = !plugin && !tutti_case_setting(c, "NVSHMEM_BOOTSTRAP");

    if (tutti_same(plugin, "bootstrap_mpi") && state_of(c, copy, plugin) != REPLACED && *library &&
        !tutti_is(mpi, "library", library))
        tutti_note(f, TUTTI_FAIL, "NVSHMEM's MPI plug-in was built for %s, and %s has %s", library,
                   name, tutti_str(mpi, "library"));
    else if (pmix ? by_default || tutti_same(plugin, "bootstrap_pmi")
                  : tutti_same(plugin, "bootstrap_pmix"))
        tutti_note(f, plugin ? TUTTI_WARN : TUTTI_INFO,
                   "%s speaks %s, but nvshmem_init() will use %s, unless the program passes a "
                   "communicator or an id",
                   name, tutti_str(mpi, "protocol"), pmix ? "PMI-1" : "PMIx");
    else
        return;

    advise_bootstrap(c, copy, f);
}

static void judge_launcher(const struct tutti_case *c, json_t *f)
{
    const json_t *mpi = tutti_get(c->facts, "mpi");
    if (!tutti_get(mpi, "name")) {
        tutti_note(f, TUTTI_SKIP, "no MPI that we know is on PATH");
        return;
    }

    const char *name = tutti_text("%s %s", tutti_str(mpi, "name"), tutti_str(mpi, "version"));
    const char *plugin = selected_bootstrap(c);
    bool loads = true;
    for (json_t **copy = tutti_nvidia_nvshmem(c, f); *copy; copy++) {
        note_launcher(c, *copy, name, f);
        loads &= !plugin || state_of(c, *copy, plugin) == LOADS;
    }

    tutti_note(f, loads ? TUTTI_PASS : TUTTI_SKIP, "%s at %s, which speaks %s%s", name,
               tutti_str(mpi, "launcher"), tutti_str(mpi, "protocol"),
               loads ? "" : "; for NVSHMEM's side, see nvshmem-plugins");
}

const struct tutti_check tutti_plugin_checks[] = {
    {"nvshmem-plugins", judge_plugins,
     "NVSHMEM loads its plug-ins from its own folder at run time, and can't start without them.",
     "Install the whole NVSHMEM package, or copy nvshmem_*.so* along with the library."},
    {"mpi", judge_launcher,
     "The ranks don't find each other. Each may run alone, as PE 0 of 1, with no error.", NULL},
    {0},
};
