#include "rules/checks.h"

#include "machine/topology.h"

#include <string.h>

enum {
    LONGEST_SETTING = 4096
};

void tutti_checks_run(const struct tutti_check *table, const struct tutti_case *c, json_t *findings)
{
    for (const struct tutti_check *check = table; check->id; check++) {
        json_t *finding = tutti_finding_new(findings, check->id);
        check->judge(c, finding);
        if (tutti_finding_verdict(finding) > TUTTI_WARN)
            continue;
        if (!*tutti_str(finding, "why"))
            tutti_why(finding, check->why);
        if (!*tutti_str(finding, "fix"))
            tutti_put_str(finding, "fix", check->fix);
    }
}

void tutti_judge_machine(struct tutti_case c, json_t *findings)
{
    /* From the bottom of the stack up, since trouble below is the likelier cause. */
    static const struct tutti_check *const tables[] = {
        tutti_system_checks,  tutti_gpu_checks,     tutti_link_checks,    tutti_cuda_checks,
        tutti_library_checks, tutti_plugin_checks,  tutti_program_checks, tutti_port_checks,
        tutti_rdma_checks,    tutti_setting_checks, tutti_choice_checks,
    };
    json_t *topology = NULL;
    tutti_error err;
    if (tutti_topology_of_machine(c.facts, &topology, &err))
        tutti_note(tutti_finding_new(findings, "topology"), TUTTI_SKIP, "%s", err.text);
    c.topology = topology;
    for (size_t i = 0; i < TUTTI_COUNT(tables); i++)
        tutti_checks_run(tables[i], &c, findings);
    json_decref(topology);
}

void tutti_judge_topology(const json_t *topology, json_t *findings)
{
    struct tutti_case c = {.topology = topology};
    tutti_checks_run(tutti_link_checks, &c, findings);
    tutti_checks_run(tutti_placement_checks, &c, findings);
}

long long tutti_case_gpus(const struct tutti_case *c)
{
    if (tutti_get(c->facts, "nvml.gpus"))
        return tutti_len(c->facts, "nvml.gpus");
    long long count = tutti_int(c->facts, "cuda_driver.devices");
    return count > 0 ? count : 0;
}

bool tutti_case_is_virtual(const struct tutti_case *c)
{
    return tutti_yes(c->facts, "cuda_driver.virtual") ||
           tutti_yes(json_array_get(tutti_get(c->topology, "gpus"), 0), "virtual");
}

bool tutti_case_has_several_gpus(const struct tutti_case *c)
{
    return tutti_case_gpus(c) > 1 && !tutti_case_is_virtual(c);
}

long long tutti_case_active_ports(const struct tutti_case *c)
{
    long long count = 0;
    for (TUTTI_EACH(port, c->facts, "rdma.ports"))
        count += tutti_is(port, "state", "Active");
    return count;
}

bool tutti_case_uses_rdma(const struct tutti_case *c)
{
    return tutti_case_active_ports(c) && (tutti_case_gpus(c) || c->expect_gpus || c->expect_ib);
}

const char *tutti_case_setting(const struct tutti_case *c, const char *name)
{
    const json_t *variable = tutti_find(tutti_get(c->facts, "settings.variables"), "name", name);
    const json_t *value = tutti_get(variable, "value");
    return json_string_length(value) <= LONGEST_SETTING ? json_string_value(value) : NULL;
}

const json_t *tutti_case_default_copy(const struct tutti_case *c, const char *family)
{
    const json_t *facts = tutti_get(tutti_get(c->facts, "libraries"), family);
    const json_t *first = json_array_get(tutti_get(facts, "search_order"), 0);
    return tutti_find(tutti_get(facts, "copies"), "path", json_string_value(first));
}

const char *tutti_copy_text(const char *library, const json_t *copy)
{
    const char *version = tutti_str(copy, "version"), *cuda = tutti_str(copy, "cuda");
    return tutti_text("%s%s %s%s%s at %s", tutti_yes(copy, "tutti") ? "Tutti's " : "", library,
                      *version ? version : "of unknown version", *cuda ? " for CUDA " : "", cuda,
                      tutti_str(copy, "path"));
}
