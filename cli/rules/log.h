/* Rules for logs are data: those in logs/ are built in, and users add theirs in the same format,
 * which docs/explain.md describes. */
#ifndef TUTTI_CLI_RULES_LOG_H
#define TUTTI_CLI_RULES_LOG_H

#include "formats/paste.h"
#include "rules/findings.h"

struct tutti_log;

struct tutti_log *tutti_log_new(void);
void tutti_log_free(struct tutti_log *log);

/* Rules added earlier come first, and replace later ones with the same id. */
tutti_status tutti_log_add_rules(struct tutti_log *log, const char *json, tutti_error *err);

/* Adds the built-in rules, and ends the list. */
tutti_status tutti_log_complete(struct tutti_log *log, tutti_error *err);

/* For tutti_paste_read(). */
struct tutti_line_hooks tutti_log_line_hooks(struct tutti_log *log);

/* Causes first, then symptoms and unknown errors in the order written, then their echoes. */
void tutti_log_judge(const struct tutti_log *log, json_t *findings);

#endif
