/* Several snapshots: how the nodes differ, and each one's own findings, with equal ones merged. */
#include "rules/checks.h"

#include <string.h>

static const char *node_driver(const json_t *facts)
{
    const char *version = tutti_str(facts, "nvml.driver");
    return *version ? version : tutti_str(facts, "driver.module");
}

/* The one that the program loads, if a program was named; then the loader's; then all there are. */
static const char *node_nccl(const json_t *facts)
{
    for (TUTTI_EACH(program, facts, "programs.list"))
        if (tutti_get(program, "nccl.version"))
            return tutti_str(program, "nccl.version");

    const json_t *picked = tutti_case_default_copy(&(struct tutti_case){.facts = facts}, "nccl");
    const json_t *copies = tutti_get(facts, "libraries.nccl.copies");
    if (picked)
        return tutti_str(picked, "version");
    return copies && !json_array_size(copies) ? "none" : tutti_names(copies, "version");
}

static int by_text(const json_t *a, const json_t *b)
{
    return -strverscmp(tutti_str(a, ""), tutti_str(b, ""));
}

/* "8 x 400, 1 x 100", whatever the order of the words. Takes the list. */
static const char *words_count_text(json_t *words)
{
    const char *text = "";
    size_t run = 0;
    tutti_sort(words, by_text);

    for (json_t **word = tutti_items(words, ""); *word; word++) {
        run++;
        if (word[1] && json_equal(word[0], word[1]))
            continue;
        text = tutti_join(text, tutti_text("%zu x %s", run, tutti_str(*word, "")));
        run = 0;
    }

    json_decref(words);
    return *text ? text : "none";
}

static const char *node_gpus(const json_t *facts)
{
    if (!tutti_get(facts, "nvml"))
        return "";
    json_t *models = json_array();
    for (TUTTI_EACH(gpu, facts, "nvml.gpus"))
        json_array_append(models, tutti_get(gpu, "model"));
    return words_count_text(models);
}

static const char *node_ports(const json_t *facts)
{
    if (!tutti_get(facts, "rdma.ports"))
        return "";

    json_t *rates = json_array();
    for (TUTTI_EACH(port, facts, "rdma.ports"))
        if (tutti_is(port, "state", "Active"))
            json_array_append_new(rates, json_sprintf("%g Gbit/s %s", tutti_real(port, "rate"),
                                                      tutti_str(port, "layer")));
    return words_count_text(rates);
}

/* The variables on which all ranks must agree. Names of interfaces and files may differ. */
static const char *node_settings(const json_t *facts)
{
    const char *text = "";
    for (TUTTI_WORDS(name, TUTTI_LIST("NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_NET",
                                      "NCCL_IB_DISABLE", "NCCL_NVLS_ENABLE", "NCCL_CUMEM_ENABLE",
                                      "NCCL_CROSS_NIC", "NCCL_IB_QPS_PER_CONNECTION",
                                      "NCCL_SOCKET_FAMILY"))) {
        const char *value = tutti_case_setting(&(struct tutti_case){.facts = facts}, name);
        text = value ? tutti_join(text, tutti_text("%s=%s", name, value)) : text;
    }

    return *text || !tutti_get(facts, "settings") ? text : "the defaults";
}

static const struct trait {
    const char *id, *name;
    const char *(*of)(const json_t *facts); /* "" if unknown */
    tutti_verdict verdict;
    const char *why, *fix;
} traits[] = {
    {"nodes-nccl", "NCCL", node_nccl, TUTTI_FAIL,
     "NCCL 2.23 and later refuse to mix versions, and older ones misread each other's messages.",
     "Install one NCCL version on every node, in pip and in the system."},
    {"nodes-settings", "NCCL settings", node_settings, TUTTI_WARN,
     "Ranks that choose differently hang, or disagree on the size of a message.",
     "Give every node the same variables and nccl.conf."},
    {"nodes-ports", "active RDMA ports", node_ports, TUTTI_WARN,
     "A job goes at the pace of its slowest node.",
     "ibstat    # on that node; then check its cables"},
    {"nodes-gpus", "GPUs", node_gpus, TUTTI_WARN, "A job goes at the pace of its slowest node.",
     "nvidia-smi -L    # on that node"},
    {"nodes-driver", "driver", node_driver, TUTTI_WARN,
     "Drivers differ in what they offer NCCL, and a fault that follows one node is hard to find.",
     "Install one driver version on every node."},
};

