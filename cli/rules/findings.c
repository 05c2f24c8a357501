#include "rules/findings.h"

#include <string.h>

enum {
    MOST_EVIDENCE = 24,
    LONGEST_LINE = 600,
    LONGEST_FIX = 2000,
};

const char *const tutti_verdict_names[] = {"fail", "warn", "info", "pass", "skip"};

json_t *tutti_finding_new(json_t *findings, const char *id)
{
    json_t *finding =
        tutti_must(json_pack("{ss ss ss s[] ss ss}", "id", tutti_inert(id), "status", "skip",
                             "summary", "not known", "evidence", "why", "", "fix", ""));
    json_array_append_new(findings, finding);
    return finding;
}

tutti_verdict tutti_finding_verdict(const json_t *finding)
{
    tutti_verdict verdict = TUTTI_FAIL;
    while (verdict < TUTTI_SKIP && !tutti_is(finding, "status", tutti_verdict_names[verdict]))
        verdict++;
    return verdict;
}

static const char *line_of(const char *format, va_list args)
{
    const char *line = tutti_vtext(format, args);
    size_t length = strnlen(line, LONGEST_LINE);
    while (length && (line[length] & 0xc0) == 0x80)
        length--;
    return tutti_inert(line[length] ? tutti_text("%.*s...", (int)length, line) : line);
}

static void add_evidence(json_t *finding, const char *line)
{
    json_t *evidence = tutti_array(finding, "evidence");
    tutti_add_str(evidence, json_array_size(evidence) < MOST_EVIDENCE ? line : "... and more");
}

void tutti_note(json_t *finding, tutti_verdict verdict, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *line = line_of(format, args);
    va_end(args);

    tutti_verdict before = tutti_finding_verdict(finding);
    if (verdict >= before && before != TUTTI_SKIP) {
        if (verdict < TUTTI_PASS && !tutti_is(finding, "summary", line))
            add_evidence(finding, line);
        return;
    }

    if (before < TUTTI_PASS)
        add_evidence(finding, tutti_str(finding, "summary"));
    tutti_put_str(finding, "status", tutti_verdict_names[verdict]);
    tutti_put_str(finding, "summary", line);
    json_string_set(tutti_get(finding, "fix"), "");
}

void tutti_cite(json_t *finding, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_evidence(finding, line_of(format, args));
    va_end(args);
}

void tutti_fix(json_t *finding, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *line = tutti_inert(tutti_vtext(format, args)), *fix = tutti_str(finding, "fix");
    va_end(args);
    if (!strstr(fix, line) && strlen(fix) < LONGEST_FIX)
        tutti_put_str(finding, "fix", tutti_text("%s%s%s", fix, *fix ? "\n" : "", line));
}

void tutti_why(json_t *finding, const char *why)
{
    tutti_put_str(finding, "why", tutti_inert(why));
}

static int worse_first(const json_t *a, const json_t *b)
{
    return (int)tutti_finding_verdict(a) - (int)tutti_finding_verdict(b);
}

void tutti_findings_sort(json_t *findings)
{
    tutti_sort(findings, worse_first);
}

size_t tutti_findings_count(const json_t *findings, tutti_verdict verdict)
{
    size_t count = 0;
    for (TUTTI_EACH(finding, findings, ""))
        count += tutti_finding_verdict(finding) == verdict;
    return count;
}
