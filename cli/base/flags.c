#include "base/flags.h"

#include "base/message.h"
#include "base/parse.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_FLAGS = 64,
    NO_LETTER = 256, /* getopt's code for row i without a letter is this plus i */
    HELP_COLUMN = 28,
};

#define MOST_BYTES (INT64_C(1) << 48)

static bool parse_bytes(const char *text, int64_t *value)
{
    uint64_t bytes;
    if (!tutti_parse_size(text, &bytes) || bytes > MOST_BYTES)
        return false;
    *value = (int64_t)bytes;
    return true;
}

static bool parse_number(const char *text, int64_t *value)
{
    char *end;
    *value = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end;
}

static tutti_status store_number(const struct tutti_flag *flag, const char *text, void *member,
                                 tutti_error *err)
{
    bool bytes = flag->kind == TUTTI_FLAG_BYTES;
    int64_t value, largest = bytes ? MOST_BYTES : INT_MAX;
    if (flag->largest)
        largest = flag->largest;
    if (!(bytes ? parse_bytes : parse_number)(text, &value) || value < flag->smallest ||
        value > largest)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0, "must be %s from %" PRId64 " to %" PRId64 ", not '%s'",
            bytes ? "a size, such as 64K or 1G," : "a number", flag->smallest, largest, text);

    if (bytes)
        *(size_t *)member = value;
    else
        *(int *)member = value;
    return TUTTI_OK;
}

static void append_words(tutti_error *text, const char *const *words)
{
    for (int i = 0; words[i]; i++) {
        const char *separator = words[i + 1] ? ", " : " or ";
        tutti_error_append(text, "%s%s", i ? separator : "", words[i]);
    }
}

static tutti_status store_word(const struct tutti_flag *flag, const char *text, int *member,
                               tutti_error *err)
{
    for (*member = 0; flag->words[*member]; ++*member)
        if (!strcmp(text, flag->words[*member]))
            return TUTTI_OK;
    tutti_error_set(err, TUTTI_E_ARGUMENT, 0, "must be ");
    append_words(err, flag->words);
    tutti_error_append(err, ", not '%s'", text);
    return TUTTI_E_ARGUMENT;
}

static tutti_status flags_store(const struct tutti_flag *flag, const char *text, void *values,
                                tutti_error *err)
{
    void *member = (char *)values + flag->offset;
    switch (flag->kind) {
    case TUTTI_FLAG_SWITCH:
        *(bool *)member = true;
        return TUTTI_OK;
    case TUTTI_FLAG_NUMBER:
    case TUTTI_FLAG_BYTES:
        return store_number(flag, text, member, err);
    case TUTTI_FLAG_WORD:
        return store_word(flag, text, member, err);
    case TUTTI_FLAG_TEXT:
        *(const char **)member = text;
        return *text ? TUTTI_OK : tutti_fail(err, TUTTI_E_ARGUMENT, 0, "must not be empty");
    case TUTTI_FLAG_REFUSED:
        break;
    }

    if (flag->fallback && !strcmp(text, flag->fallback))
        return TUTTI_OK;
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "not supported");
}

static int code_of(const struct tutti_flag *flags, int row)
{
    return flags[row].letter ? flags[row].letter : NO_LETTER + row;
}

static const struct tutti_flag *flags_find(const struct tutti_flag *flags, int code)
{
    for (int i = 0; flags[i].name; i++)
        if (code_of(flags, i) == code)
            return &flags[i];
    return NULL;
}

static tutti_status flags_blame(const struct tutti_flag *flag, tutti_error *err)
{
    if (flag->letter)
        return tutti_error_prefix(err, "-%c (--%s)", flag->letter, flag->name);
    return tutti_error_prefix(err, "--%s", flag->name);
}

/* Explains what getopt_long() has just rejected. */
static tutti_status flags_reject(const struct tutti_flag *flags, char **argv, tutti_error *err)
{
    const struct tutti_flag *flag = flags_find(flags, optopt);
    if (flag) {
        tutti_error_set(err, TUTTI_E_ARGUMENT, 0, "%s",
                        flag->kind == TUTTI_FLAG_SWITCH ? "takes no value" : "needs a value");
        return flags_blame(flag, err);
    }
    if (optopt)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "unknown flag -%c", optopt);
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "unknown flag %s", argv[optind - 1]);
}

tutti_status tutti_flags_parse(const struct tutti_flag *flags, int argc, char **argv,
                               bool stop_at_operand, void *values, int *first_operand,
                               tutti_error *err)
{
    struct option names[MOST_FLAGS + 1] = {0};
    char letters[2 * MOST_FLAGS + 2] = {stop_at_operand ? '+' : 0};
    for (int i = 0; i < MOST_FLAGS && flags[i].name; i++) {
        bool has_value = flags[i].kind != TUTTI_FLAG_SWITCH;
        names[i] = (struct option){flags[i].name, has_value, NULL, code_of(flags, i)};
        if (flags[i].letter)
            sprintf(letters + strlen(letters), "%c%s", flags[i].letter, has_value ? ":" : "");
        if (flags[i].fallback && flags_store(&flags[i], flags[i].fallback, values, err))
            return flags_blame(&flags[i], err);
    }

    optind = opterr = 0;
    for (int code; (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        const struct tutti_flag *flag = flags_find(flags, code);
        if (!flag)
            return flags_reject(flags, argv, err);
        if (flags_store(flag, optarg, values, err))
            return flags_blame(flag, err);
    }

    *first_operand = optind;
    return TUTTI_OK;
}

static void print_flag(const struct tutti_flag *flag)
{
    static const char *const placeholders[TUTTI_FLAG_REFUSED] = {
        [TUTTI_FLAG_SWITCH] = "",
        [TUTTI_FLAG_NUMBER] = "N",
        [TUTTI_FLAG_BYTES] = "SIZE",
        [TUTTI_FLAG_WORD] = "WORD",
    };
    tutti_error help = {0};

    tutti_error_append(&help, "%s%s", flag->help, flag->words ? ": " : "");
    if (flag->words)
        append_words(&help, flag->words);
    if (flag->fallback)
        tutti_error_append(&help, " (%s)", flag->fallback);

    int column = flag->letter ? printf("  -%c, ", flag->letter) : printf("%6s", "");
    column += printf("--%s %s", flag->name,
                     flag->placeholder ? flag->placeholder : placeholders[flag->kind]);
    printf("%*s", HELP_COLUMN - column, "");
    tutti_print_wrapped(stdout, HELP_COLUMN, help.text);
}

void tutti_flags_print(const struct tutti_flag *flags)
{
    for (; flags->name; flags++)
        if (flags->kind != TUTTI_FLAG_REFUSED)
            print_flag(flags);
}