static int smaller_first(const json_t *a, const json_t *b)
{
    return (int)(tutti_len(a, "nodes") - tutti_len(b, "nodes"));
}

static void nodes_compare(const struct trait *trait, const json_t *snapshots, const json_t *names,
                          json_t *f)
{
    json_t *groups = json_array();
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const char *value = trait->of(json_array_get(snapshots, i));
        json_t *group = tutti_find(groups, "value", value);
        if (!*value)
            continue;
        tutti_put_str(group = group ? group : tutti_add(groups), "value", value);
        json_array_append(tutti_array(group, "nodes"), json_array_get(names, i));
    }

    tutti_sort(groups, smaller_first);
    size_t count = json_array_size(groups);
    const json_t *odd = json_array_get(groups, 0), *most = json_array_get(groups, count - 1);
    if (count > 1) {
        tutti_note(f, trait->verdict, "%s: %s on %s, but %s on %s", trait->name,
                   tutti_str(odd, "value"), tutti_names(tutti_get(odd, "nodes"), ""),
                   tutti_str(most, "value"), tutti_plural(tutti_len(most, "nodes"), "other node"));
        tutti_why(f, trait->why);
        tutti_fix(f, "%s", trait->fix);
        tutti_put_copy(f, "nodes", tutti_get(odd, "nodes"));
        for (TUTTI_EACH(group, groups, ""))
            tutti_cite(f, "%s: %s", tutti_names(tutti_get(group, "nodes"), ""),
                       tutti_str(group, "value"));
    } else if (tutti_len(odd, "nodes") > 1) {
        tutti_note(f, TUTTI_PASS, "%s: %s on %s", trait->name, tutti_str(odd, "value"),
                   tutti_plural(tutti_len(odd, "nodes"), "node"));
    }

    json_decref(groups);
}

/* `seen` maps the text of a finding to the finding. */
static void nodes_merge(json_t *finding, const json_t *name, json_t *seen, json_t *merged)
{
    char *key = tutti_must(json_dumps(finding, JSON_COMPACT));
    json_t *first = json_object_get(seen, key);
    if (!first) {
        json_object_set(seen, key, first = finding);
        json_array_append(merged, finding);
    }

    json_array_append(tutti_array(first, "nodes"), (json_t *)name);
    free(key);
}

static json_t *node_names(const json_t *snapshots)
{
    json_t *names = json_array();
    for (TUTTI_EACH(facts, snapshots, "")) {
        const char *name = tutti_inert(tutti_text("%.64s", tutti_str(facts, "system.hostname")));
        if (!*name || tutti_find(names, "", name))
            name = tutti_text("%s#%zu", *name ? name : "node", json_array_size(names) + 1);
        json_array_append_new(names, json_string(name));
    }

    return names;
}

void tutti_judge_nodes(const json_t *snapshots, struct tutti_case c, json_t *findings)
{
    if (json_array_size(snapshots) == 1) {
        c.facts = json_array_get(snapshots, 0);
        tutti_judge_machine(c, findings);
        return;
    }

    json_t *names = node_names(snapshots), *seen = json_object(), *merged = json_array();
    for (size_t i = 0; i < TUTTI_COUNT(traits); i++)
        nodes_compare(&traits[i], snapshots, names, tutti_finding_new(findings, traits[i].id));

    for (size_t i = 0; (c.facts = json_array_get(snapshots, i)); i++) {
        json_t *own = json_array();
        tutti_judge_machine(c, own);
        for (TUTTI_EACH(finding, own, ""))
            nodes_merge(finding, json_array_get(names, i), seen, merged);
        json_decref(own);
    }

    tutti_sort(merged, smaller_first);
    json_array_extend(findings, merged);
    json_decref(names);
    json_decref(seen);
    json_decref(merged);
}
