#include "formats/lines.h"

#include "base/paths.h"
#include "base/text.h"

#include <errno.h>
#include <iconv.h>
#include <magic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BLOCK = 128 << 10,
    HEAD = 512, /* bytes that tell the type and the encoding */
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

/* What people pass by mistake, by the start of its MIME type. */
static const struct {
    const char *type, *advice;
} not_text[] = {
    {.type = "application/gzip", .advice = "compressed; pipe it in through zcat"},
    {.type = "application/zstd", .advice = "compressed; pipe it in through zstdcat"},
    {.type = "application/x-xz", .advice = "compressed; pipe it in through xzcat"},
    {.type = "application/x-bzip2", .advice = "compressed; pipe it in through bzcat"},
    {.type = "application/zip", .advice = "a zip archive, not text"},
    {.type = "application/vnd.openxml", .advice = "an office document, not text"},
    {.type = "application/vnd.oasis", .advice = "an office document, not text"},
    {.type = "application/x-executable", .advice = "a program; try `tutti doctor --program`"},
    {.type = "application/x-pie-executable", .advice = "a program; try `tutti doctor --program`"},
    {.type = "application/x-sharedlib",
     .advice = "a program or a library; try `tutti doctor --program`"},
    {.type = "application/pdf", .advice = "a PDF, not text"},
    {.type = "image/png", .advice = "a picture, not text"},
    {.type = "image/jpeg", .advice = "a picture, not text"},
};

static tutti_status stream_fill(struct stream *s, tutti_error *err)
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

/* Takes libmagic's answer, such as "text/plain; charset=utf-16le". Any charset but UTF-16 and
 * UTF-32 has ASCII's bytes, which are all that the readers go by. */
static tutti_status stream_set_type(struct stream *s, const char *mime, tutti_error *err)
{
    const char *charset = tutti_match(mime, "charset=(utf-(?:16|32)[lb]e)");

    for (size_t i = 0; i < TUTTI_COUNT(not_text); i++) {
        if (tutti_starts(mime, not_text[i].type))
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "it is %s", not_text[i].advice);
    }
    if (!charset)
        return TUTTI_OK;

    s->converter = iconv_open("UTF-8", charset);
    s->convert = s->converter != (iconv_t)-1;
    return s->convert ? TUTTI_OK
                      : tutti_fail(err, TUTTI_E_SYSTEM, errno, "convert from %s", charset);
}

static tutti_status stream_identify(struct stream *s, tutti_error *err)
{
    while (!s->ended && s->raw_size < HEAD) {
        if (stream_fill(s, err))
            return err->status;
    }

    const char *database = NULL; /* the system's */
#ifdef TUTTI_BUNDLED_MAGIC
    /* A wheel brings its own libmagic, which reads only a database of its own version. */
    char path[PATH_MAX];
    if (tutti_own_file(TUTTI_BUNDLED_MAGIC, path, err))
        return err->status;
    database = path;
#endif

    magic_t magic = tutti_must(magic_open(MAGIC_MIME | MAGIC_NO_CHECK_TEXT));
    const size_t head = s->raw_size < HEAD ? s->raw_size : HEAD;
    const char *mime = magic_load(magic, database) ? NULL : magic_buffer(magic, s->raw, head);
    tutti_status status =
        mime ? stream_set_type(s, mime, err)
             : tutti_fail(err, TUTTI_E_SYSTEM, 0, "libmagic: %s", magic_error(magic));
    magic_close(magic);
    return status;
}

/* A NUL is no part of any text. A log has them where its writer crashed, and UTF-16 that was cut
 * from the middle of a file has one beside each letter. */
static char *copy_without_nuls(char *out, const char *in, size_t size)
{
    if (!memchr(in, '\0', size))
        return mempcpy(out, in, size);

    for (size_t i = 0; i < size; i++) {
        if (in[i])
            *out++ = in[i];
    }
    return out;
}

static void stream_decode(struct stream *s)
{
    char *in = s->raw, *out = s->text + s->text_size;
    size_t left = s->raw_size, room = sizeof(s->text) - 1 - s->text_size;

    if (!s->convert) {
        out = copy_without_nuls(out, in, left);
        left = 0;
    }
    while (left >= 2 && iconv(s->converter, &in, &left, &out, &room) == (size_t)-1 &&
           errno == EILSEQ) {
        in += 2;
        left -= 2;
    }

    s->text_size = out - s->text;
    s->raw_size = left;
    memmove(s->raw, in, left);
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

    if (at == end || *at <= ' ')
        return at;
    return at + 1;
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

static size_t line_clean(char *text, size_t length)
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

static tutti_status stream_emit(struct stream *s, char *text, size_t length, bool cut,
                                tutti_error *err)
{
    length = line_clean(text, length);
    char after = text[length];
    text[length] = '\0';
    tutti_status status = s->sink(s->arg, &(struct text_line){text, length, s->number, cut}, err);
    text[length] = after;
    return status;
}

/* A lone CR ends a line too, as in a progress bar, but is not counted, as editors don't. */
static tutti_status stream_split(struct stream *s, tutti_error *err)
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
        if (length && stream_emit(s, at, length, cut, err))
            return err->status;

        s->number += at + length == feed;
        at += length + whole;
    }

    memmove(s->text, at, s->text_size = end - at);
    return TUTTI_OK;
}

static tutti_status stream_read(struct stream *s, tutti_error *err)
{
    if (stream_identify(s, err))
        return err->status;

    do {
        stream_decode(s);
        if (stream_split(s, err))
            return err->status;
        if (s->ended)
            return TUTTI_OK;
    } while (!stream_fill(s, err));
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

    tutti_status status = stream_read(s, err);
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
