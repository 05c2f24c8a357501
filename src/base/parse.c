#include "base/parse.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

/* Every 64-bit integer is exact in a long double, on x86-64 and on AArch64. */
static long double parse_number(const char *text, char **end)
{
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    if (!c_locale) {
        *end = (char *)text;
        return 0;
    }

    const long double number = strtold_l(text, end, c_locale);
    freelocale(c_locale);
    return number;
}

/* Returns the bytes of the unit that is all of `text`, or 0 if that is no unit. */
static uint64_t parse_unit(const char *text)
{
    static const char letters[] = "kKmMgGtT";
    const char *letter = *text ? strchr(letters, *text) : NULL;
    uint64_t unit = 1;

    if (letter) {
        unit <<= 10 * ((letter - letters) / 2 + 1);
        text += text[1] == 'i' ? 2 : 1;
    }
    if (*text == 'b' || *text == 'B')
        text++;
    return *text ? 0 : unit;
}

static bool parse_with_unit(const char *text, bool takes_bare_fraction, uint64_t *value)
{
    /* strtold() would also take spaces, a sign, "inf" and "nan". */
    if (!strspn(text, "0123456789."))
        return false;

    char *end;
    const long double number = parse_number(text, &end);
    const uint64_t unit = parse_unit(end);
    if (end == text || !unit || number * unit >= 0x1p64L)
        return false;

    const uint64_t whole = (uint64_t)(number * unit);
    if (unit == 1 && whole != number && !takes_bare_fraction)
        return false;
    *value = whole;
    return true;
}

bool tutti_parse_size(const char *text, uint64_t *bytes)
{
    return parse_with_unit(text, true, bytes);
}

bool tutti_parse_amount(const char *text, uint64_t *amount)
{
    return parse_with_unit(text, false, amount);
}

/* `entry` ends at a comma or with the filter. */
static bool entry_matches(const char *entry, bool whole_names, const char *name, long long port)
{
    const size_t length = strcspn(entry, port == TUTTI_NO_PORTS ? "," : ",:");
    if (!length || strncmp(entry, name, length) != 0 || (whole_names && name[length]))
        return false;
    if (port < 0 || entry[length] != ':')
        return true;

    const char *wanted = entry + length + 1;
    return !strspn(wanted, "0123456789") || strtoll(wanted, NULL, 10) == port;
}

static bool list_matches(const char *list, bool whole_names, const char *name, long long port)
{
    list += strspn(list, ",");
    if (!*list)
        return true;

    while (*list) {
        if (entry_matches(list, whole_names, name, port))
            return true;
        list += strcspn(list, ",");
        list += strspn(list, ",");
    }
    return false;
}

bool tutti_name_passes_filter(const char *filter, const char *name, long long port)
{
    if (!filter)
        return true;

    const bool is_inverted = *filter == '^';
    if (is_inverted)
        filter++;
    const bool whole_names = *filter == '=';
    if (whole_names)
        filter++;
    return list_matches(filter, whole_names, name, port) != is_inverted;
}
