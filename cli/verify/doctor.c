#include "report/report.h"
#include "rules/checks.h"
#include "verify/steps.h"

/* To the doctor, several copies are normal. Here the question is whether programs get the stack
 * that was proven, so a copy that gets ahead of a newer one, or ours ahead of the one under test,
 * fails. One that NCCL_HOME or NVSHMEM_HOME names is taken as meant. */
static void note_shadowing(const struct verify_run *run, const struct tutti_family *family,
                           json_t *f)
{
    const json_t *found = tutti_get(tutti_get(run->facts, "libraries"), family->key);
    const json_t *picked =
        tutti_case_default_copy(&(struct tutti_case){.facts = run->facts}, family->key);
    if (!picked || tutti_is(found, "home.library", tutti_str(picked, "path")))
        return;

    const char *tested = verify_choose(run, family).path;
    for (TUTTI_EACH(path, found, "search_order")) {
        const json_t *copy = tutti_find(tutti_get(found, "copies"), "path", tutti_str(path, ""));
        bool newer =
            tutti_version_compare(tutti_str(copy, "version"), tutti_str(picked, "version")) > 0;
        if (tutti_yes(copy, "tutti") ||
            !(tutti_yes(picked, "tutti") ? tutti_same(tested, tutti_str(path, "")) : newer))
            continue;

        tutti_note(f, TUTTI_FAIL, "%s shadows %s", tutti_copy_text(family->name, picked),
                   tutti_copy_text(family->name, copy));
        tutti_why(f,
                  "A program with no run path gets the first. It stops with \"undefined symbol\", "
                  "or runs on that copy unnoticed.");
        tutti_fix(f,
                  "Take that copy out of LD_LIBRARY_PATH and LD_PRELOAD, or remove it. If it is "
                  "the one that you want, name it in %s_HOME.",
                  family->name);
    }
}

static void judge_shadowing(const struct verify_run *run, json_t *checks)
{
    json_t *own = json_array(), *strict = tutti_finding_new(own, "shadowing");
    note_shadowing(run, &tutti_nccl_family, strict);
    note_shadowing(run, &tutti_nvshmem_family, strict);
    if (tutti_finding_verdict(strict) == TUTTI_FAIL)
        json_object_update(tutti_find(checks, "id", "shadowing"), strict);
    json_decref(own);
}

void verify_doctor(struct verify_run *run, json_t *record, json_t *finding)
{
    json_t *checks = json_array();
    const char *alarms = "";
    tutti_judge_machine((struct tutti_case){.facts = run->facts,
                                            .expect_gpus = run->expect_gpus,
                                            .expect_ib = run->expect_ib},
                        checks);
    judge_shadowing(run, checks);
    tutti_findings_sort(checks);

    tutti_verdict worst = tutti_finding_verdict(json_array_get(checks, 0));
    for (TUTTI_EACH(check, checks, "")) {
        bool alarm = tutti_finding_verdict(check) <= TUTTI_WARN;
        if (alarm)
            alarms = tutti_join(alarms, tutti_str(check, "id"));
        if (alarm || run->verbose)
            json_array_append(tutti_get(run->report, "findings"), check);
    }

    tutti_note(finding, *alarms ? worst : TUTTI_PASS, "%s%s%s", tutti_findings_summary(checks),
               *alarms ? "; see " : "", alarms);
    tutti_put_int(record, "checks", json_array_size(checks));
    json_decref(checks);
}
