/* A finding is the JSON object that `--json` prints:
 *   {"id", "status", "summary", "evidence": [...], "why", "fix"}
 * Everything written through these calls is inert, so a report may print it as it is. */
#ifndef TUTTI_CLI_RULES_FINDINGS_H
#define TUTTI_CLI_RULES_FINDINGS_H

#include "base/facts.h"

/* Worst first. */
typedef enum {
    TUTTI_FAIL,
    TUTTI_WARN,
    TUTTI_INFO,
    TUTTI_PASS,
    TUTTI_SKIP,
    TUTTI_VERDICTS
} tutti_verdict;

extern const char *const tutti_verdict_names[TUTTI_VERDICTS];

/* Appends a finding that says "not known" until something is noted. The list owns it. */
json_t *tutti_finding_new(json_t *findings, const char *id);

tutti_verdict tutti_finding_verdict(const json_t *finding);

/* One thing seen. The first of the worst becomes the summary, and other trouble the evidence. */
void tutti_note(json_t *finding, tutti_verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A line of evidence. */
void tutti_cite(json_t *finding, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A line of the fix for what was just noted. Users' text goes through tutti_shell_word(). */
void tutti_fix(json_t *finding, const char *format, ...) __attribute__((format(printf, 2, 3)));

void tutti_why(json_t *finding, const char *why);

/* Worst first, and otherwise in the order made, which is likeliest first. */
void tutti_findings_sort(json_t *findings);

size_t tutti_findings_count(const json_t *findings, tutti_verdict verdict);

#endif
