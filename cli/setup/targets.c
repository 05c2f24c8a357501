#include "setup/targets.h"

#include "rules/versions.h"

#include <string.h>

enum {
    MOST_TARGETS = 32
};

static int older_first(const json_t *a, const json_t *b)
{
    return tutti_version_compare(tutti_str(a, ""), tutti_str(b, ""));
}

static bool add_target(json_t *targets, const char *text)
{
    const char *digits = tutti_match(text, "\\A(?:sm_)?([1-9]\\d?\\.?\\d)\\z");
    if (!digits || json_array_size(targets) == MOST_TARGETS)
        return false;

    size_t length = strlen(digits);
    tutti_add_str(targets, strchr(digits, '.') ? digits
                                               : tutti_text("%.*s.%c", (int)length - 1, digits,
                                                            digits[length - 1]));
    tutti_sort(targets, older_first);
    return true;
}

tutti_status tutti_targets_parse(const char *text, json_t *targets, tutti_error *err)
{
    const char **words = tutti_split(text, ",; ");
    bool good = *words;
    for (TUTTI_WORDS(word, words))
        good = good && add_target(targets, word);

    if (!good)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "--arch: must be up to %d compute capabilities, such as 8.0,9.0, not '%s'",
            MOST_TARGETS, text);
    return TUTTI_OK;
}

static void add_machine_targets(const json_t *facts, json_t *targets)
{
    for (TUTTI_EACH(gpu, facts, "nvml.gpus"))
        add_target(targets, tutti_str(gpu, "capability"));
}

void tutti_targets_settle(const json_t *facts, const char *cuda, tutti_verdict verdict,
                          json_t *targets, json_t *finding)
{
    cuda = cuda && *cuda ? cuda : NULL;
    if (!json_array_size(targets))
        add_machine_targets(facts, targets);
    if (!json_array_size(targets)) {
        const char *guess = cuda && tutti_cuda_lacks(cuda, "9.0") ? "8.0" : "9.0";
        add_target(targets, guess);
        tutti_note(finding, TUTTI_INFO,
                   "found no GPU, so this is for compute capability %s; --arch names others",
                   guess);
    }

    for (size_t i = json_array_size(targets); cuda && i--;) {
        const char *reason = tutti_cuda_lacks(cuda, tutti_str(json_array_get(targets, i), ""));
        if (!reason)
            continue;
        tutti_note(finding, verdict, "%s", reason);
        tutti_fix(finding, "tutti setup    # plans a toolkit that fits the GPUs");
        json_array_remove(targets, i);
    }
}

const char *tutti_target_number(const json_t *target)
{
    const char **fields = tutti_split(tutti_str(target, ""), ".");
    return tutti_text("%s%s", fields[0], fields[1]);
}

const char **tutti_targets_gencode(const json_t *targets)
{
    const char **words = tutti_pool((json_array_size(targets) + 2) * sizeof(*words)), *last = NULL;
    size_t count = 0;
    for (TUTTI_EACH(target, targets, "")) {
        last = tutti_target_number(target);
        words[count++] = tutti_text("-gencode=arch=compute_%s,code=sm_%s", last, last);
    }

    if (last)
        words[count] = tutti_text("-gencode=arch=compute_%s,code=compute_%s", last, last);
    return words;
}
