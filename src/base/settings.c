#include "base/settings.h"

#include "base/config.h"
#include "base/parse.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

const struct tutti_setting tutti_setting_table[TUTTI_SETTING_COUNT] = {
#define X(name, ...) {"TUTTI_" #name, __VA_ARGS__},
    TUTTI_SETTINGS(X)
#undef X
};

static bool parse_word(const char *text, const char *words, uint64_t *value)
{
    for (*value = 0; *words; ++*value) {
        size_t length = strcspn(words, "|");
        if (strlen(text) == length && !strncasecmp(text, words, length))
            return true;
        words += length + (words[length] == '|');
    }
    return false;
}

/* The message leaves the bad value out: it is the user's text, and may hold anything. */
tutti_status tutti_setting_read(tutti_setting_id id, uint64_t *value, tutti_error *err)
{
    const struct tutti_setting *row = &tutti_setting_table[id];
    const char *text = tutti_config_get(row->name);
    if (!text)
        text = row->fallback;
    if (row->words) {
        if (!parse_word(text, row->words, value))
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s must be one of %s", row->name,
                              row->words);
    } else if (!tutti_parse_amount(text, value) || *value < row->smallest ||
               *value > row->largest) {
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "%s must be a number from %" PRIu64 " to %" PRIu64, row->name,
                          row->smallest, row->largest);
    }

    return TUTTI_OK;
}

tutti_status tutti_settings_read(struct tutti_settings *settings, tutti_error *err)
{
    tutti_status status = TUTTI_OK;
    for (int i = 0; i < TUTTI_SETTING_COUNT && !status; i++)
        status = tutti_setting_read(i, &settings->value[i], err);
    return status;
}
