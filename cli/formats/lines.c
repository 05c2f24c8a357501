#include "formats/lines.h"

#include "base/text.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BLOCK = 128 << 10,
    SNIFF = 16, /* bytes that tell the encoding */
    ESC = 0x1b,
};

struct stream {
    int fd;
    size_t most, total;
    bool ended, convert;
    iconv_t converter;
    text_line_sink *sink;
    void *arg;
    unsigned long long number;
    size_t raw_size, text_size;
    char raw[BLOCK];                               /* not yet decoded */
    char text[TUTTI_LONGEST_LINE + 2 * BLOCK + 1]; /* not yet a whole line */
};

static const struct mark {
    const char *bytes;
    size_t length;
    const char *encoding, *advice;
} marks[] = {
    {"\xef\xbb\xbf", 3, NULL, NULL},
    {"\xff\xfe\0\0", 4, "UTF-32LE", NULL},
    {"\0\0\xfe\xff", 4, "UTF-32BE", NULL},
    {"\xff\xfe", 2, "UTF-16LE", NULL},
    {"\xfe\xff", 2, "UTF-16BE", NULL},
    {"\x1f\x8b", 2, NULL, "compressed; pipe it in through zcat"},
    {"\x28\xb5\x2f\xfd", 4, NULL, "compressed; pipe it in through zstdcat"},
    {"\xfd\x37zXZ", 5, NULL, "compressed; pipe it in through xzcat"},
    {"PK\3\4", 4, NULL, "a zip archive or an office document, not text"},
    {"\177ELF", 4, NULL, "a program or a library; try `tutti doctor --program`"},
    {"\x89PNG", 4, NULL, "a picture, not text"},
    {"\xff\xd8\xff", 3, NULL, "a picture, not text"},
    {"%PDF-", 5, NULL, "a PDF, not text"},
};

static tutti_status fill(struct stream *s, tutti_error *err)
{
    ssize_t got = TEMP_FAILURE_RETRY(read(s->fd, s->raw + s->raw_size, BLOCK - s->raw_size));
    if (got < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "read");
    s->ended = !got;
    s->raw_size += got;
    s->total += got;
    if (s->most && s->total > s->most)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "it is larger than the limit of %s",
                          tutti_size_text(s->most));
    return TUTTI_OK;
}

static void consume(struct stream *s, size_t size)
{
    memmove(s->raw, s->raw + size, s->raw_size -= size);
}

static tutti_status sniff(struct stream *s, tutti_error *err)
{
    const char *raw = s->raw, *encoding = NULL;
    while (!s->ended && s->raw_size < SNIFF)
        if (fill(s, err))
            return err->status;
    if (s->raw_size >= 4 && !raw[0] == !raw[2] && !raw[1] == !raw[3] && !raw[0] != !raw[1])
        encoding = raw[0] ? "UTF-16LE" : "UTF-16BE"; /* cut from the middle of a file */
    for (const struct mark *mark = marks; mark < marks + TUTTI_COUNT(marks); mark++) {
        if (s->raw_size < mark->length || memcmp(raw, mark->bytes, mark->length) != 0)
            continue;
        if (mark->advice)
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "it is %s", mark->advice);
        encoding = mark->encoding;
        consume(s, mark->length);
        break;
    }
    if (encoding && (s->converter = iconv_open("UTF-8", encoding)) == (iconv_t)-1)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "convert from %s", encoding);
    s->convert = encoding;
    return TUTTI_OK;
}

static void decode(struct stream *s)
{
    char *in = s->raw, *out = s->text + s->text_size;
    size_t left = s->raw_size, room = sizeof(s->text) - 1 - s->text_size;
    if (!s->convert) {
        out = mempcpy(out, in, left);
        left = 0;
    }
    while (left >= 2 && iconv(s->converter, &in, &left, &out, &room) == (size_t)-1 &&
           errno == EILSEQ) {
        in += 2;
        left -= 2;
    }
    s->text_size = out - s->text;
    consume(s, s->raw_size - left);
}

/* Where the terminal code at `at` ends: CSI ... letter, OSC ... BEL or ST, or a short one. */
static const char *skip_escape(const char *at, const char *end)
{
    if (++at == end)
        return at;
    if (*at == ']') {
        while (at < end && *at != '\a' && *at != ESC)
            at++;
        return at;
    }
    char last_inner = *at == '[' ? '?' : '/';
    for (at += *at == '['; at < end && *at >= ' ' && *at <= last_inner; at++)
        continue;
    return at<end && * at> ' ' ? at + 1 : at;
}

