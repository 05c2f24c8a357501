#include "base/config.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FILE_BYTES = 64 << 10, /* lines past this are not read */
};

/* Its lines, each ended by a NUL. */
static struct conf {
    size_t size;
    char text[FILE_BYTES + 1];
} files[2];

static void config_load(struct conf *file, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return;

    ssize_t size = read(fd, file->text, FILE_BYTES);
    close(fd);
    file->size = size > 0 ? size : 0;

    while (size == FILE_BYTES && file->size && file->text[file->size - 1] != '\n')
        file->size--;

    for (size_t i = 0; i < file->size; i++) {
        if (file->text[i] == '\n' || file->text[i] == '\r')
            file->text[i] = '\0';
    }
}

static void load_all(void)
{
    const char *chosen = getenv("NCCL_CONF_FILE"), *home = getenv("HOME");
    char path[PATH_MAX];
    if (chosen && *chosen)
        config_load(&files[0], chosen);
    else if (home && snprintf(path, sizeof(path), "%s/.nccl.conf", home) < (int)sizeof(path))
        config_load(&files[0], path);
    config_load(&files[1], "/etc/nccl.conf");
}

static const char *config_find(const struct conf *file, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = file->text; line < file->text + file->size; line += strlen(line) + 1) {
        if (!strncmp(line, name, length) && line[length] == '=')
            return line + length + 1;
    }
    return NULL;
}

const char *tutti_config_get(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *value = getenv(name);
    pthread_once(&once, load_all);
    for (size_t i = 0; !value && i < sizeof(files) / sizeof(*files); i++)
        value = config_find(&files[i], name);
    return value && *value ? value : NULL;
}
