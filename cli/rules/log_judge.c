/* From the rules that matched to findings, with the root cause ahead of its echoes. */
#include "rules/log_rule.h"

#include <stdlib.h>
#include <string.h>

/* The first rule of "a|b|c" that matched a line, or NULL. */
static const struct tutti_rule *rule_matched(const struct tutti_log *log, const json_t *choices)
{
    for (TUTTI_WORDS(id, tutti_split(tutti_str(choices, ""), "|")))
        if (tutti_log_rule(log, id)->count)
            return tutti_log_rule(log, id);
    return NULL;
}

static bool rule_holds(const struct tutti_rule *rule)
{
    long long last = tutti_int(rule->data, "last");
    if (!rule->count || (rule->varies && rule->sample_count < 2) ||
        (last >= 0 && rule->log->places - rule->last_place > (unsigned long long)last))
        return false;

    for (TUTTI_EACH(choices, rule->data, "needs"))
        if (!rule_matched(rule->log, choices))
            return false;

    for (TUTTI_EACH(choices, rule->data, "unless"))
        if (rule_matched(rule->log, choices))
            return false;
    return true;
}

/* By a rule with conditions that came before it and has all its lines. */
static bool is_covered(const struct tutti_rule *rule)
{
    for (const struct tutti_rule *other = rule->log->rules; other < rule; other++)
        if (other->kind != TUTTI_RULE_CLUE && other->count >= rule->count &&
            other->samples->place == rule->samples->place && rule_holds(other))
            return true;
    return false;
}

/* Puts the groups of the first match in place of $1 to $4. */
static const char *fill_in(const struct tutti_rule *rule, const char *text, bool for_shell)
{
    const char *done = "";
    for (const char *at; (at = strchr(text, '$'));) {
        bool is_group = at[1] >= '1' && at[1] <= '0' + TUTTI_RULE_GROUPS;
        const char *group = is_group ? rule->samples->groups[at[1] - '1'] : "$";
        done = tutti_text("%.2000s%.*s%s", done, (int)(at - text), text,
                          is_group && for_shell ? tutti_shell_word(group) : group);
        text = at + 1 + is_group;
    }

    return tutti_text("%s%s", done, text);
}

static void cite_sample(const struct tutti_sample *sample, json_t *f)
{
    tutti_cite(f, "line %llu: %s", sample->line, tutti_trim(sample->text));
}

static void rule_report(const struct tutti_rule *rule, tutti_verdict verdict, json_t *findings)
{
    json_t *f = tutti_finding_new(findings, tutti_str(rule->data, "id"));
    tutti_note(f, verdict, "%s", fill_in(rule, tutti_str(rule->data, "summary"), false));

    for (size_t i = 0; i < rule->sample_count; i++)
        cite_sample(&rule->samples[i], f);

    if (rule->count > rule->sample_count && !rule->varies)
        tutti_cite(f, "%s like these, up to line %llu",
                   tutti_plural(rule->count - rule->sample_count, "more line"), rule->last_line);

    for (TUTTI_EACH(choices, rule->data, "needs"))
        cite_sample(rule_matched(rule->log, choices)->samples, f);

    if (verdict != rule->verdict && verdict == TUTTI_INFO)
        return;

    tutti_why(f, fill_in(rule, tutti_str(rule->data, "why"), false));
    for (TUTTI_WORDS(line, tutti_split(tutti_str(rule->data, "fix"), "\n")))
        tutti_fix(f, "%s", fill_in(rule, line, true));

    for (TUTTI_EACH(rival, rule->data, "rivals"))
        tutti_add_str(tutti_array(f, "rivals"),
                      tutti_inert(fill_in(rule, tutti_str(rival, ""), false)));
}

/* An unknown error ranks with the symptoms: if it came first, it may be their cause. */
static int likelier_first(const void *left, const void *right)
{
    const struct tutti_rule *a = *(const struct tutti_rule *const *)left,
                            *b = *(const struct tutti_rule *const *)right;
    int rank_a = a->kind - (a->kind == TUTTI_RULE_UNKNOWN),
        rank_b = b->kind - (b->kind == TUTTI_RULE_UNKNOWN);
    if (rank_a != rank_b)
        return rank_a - rank_b;
    if (a->samples->place != b->samples->place)
        return a->samples->place < b->samples->place ? -1 : 1;
    return a < b ? -1 : 1;
}

static void report_echo(const struct tutti_rule *rule, json_t *findings)
{
    json_t *f = tutti_find(findings, "id", "echoes");
    if (!f)
        tutti_note(f = tutti_finding_new(findings, "echoes"), TUTTI_INFO,
                   "these errors most likely follow from the one above");
    tutti_cite(f, "line %llu: %s%s", rule->samples->line,
               fill_in(rule, tutti_str(rule->data, "summary"), false),
               rule->count > 1 ? tutti_text(" (%llu lines)", rule->count) : "");
}

/* `root` is the first failure reported, or NULL. */
static void rule_place(const struct tutti_rule *rule, const struct tutti_rule *root,
                       json_t *findings)
{
    bool explained = root && root->kind == TUTTI_RULE_CAUSE;
    if (rule->kind == TUTTI_RULE_UNKNOWN && root)
        rule_report(rule, rule->samples->place < root->samples->place ? TUTTI_WARN : TUTTI_INFO,
                    findings);
    else if ((rule->kind == TUTTI_RULE_SYMPTOM && explained) ||
             (rule->kind == TUTTI_RULE_ECHO && root))
        report_echo(rule, findings);
    else if (rule->kind != TUTTI_RULE_GUESS || !root)
        rule_report(rule, rule->verdict, findings);
}

void tutti_log_judge(const struct tutti_log *log, json_t *findings)
{
    const struct tutti_rule *held[TUTTI_MOST_RULES], *root = NULL;
    size_t count = 0;
    for (const struct tutti_rule *rule = log->rules; rule < log->rules + log->count; rule++)
        if (rule->kind < TUTTI_RULE_CLUE && rule_holds(rule) && !is_covered(rule))
            held[count++] = rule;

    qsort(held, count, sizeof(const struct tutti_rule *), likelier_first);
    for (size_t i = 0; i < count; i++) {
        if (held[i]->verdict != TUTTI_PASS)
            rule_place(held[i], root, findings);
        if (!root && held[i]->verdict == TUTTI_FAIL)
            root = held[i];
    }

    /* A sign of health counts only where nothing is wrong. */
    bool quiet =
        !tutti_findings_count(findings, TUTTI_FAIL) && !tutti_findings_count(findings, TUTTI_WARN);
    for (size_t i = 0; quiet && i < count; i++)
        if (held[i]->verdict == TUTTI_PASS)
            rule_report(held[i], TUTTI_PASS, findings);
}
