#include "rules/log_rule.h"

#include <stdlib.h>
#include <string.h>

enum {
    RULES_VERSION = 1,
    MATCH_STEPS = 200000, /* a user's pattern may backtrack for ever */
};

/* Made by the build from the files in logs/. Ends with NULL. */
extern const char *const tutti_built_in_rules[];

static const char *const kinds[] = {"cause", "symptom", "unknown", "guess",
                                    "echo",  "clue",    "harmless"};

struct tutti_log *tutti_log_new(void)
{
    struct tutti_log *log = tutti_must(calloc(1, sizeof(*log)));
    log->files = json_array();
    log->match = tutti_must(pcre2_match_data_create(1 + TUTTI_RULE_GROUPS, NULL));
    log->limits = tutti_must(pcre2_match_context_create(NULL));
    pcre2_set_match_limit(log->limits, MATCH_STEPS);
    return log;
}

void tutti_log_free(struct tutti_log *log)
{
    for (size_t i = 0; i < log->count; i++) {
        pcre2_code_free(log->rules[i].regex);
        free(log->rules[i].samples);
    }

    pcre2_match_data_free(log->match);
    pcre2_match_context_free(log->limits);
    json_decref(log->files);
    free(log);
}

const struct tutti_rule *tutti_log_rule(const struct tutti_log *log, const char *id)
{
    for (size_t i = 0; i < log->count; i++)
        if (tutti_is(log->rules[i].data, "id", id))
            return &log->rules[i];
    return NULL;
}

static tutti_status check_members(json_t *data, tutti_error *err)
{
    const char *text;
    json_t *list;
    int number;
    json_error_t trouble;
    if (json_unpack_ex(data, &trouble, JSON_STRICT,
                       "{ss ss so s?s s?s s?s s?s s?s s?s s?o s?o s?o s?b s?i}", "id", &text,
                       "kind", &text, "text", &list, "regex", &text, "status", &text, "summary",
                       &text, "why", &text, "fix", &text, "source", &text, "rivals", &list, "needs",
                       &list, "unless", &list, "varies", &number, "last", &number))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s", trouble.text);

    for (TUTTI_WORDS(key, TUTTI_LIST("text", "rivals", "needs", "unless"))) {
        bool good = !tutti_get(data, key) || tutti_len(data, key);
        for (TUTTI_EACH(item, data, key))
            good &= *tutti_str(item, "") != '\0';
        if (!good)
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                              "\"%s\" must be a list of strings, none of them empty", key);
    }

    for (TUTTI_EACH(item, data, "text"))
        if (tutti_match(tutti_str(item, ""),
                        "[\\x01-\\x1f]|\\xc2\\xa0|\\xe2\\x80[\\x98\\x99\\x9c\\x9d]"))
            return tutti_fail(
                err, TUTTI_E_ARGUMENT, 0,
                "\"text\" can't match: lines have only plain spaces and quotes by then");

    return TUTTI_OK;
}

static tutti_status read_word(const json_t *data, const char *key, const char *const *words,
                              size_t count, size_t *index, tutti_error *err)
{
    const char *choices = "";
    for (*index = 0; *index < count; ++*index)
        if (!tutti_get(data, key) || tutti_is(data, key, words[*index]))
            return TUTTI_OK;
    for (size_t i = 0; i < count; i++)
        choices = tutti_join(choices, words[i]);
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "\"%s\" must be one of %s", key, choices);
}

static tutti_status rule_compile(const char *pattern, pcre2_code **regex, tutti_error *err)
{
    int code;
    PCRE2_SIZE offset;
    PCRE2_UCHAR words[128];
    if (!*pattern || (*regex = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                             PCRE2_NEVER_UTF, &code, &offset, NULL)))
        return TUTTI_OK;

    pcre2_get_error_message(code, words, sizeof(words));
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "\"regex\", at character %zu: %s", offset, words);
}

static tutti_status add_rule(struct tutti_log *log, json_t *data, tutti_error *err)
{
    size_t kind, verdict;
    if (check_members(data, err) ||
        read_word(data, "kind", kinds, TUTTI_COUNT(kinds), &kind, err) ||
        read_word(data, "status", tutti_verdict_names, TUTTI_SKIP, &verdict, err))
        return err->status;
    if (kind < TUTTI_RULE_CLUE && !*tutti_str(data, "summary"))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "a rule of this kind needs a \"summary\"");
    if (tutti_log_rule(log, tutti_str(data, "id")))
        return TUTTI_OK;
    if (log->count == TUTTI_MOST_RULES)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there are more than %d rules",
                          TUTTI_MOST_RULES);

    struct tutti_rule rule = {log, data, kind, verdict, .varies = tutti_yes(data, "varies")};
    rule.conditional = rule.varies || tutti_get(data, "needs") || tutti_get(data, "unless") ||
                       tutti_get(data, "last");
    if (rule_compile(tutti_str(data, "regex"), &rule.regex, err))
        return err->status;

    log->rules[log->count++] = rule;
    return TUTTI_OK;
}

tutti_status tutti_log_add_rules(struct tutti_log *log, const char *json, tutti_error *err)
{
    json_error_t trouble;
    json_t *file = json_loads(json, JSON_REJECT_DUPLICATES, &trouble);
    if (!file)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "line %d: %s", trouble.line, trouble.text);

    json_array_append_new(log->files, file);
    if (!tutti_is(file, "format", "tutti-rules") || !json_is_array(tutti_get(file, "rules")) ||
        tutti_int(file, "version") < 1)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "expected {\"format\": \"tutti-rules\", \"version\": 1, \"rules\": [...]}");
    if (tutti_int(file, "version") > RULES_VERSION)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "it has version %lld, and this release reads up to %d",
                          tutti_int(file, "version"), RULES_VERSION);

    int number = 1;
    for (json_t **data = tutti_items(file, "rules"); *data; data++, number++)
        if (add_rule(log, *data, err))
            return tutti_error_prefix(err, "rule %d (%.64s)", number, tutti_str(*data, "id"));
    return TUTTI_OK;
}

static tutti_status check_references(const struct tutti_log *log, const json_t *data,
                                     tutti_error *err)
{
    for (TUTTI_WORDS(key, TUTTI_LIST("needs", "unless")))
        for (TUTTI_EACH(choices, data, key))
            for (TUTTI_WORDS(id, tutti_split(tutti_str(choices, ""), "|")))
                if (!tutti_log_rule(log, id))
                    return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                                      "rule %.64s: \"%s\" names %.64s, which is no rule",
                                      tutti_str(data, "id"), key, id);

    return TUTTI_OK;
}

tutti_status tutti_log_complete(struct tutti_log *log, tutti_error *err)
{
    for (TUTTI_WORDS(json, tutti_built_in_rules))
        if (tutti_log_add_rules(log, json, err))
            return tutti_error_prefix(err, "the built-in rules");
    for (size_t i = 0; i < log->count; i++)
        if (check_references(log, log->rules[i].data, err))
            return err->status;
    return TUTTI_OK;
}
