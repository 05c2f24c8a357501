#include "base/clock.h"
#include "machine/probes.h"

#include <errno.h>

struct job {
    const struct tutti_request *request;
    const struct probe *probe;
};

static const struct probe {
    const char *section;
    void (*run)(const struct tutti_request *request, json_t *facts);
} probes[] = {
#define X(section) {#section, tutti_probe_##section},
    TUTTI_PROBES(X)
#undef X
};

/* So that a snapshot can always be read back, even of a host with an interface for each of a
 * thousand containers. */
static void trim_lists(json_t *value)
{
    const char *key;
    json_t *member;
    while (json_array_size(value) > TUTTI_MOST_ITEMS)
        json_array_remove(value, json_array_size(value) - 1);

    for (TUTTI_EACH(item, value, ""))
        trim_lists(item);

    json_object_foreach(value, key, member)
    {
        trim_lists(member);
    }
}

static void run_probe(const void *arg, json_t *facts)
{
    const struct job *job = arg;
    job->probe->run(job->request, facts);
    trim_lists(facts);
}

static void finish_probe(const char *section, struct tutti_child *child, int64_t deadline,
                         json_t *facts)
{
    json_t *found, *outcome = tutti_add(tutti_array(facts, "probes"));
    tutti_error err;
    tutti_put_str(outcome, "name", section);
    if (tutti_child_finish(child, deadline, &found, &err))
        tutti_put_str(outcome, "trouble", err.text);
    else
        json_object_set_new(facts, section, found);
}

tutti_status tutti_python_check(const char *python, tutti_error *err)
{
    if (python && !tutti_which(python))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "--python %s: no such program", python);
    return TUTTI_OK;
}

tutti_status tutti_root_check(const char *root, tutti_error *err)
{
    if (root && !tutti_exists(root, "."))
        return tutti_fail(err, TUTTI_E_ARGUMENT, errno, "--root %s", root);
    return TUTTI_OK;
}

json_t *tutti_machine_collect(const struct tutti_request *request)
{
    json_t *facts = tutti_must(json_pack("{ss si ss}", "format", TUTTI_SNAPSHOT_FORMAT, "version",
                                         TUTTI_SNAPSHOT_VERSION, "tutti", TUTTI_VERSION));
    int64_t deadline = tutti_now() + (int64_t)(request->seconds * TUTTI_SECOND);
    struct tutti_child children[TUTTI_COUNT(probes)] = {0};

    for (size_t i = 0; i < TUTTI_COUNT(probes); i++)
        if (!request->sections || tutti_among(probes[i].section, request->sections))
            children[i] = tutti_child_start(run_probe, &(struct job){request, &probes[i]});

    for (size_t i = 0; i < TUTTI_COUNT(probes); i++)
        if (children[i].pid)
            finish_probe(probes[i].section, &children[i], deadline, facts);
    return facts;
}
