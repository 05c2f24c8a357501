#include "commands/commands.h"
#include "formats/paste.h"
#include "machine/machine.h"
#include "machine/topology.h"
#include "report/diagnosis.h"
#include "rules/checks.h"

struct options {
    struct tutti_output output;
    const char *svg, *nccl_xml;
};

static const struct tutti_flag flags[] = {
    {0, "svg", TUTTI_FLAG_TEXT, offsetof(struct options, svg), .help = "Also write a picture",
     .placeholder = "FILE"},
    {0, "nccl-xml", TUTTI_FLAG_TEXT, offsetof(struct options, nccl_xml),
     .help = "Also write a file for NCCL_TOPO_FILE", .placeholder = "FILE"},
    TUTTI_OUTPUT_FLAGS(struct options),
    {0},
};

static tutti_status from_facts(const json_t *facts, json_t **topology, json_t *findings,
                               tutti_error *err)
{
    for (TUTTI_EACH(probe, facts, "probes"))
        if (tutti_get(probe, "trouble") &&
            tutti_among(tutti_str(probe, "name"), TUTTI_LIST("nvml", "topology")))
            tutti_note(tutti_finding_new(findings, "probes"), TUTTI_WARN,
                       "the %s probe %s, so this is incomplete; see `tutti doctor`",
                       tutti_str(probe, "name"), tutti_str(probe, "trouble"));
    return tutti_topology_of_machine(facts, topology, err);
}

static tutti_status from_machine(json_t **topology, json_t *findings, tutti_error *err)
{
    json_t *facts = tutti_machine_collect(
        &(struct tutti_request){.root = "",
                                .seconds = TUTTI_PROBE_SECONDS,
                                .sections = TUTTI_LIST("pci", "nvml", "topology")});
    tutti_status status = from_facts(facts, topology, findings, err);
    json_decref(facts);
    return status;
}

static tutti_status from_file(const char *path, json_t **topology, json_t *findings,
                              tutti_error *err)
{
    json_t *paste = json_object();
    tutti_status status = tutti_paste_read_file(path, NULL, paste, err);
    if (!status && tutti_get(paste, "snapshot"))
        status = from_facts(tutti_get(paste, "snapshot"), topology, findings, err);
    else if (!status &&
             !(*topology = json_incref(json_array_get(tutti_get(paste, "topologies"), 0))))
        status = tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                            "%s: no topology found; give a snapshot, NCCL's or hwloc's XML, or the "
                            "output of `nvidia-smi topo -m`",
                            path);

    if (tutti_len(paste, "topologies") > 1)
        tutti_note(tutti_finding_new(findings, "input"), TUTTI_INFO,
                   "this is the first of several topologies; `tutti explain` judges them all");
    json_decref(paste);
    return status;
}

static tutti_status write_files(const struct options *o, const json_t *topology, tutti_error *err)
{
    if (o->nccl_xml && (tutti_nccl_xml_possible(topology, err) ||
                        tutti_save(o->nccl_xml, tutti_write_nccl_xml, topology, err)))
        return err->status;
    return o->svg ? tutti_save(o->svg, tutti_write_svg, topology, err) : TUTTI_OK;
}

static tutti_status topo_run(void *options, char **operands, json_t *report, tutti_error *err)
{
    struct options *o = options;
    json_t *topology = NULL, *findings = tutti_get(report, "findings");
    if (operands[0] && operands[1])
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "give one file, or none for this machine");
    if (tutti_output_check(&o->output, (const char *[]){o->svg, o->nccl_xml}, 2, err) ||
        (*operands ? from_file(*operands, &topology, findings, err)
                   : from_machine(&topology, findings, err)))
        return err->status;

    tutti_judge_topology(topology, findings);
    tutti_status status = write_files(o, topology, err);
    if (!status && !o->output.json && !o->output.piped)
        tutti_write_matrix(stdout, topology);
    json_object_update(report, topology);
    json_decref(topology);
    return status;
}

int tutti_topo(int argc, char **argv)
{
    static const struct tutti_diagnosis command = {
        "topo",
        "Usage: tutti topo [FLAGS] [FILE]\n\n"
        "Shows how the GPUs, NICs, switches and NUMA nodes of this machine are joined, and what is "
        "amiss.\n"
        "FILE may be a snapshot, NCCL's XML, hwloc's XML, or the output of `nvidia-smi topo -m`.\n",
        flags, topo_run};
    struct options options = {0};
    return tutti_diagnose(&command, argc, argv, &options, &options.output);
}
