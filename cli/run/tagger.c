#include "run/tagger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_LINE = 1 << 20 /* longer ones are broken */
};

tutti_status run_tagger_add(struct run_tagger *tagger, int *write_end, tutti_error *err)
{
    int ends[2];
    char *text = malloc(LONGEST_LINE);
    if (!text || pipe2(ends, O_CLOEXEC)) {
        tutti_error_set(err, TUTTI_E_SYSTEM, errno, "make a pipe for --tag");
        free(text);
        return TUTTI_E_SYSTEM;
    }

    tagger->lines[tagger->count].text = text;
    tagger->pipes[tagger->count++] = (struct pollfd){.fd = ends[0], .events = POLLIN};
    *write_end = ends[1];
    return TUTTI_OK;
}

/* The length of the first whole line, or 0. A lone carriage return ends one too, or progress bars
 * would not move. */
static size_t line_length(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\n' || (text[i] == '\r' && i + 1 < length && text[i + 1] != '\n'))
            return i + 1;
    return 0;
}

static void put_line(FILE *out, int rank, const char *text, size_t length, const char *ending)
{
    flockfile(out);
    fprintf(out, "[%d] ", rank);
    fwrite(text, 1, length, out);
    fputs(ending, out);
    funlockfile(out);
}

/* Returns false once the pipe is at its end or nobody reads our output. */
static bool pass_on(struct run_tagger *tagger, int index)
{
    struct run_line *line = &tagger->lines[index];
    FILE *out = index % 2 ? stderr : stdout;
    ssize_t got =
        read(tagger->pipes[index].fd, line->text + line->length, LONGEST_LINE - line->length);
    size_t done = 0;

    line->length += got > 0 ? got : 0;
    for (size_t next; (next = line_length(line->text + done, line->length - done)); done += next)
        put_line(out, index / 2, line->text + done, next, "");

    line->length -= done;
    memmove(line->text, line->text + done, line->length);
    if (line->length == LONGEST_LINE || (got <= 0 && line->length)) {
        put_line(out, index / 2, line->text, line->length, "\n");
        line->length = 0;
    }

    return !fflush(out) && !ferror(out) && got > 0;
}

static void *pass_all_on(void *argument)
{
    struct run_tagger *tagger = argument;
    for (int open = tagger->count; open;) {
        if (poll(tagger->pipes, tagger->count, -1) < 0)
            continue;
        for (int i = 0; i < tagger->count; i++) {
            if (!tagger->pipes[i].revents || pass_on(tagger, i))
                continue;
            /* A rank that writes on gets SIGPIPE, as it would have without us in between. */
            close(tagger->pipes[i].fd);
            tagger->pipes[i].fd = -1;
            free(tagger->lines[i].text);
            open--;
        }
    }

    return NULL;
}

tutti_status run_tagger_start(struct run_tagger *tagger, tutti_error *err)
{
    int errnum = pthread_create(&tagger->thread, NULL, pass_all_on, tagger);
    tagger->started = !errnum;
    return errnum ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "make a thread for --tag") : TUTTI_OK;
}

void run_tagger_finish(struct run_tagger *tagger)
{
    if (tagger->started)
        pthread_join(tagger->thread, NULL);
}
