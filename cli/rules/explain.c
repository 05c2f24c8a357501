#include "rules/explain.h"

#include "rules/checks.h"

static void note_left_out(const json_t *paste, json_t *findings)
{
    const char *what;
    json_t *most;
    json_object_foreach(tutti_get(paste, "left_out"), what, most)
    {
        json_t *f = tutti_finding_new(findings, "input");
        tutti_note(f, TUTTI_WARN, "only the first %lld %s were judged", tutti_int(most, ""), what);
        tutti_fix(f, "Split the input, and explain each part.");
    }
}

void tutti_judge_paste(const json_t *paste, const struct tutti_log *log,
                       const struct tutti_hardware *hardware, json_t *findings)
{
    if (tutti_get(paste, "snapshot")) {
        tutti_judge_machine((struct tutti_case){.facts = tutti_get(paste, "snapshot")}, findings);
        return;
    }

    tutti_log_judge(log, findings);
    json_t *runs = json_array();
    bool failed = tutti_findings_count(findings, TUTTI_FAIL);
    for (TUTTI_EACH(run, paste, "runs"))
        if (!failed || tutti_int(run, "rows") > 0) /* otherwise the log has said why it has none */
            json_array_append(runs, run);

    tutti_judge_runs(runs, hardware, findings);
    json_decref(runs);
    if (tutti_get(paste, "rdma")) /* whoever pastes ibstat expects a port to work */
        tutti_checks_run(tutti_port_checks, &(struct tutti_case){.facts = paste, .expect_ib = 1},
                         findings);

    for (TUTTI_EACH(topology, paste, "topologies"))
        tutti_judge_topology(topology, findings);

    note_left_out(paste, findings);
    if (!json_array_size(findings))
        tutti_note(tutti_finding_new(findings, "input"), TUTTI_SKIP,
                   "no error and no known format in %s, which does not show that all is well; for "
                   "a hang, run with NCCL_DEBUG=INFO",
                   tutti_plural(tutti_int(paste, "lines"), "line"));
}
