#include "fake_faults.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *conf_find(const char *name)
{
    static _Thread_local char value[128];
    const char *path = getenv("NCCL_CONF_FILE");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return NULL;

    char line[512], key[128];
    bool found = false;
    while (!found && fgets(line, sizeof(line), file))
        found = sscanf(line, "%127[^#=]=%127[^\n]", key, value) == 2 && !strcmp(key, name);
    fclose(file);
    return found ? value : NULL;
}

const char *fake_setting(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    if (!value)
        value = conf_find(name);
    return value ? value : fallback;
}

/* Returns what follows the word's condition, or NULL if that is not met. */
static const char *word_check_condition(char *word)
{
    char *effect = strchr(word, '>');
    if (!effect)
        return word;

    *effect++ = '\0';
    const char *name = strsep(&word, "=");
    return word && !strcmp(fake_setting(name, ""), word) ? effect : NULL;
}

struct fake_faults fake_faults_read(void)
{
    struct fake_faults faults = {.time_factor = 1};
    const char *words = getenv("FAKE_NCCL_FAULT");
    char list[512], *rest = list;

    snprintf(list, sizeof(list), "%s", words ? words : "");
    while (rest) {
        const char *effect = word_check_condition(strsep(&rest, " "));
        if (!effect)
            continue;
#define X(name) faults.name |= !strcmp(effect, #name);
        FAKE_FAULTS(X)
#undef X
        if (strtod(effect, NULL) > 0)
            faults.time_factor *= strtod(effect, NULL);
    }
    return faults;
}
