/* The path that every line of a log takes. It allocates only for a rule's first match. */
#include "rules/log_rule.h"

#include <stdlib.h>
#include <string.h>

static void matcher_wake(void *arg, const struct text_line *line, size_t offset)
{
    struct tutti_rule *rule = arg;
    struct tutti_log *log = rule->log;
    (void)line;
    if (rule->woken || (rule->kind == TUTTI_RULE_CLUE && rule->count && !rule->conditional))
        return;

    rule->woken = true;
    rule->offset = offset;
    size_t place = log->woken_count++;
    for (; place && log->woken[place - 1] > rule; place--)
        log->woken[place] = log->woken[place - 1];
    log->woken[place] = rule;
}

static void matcher_add_strings(void *arg, struct tutti_string_set *strings)
{
    struct tutti_log *log = arg;
    for (size_t i = 0; i < log->count; i++)
        for (TUTTI_EACH(text, log->rules[i].data, "text"))
            tutti_string_set_add(strings, tutti_str(text, ""), matcher_wake, &log->rules[i]);
}

static void copy_groups(const struct tutti_rule *rule, const struct text_line *line, int groups,
                        struct tutti_sample *sample)
{
    const PCRE2_SIZE *spans = pcre2_get_ovector_pointer(rule->log->match);
    for (int i = 1; i <= TUTTI_RULE_GROUPS; i++) {
        bool set = i < groups && spans[2 * i] < spans[2 * i + 1];
        size_t length = set ? spans[2 * i + 1] - spans[2 * i] : 0,
               most = sizeof(*sample->groups) - 1;
        *(char *)mempcpy(sample->groups[i - 1], line->text + (set ? spans[2 * i] : 0),
                         length < most ? length : most) = '\0';
    }
}

static void keep_sample(struct tutti_rule *rule, const struct text_line *line, int groups)
{
    if (!rule->samples)
        rule->samples = tutti_must(calloc(TUTTI_RULE_SAMPLES, sizeof(*rule->samples)));
    struct tutti_sample *sample = &rule->samples[rule->sample_count];
    copy_groups(rule, line, groups, sample);

    for (size_t i = 0; rule->varies && i < rule->sample_count; i++)
        if (tutti_same(rule->samples[i].groups[0], sample->groups[0]))
            return;

    /* Of a long line, the part round the match. */
    size_t room = sizeof(sample->text) - sizeof("......"), from = strspn(line->text, " ");
    if (line->length - from > room && rule->offset > from + room / 3)
        from = rule->offset - room / 3;
    snprintf(sample->text, sizeof(sample->text), "%s%.*s%s",
             from > strspn(line->text, " ") ? "..." : "", (int)room, line->text + from,
             line->length - from > room ? "..." : "");
    sample->line = line->number;
    sample->place = rule->log->places;
    rule->sample_count++;
}

static bool matcher_match(struct tutti_rule *rule, const struct text_line *line)
{
    if (rule->regex && !rule->tries++) /* most never get here; where this fails, they are slower */
        pcre2_jit_compile(rule->regex, PCRE2_JIT_COMPLETE);
    int groups = !rule->regex ? 1
                              : pcre2_match(rule->regex, (PCRE2_SPTR)line->text, line->length, 0, 0,
                                            rule->log->match, rule->log->limits);
    if (groups < 0)
        return false;

    rule->count++;
    rule->last_line = line->number;
    rule->last_place = rule->log->places;
    if (rule->sample_count < TUTTI_RULE_SAMPLES)
        keep_sample(rule, line,
                    groups ? groups : 1 + TUTTI_RULE_GROUPS); /* 0 is "more than that" */
    return true;
}

/* A line belongs to the first rule that is sure of it. Clues see every line, and a rule with
 * conditions can't be sure until the end. */
static void after_line(void *arg, const struct text_line *line)
{
    struct tutti_log *log = arg;
    bool taken = false;
    log->places++;

    for (size_t i = 0; i < log->woken_count; i++) {
        struct tutti_rule *rule = log->woken[i];
        rule->woken = false;
        if (rule->kind == TUTTI_RULE_CLUE)
            matcher_match(rule, line);
        else if (!taken)
            taken = matcher_match(rule, line) && !rule->conditional;
    }

    log->woken_count = 0;
}

struct tutti_line_hooks tutti_log_line_hooks(struct tutti_log *log)
{
    return (struct tutti_line_hooks){matcher_add_strings, after_line, log};
}
