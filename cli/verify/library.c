/* What the steps that test a library have in common. */
#include "verify/steps.h"

struct verify_target verify_choose(const struct verify_run *run, const struct tutti_family *family)
{
    return verify_target_choose(run->facts, family, run->maker, run->ranks);
}

bool verify_has_library(const struct verify_target *target, json_t *finding)
{
    const char *name = target->family->name;
    if (!target->nvidia || target->path)
        return true;
    tutti_note(finding, TUTTI_FAIL, "found no %s of NVIDIA's that can be tested", name);
    tutti_fix(finding, "Set %s_HOME, let `tutti setup` install one, or leave out --lib.", name);
    return false;
}

void verify_describe(const struct verify_target *target, json_t *record, json_t *finding)
{
    json_object_update_new(record, verify_target_json(target));
    tutti_put_str(record, "tested", verify_target_name(target));
    verify_target_cite(target, finding);
}
