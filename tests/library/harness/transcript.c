#include "harness/transcript.h"

#include "harness/tester.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

void transcript_begin(struct transcript *transcript, int fd)
{
    fflush(NULL);
    transcript->fd = fd;
    transcript->saved = dup(fd);
    transcript->file = memfd_create("transcript", MFD_CLOEXEC);
    require(transcript->saved >= 0 && dup2(transcript->file, fd) == fd, "can't divert %d", fd);
}

const char *transcript_read(struct transcript *transcript)
{
    ssize_t length = pread(transcript->file, transcript->text, sizeof(transcript->text) - 1, 0);
    require(length >= 0, "can't read the transcript");
    transcript->text[length] = '\0';
    return transcript->text;
}

const char *transcript_end(struct transcript *transcript)
{
    transcript_read(transcript);
    dup2(transcript->saved, transcript->fd);
    close(transcript->saved);
    close(transcript->file);
    return transcript->text;
}

int occurrences(const char *text, const char *words)
{
    int count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}
