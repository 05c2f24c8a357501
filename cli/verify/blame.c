#include "verify/blame.h"

#include "rules/log.h"

enum {
    LAST_LINES = 8
};

/* The benchmark's table, and the launcher's notes on shared and virtual GPUs. */
static const char routine_lines[] = "^#|^ *\\d+ +\\d+ +\\w+ |presented as its own node|"
                                    "^tutti: peak memory by virtual GPU";

/* The worst that the log rules find, or NULL. The caller owns it. */
static json_t *blame_explain(const char *path)
{
    json_t *paste = json_object(), *findings = json_array();
    struct tutti_log *log = tutti_log_new();
    tutti_error unused; /* an empty log has no cause to tell */

    if (!tutti_log_complete(log, &unused)) {
        struct tutti_line_hooks hooks = tutti_log_line_hooks(log);
        tutti_paste_read_file(path, &hooks, paste, &unused);
        tutti_log_judge(log, findings);
    }

    tutti_findings_sort(findings);
    json_t *worst = json_array_get(findings, 0);
    worst = tutti_finding_verdict(worst) <= TUTTI_WARN ? json_incref(worst) : NULL;
    tutti_log_free(log);
    json_decref(findings);
    json_decref(paste);
    return worst;
}

static void cite_last_lines(json_t *finding, const struct verify_task *task)
{
    const char **lines = tutti_split(verify_task_output(task), "\r\n");
    size_t count = 0;
    for (TUTTI_WORDS(line, lines))
        if (!tutti_match(line, routine_lines))
            lines[count++] = line;
    for (size_t i = count > LAST_LINES ? count - LAST_LINES : 0; i < count; i++)
        tutti_cite(finding, "%s", lines[i]);
}

static void finding_take_cause(json_t *finding, const json_t *cause)
{
    tutti_put_copy(finding, "cause", tutti_get(cause, "id"));
    for (TUTTI_EACH(line, cause, "evidence"))
        tutti_cite(finding, "%s", tutti_str(line, ""));
    for (TUTTI_WORDS(key, TUTTI_LIST("why", "fix", "rivals")))
        tutti_put_copy(finding, key, tutti_get(cause, key));
}

void verify_blame(json_t *finding, const char *what, const struct verify_task *task,
                  const tutti_error *err)
{
    json_t *cause = blame_explain(task->log);
    bool hung = err->status == TUTTI_E_TIMEOUT;

    /* These rules only say that something failed, which the last lines show better. */
    bool known = cause && !tutti_match(tutti_str(cause, "id"), "^(?:unknown-|launcher-|traceback)");
    const char *complaint =
        tutti_match(verify_task_output(task), "(?:\\berror|\\wError): (?!ld returned)(.+)$");
    if (hung)
        tutti_note(finding, TUTTI_FAIL, "%s hung: it %s", what, err->text);
    else if (known)
        tutti_note(finding, TUTTI_FAIL, "%s failed: %s", what, tutti_str(cause, "summary"));
    else if (complaint)
        tutti_note(finding, TUTTI_FAIL, "%s failed: %s", what, complaint);
    else
        tutti_note(finding, TUTTI_FAIL, "%s failed: it %s", what, err->text);

    if (known)
        finding_take_cause(finding, cause);
    if (hung || !known)
        cite_last_lines(finding, task);
    if (hung)
        tutti_fix(finding, "If this machine is only slow, raise --timeout. Otherwise run it again "
                           "with NCCL_DEBUG=INFO, which gives more to explain.");
    json_decref(cause);
}