/* What browsers, editors and compilers put in place of plain characters. 0 drops it. */
static size_t plain_form(const char *at, const char *end, char *plain)
{
    static const struct {
        char bytes[4], plain;
    } forms[] = {
        {"\u00a0", ' '}, {"\u2002", ' '},  {"\u2003", ' '},  {"\u2009", ' '}, {"\u202f", ' '},
        {"\u3000", ' '}, {"\u2018", '\''}, {"\u2019", '\''}, {"\u201c", '"'}, {"\u201d", '"'},
        {"\u2212", '-'}, {"\u200b", 0},    {"\u200e", 0},    {"\ufeff", 0},
    };
    for (size_t i = 0; end - at >= 2 && i < TUTTI_COUNT(forms); i++) {
        const char *bytes = forms[i].bytes;
        if (at[0] == bytes[0] && at[1] == bytes[1] &&
            (!bytes[2] || (end - at > 2 && at[2] == bytes[2]))) {
            *plain = forms[i].plain;
            return bytes[2] ? 3 : 2;
        }
    }
    *plain = *at;
    return 1;
}

/* How many bytes of printable ASCII come first. Eight at a time, while none is under a space, which
 * borrows, or over a tilde, which carries. */
static size_t plain_length(const char *text, size_t length)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    size_t plain = 0;
    for (uint64_t word; plain + sizeof(word) <= length; plain += sizeof(word)) {
        memcpy(&word, text + plain, sizeof(word));
        if ((word | (word - ones * ' ') | (word + ones)) & ones * 0x80)
            break;
    }
    while (plain < length && text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    return plain;
}

static size_t clean(char *text, size_t length)
{
    char *out = text;
    for (const char *at = text, *end = text + length; at < end;) {
        unsigned char byte = *at;
        if (byte >= ' ' && byte <= '~') {
            size_t run = plain_length(at, end - at);
            if (out != at)
                memmove(out, at, run);
            out += run;
            at += run;
        } else if (byte == ESC) {
            at = skip_escape(at, end);
        } else if (byte >= 0xc2) {
            at += plain_form(at, end, out);
            out += *out != 0;
        } else {
            *out = byte >= 0x80 ? *at : ' ';
            out += byte != '\a';
            at++;
        }
    }
    return out - text;
}

static tutti_status emit(struct stream *s, char *text, size_t length, bool cut, tutti_error *err)
{
    length = clean(text, length);
    char after = text[length];
    text[length] = '\0';
    tutti_status status = s->sink(s->arg, &(struct text_line){text, length, s->number, cut}, err);
    text[length] = after;
    return status;
}

/* A lone CR ends a line too, as in a progress bar, but is not counted, as editors don't. */
static tutti_status split(struct stream *s, tutti_error *err)
{
    char *at = s->text, *end = at + s->text_size, *feed = memchr(at, '\n', end - at);
    while (at < end) {
        if (feed && feed < at)
            feed = memchr(at, '\n', end - at);
        size_t length = (feed ? feed : end) - at;
        length = length < TUTTI_LONGEST_LINE ? length : TUTTI_LONGEST_LINE;
        const char *back = memchr(at, '\r', length);
        length = back ? (size_t)(back - at) : length;
        bool whole = back || at + length == feed, cut = !whole && length == TUTTI_LONGEST_LINE;
        if (!whole && !cut && !s->ended)
            break;
        if (length && emit(s, at, length, cut, err))
            return err->status;
        s->number += at + length == feed;
        at += length + whole;
    }
    memmove(s->text, at, s->text_size = end - at);
    return TUTTI_OK;
}

static tutti_status pump(struct stream *s, tutti_error *err)
{
    for (tutti_status status = sniff(s, err); !status; status = fill(s, err)) {
        decode(s);
        if (split(s, err))
            break;
        if (s->ended)
            return TUTTI_OK;
    }
    return err->status;
}

tutti_status tutti_lines_read(int fd, size_t most, text_line_sink *sink, void *arg,
                              tutti_error *err)
{
    struct stream *s = tutti_must(malloc(sizeof(*s)));
    memset(s, 0, offsetof(struct stream, raw));
    s->fd = fd;
    s->most = most;
    s->sink = sink;
    s->arg = arg;
    s->number = 1;
    tutti_status status = pump(s, err);
    if (s->convert)
        iconv_close(s->converter);
    free(s);
    return status;
}

void text_line_words(const struct text_line *line, struct tutti_words *words)
{
    words->count = 0;
    if (line->length < sizeof(words->text)) {
        char *out = words->text;
        for (const char *at = line->text; *at && words->count < TUTTI_MOST_WORDS;) {
            while (*at == ' ' || *at == '|')
                at++;
            if (*at)
                words->word[words->count++] = out;
            while (*at && *at != ' ' && *at != '|')
                *out++ = *at++;
            *out++ = '\0';
        }
    }
    words->word[words->count] = NULL;
}
