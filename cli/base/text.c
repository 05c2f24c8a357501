#include "base/text.h"

#include "base/message.h"

#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_LIST = 400
};

static struct block {
    struct block *next;
    max_align_t bytes[];
} * blocks;

void *tutti_must(void *memory)
{
    if (!memory) {
        fputs("tutti: out of memory\n", stderr);
        exit(2);
    }
    return memory;
}

void *tutti_pool(size_t size)
{
    struct block *block = tutti_must(calloc(1, sizeof(*block) + size));
    block->next = blocks;
    blocks = block;
    return block->bytes;
}

void tutti_pool_release(void)
{
    while (blocks) {
        struct block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

char *tutti_slice(const char *start, size_t length)
{
    return memcpy(tutti_pool(length + 1), start, length);
}

char *tutti_vtext(const char *format, va_list args)
{
    char *made;
    int length = vasprintf(&made, format, args);
    char *text = tutti_slice(tutti_must(length < 0 ? NULL : made), length);
    free(made);
    return text;
}

char *tutti_text(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = tutti_vtext(format, args);
    va_end(args);
    return text;
}

const char *tutti_trim(const char *text)
{
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return tutti_slice(text, length);
}

const char **tutti_split(const char *text, const char *separators)
{
    char *copy = tutti_text("%s", text ? text : ""), *rest;
    size_t most = 2;
    for (const char *at = copy; (at = strpbrk(at, separators)); at++)
        most++;

    const char **pieces = tutti_pool(most * sizeof(*pieces));
    for (size_t i = 0; (pieces[i] = strtok_r(i ? NULL : copy, separators, &rest)); i++)
        continue;
    return pieces;
}

const char *tutti_join(const char *list, const char *item)
{
    size_t length = strlen(list);
    if (length > LONGEST_LIST)
        return tutti_same(list + length - 3, "...") ? list : tutti_text("%s, ...", list);
    return tutti_text("%s%s%s", list, length ? ", " : "", item);
}

const char *tutti_plural(long long count, const char *noun)
{
    const char *ending = noun[strlen(noun) - 1] == 'h' ? "es" : "s";
    return tutti_text("%lld %s%s", count, noun, count == 1 ? "" : ending);
}

const char *tutti_size_text(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < TUTTI_COUNT(units); unit++)
        bytes /= 1024;
    return tutti_text("%.*g %s", bytes < 1000 ? 3 : 4, bytes, units[unit]);
}

bool tutti_same(const char *a, const char *b)
{
    return a && b && !strcmp(a, b);
}

bool tutti_starts(const char *text, const char *prefix)
{
    return text && !strncmp(text, prefix, strlen(prefix));
}

bool tutti_among(const char *text, const char *const *list)
{
    for (TUTTI_WORDS(word, list))
        if (tutti_same(text, word))
            return true;
    return false;
}

const char *tutti_match(const char *text, const char *pattern)
{
    if (!text)
        return NULL;

    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = tutti_must(pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                                PCRE2_MULTILINE, &error, &offset, NULL));
    pcre2_match_data *data = tutti_must(pcre2_match_data_create_from_pattern(code, NULL));
    int groups = pcre2_match(code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL);
    const char *found = NULL;
    if (groups > 0) {
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(data) + 2 * (groups - 1);
        found = tutti_slice(text + span[0], span[1] - span[0]);
    }

    pcre2_match_data_free(data);
    pcre2_code_free(code);
    return found;
}

static unsigned long next_field(const char **version)
{
    if (!isdigit((unsigned char)**version))
        return 0;
    char *end;
    unsigned long field = strtoul(*version, &end, 10);
    *version = *end == '.' ? end + 1 : "";
    return field;
}

int tutti_version_compare(const char *a, const char *b)
{
    while (isdigit((unsigned char)*a) || isdigit((unsigned char)*b)) {
        unsigned long x = next_field(&a), y = next_field(&b);
        if (x != y)
            return x < y ? -1 : 1;
    }
    return 0;
}

const char *tutti_version_cut(const char *version, int fields)
{
    size_t length = strspn(version, "0123456789");
    while (--fields > 0 && version[length] == '.')
        length += 1 + strspn(version + length + 1, "0123456789");
    return tutti_slice(version, length);
}

static const char *text_escape(const char *text, bool controls)
{
    char *escaped = tutti_pool(4 * strlen(text) + 1);
    tutti_escape(escaped, text, controls);
    return escaped;
}

const char *tutti_utf8(const char *text)
{
    return text_escape(text, false);
}

const char *tutti_inert(const char *text)
{
    return text_escape(text, true);
}

const char *tutti_shell_word(const char *text)
{
    text = tutti_inert(text);
    if (tutti_match(text, "^[\\w@%+=:,./-]+$"))
        return text;

    char *word = tutti_pool(4 * strlen(text) + 3), *out = word;
    for (*out++ = '\''; *text; text++)
        out = *text == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, text, 1);

    *out = '\'';
    return word;
}
