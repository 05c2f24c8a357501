#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_READ = 4096
};

const char *tutti_read_open(int fd, size_t most, size_t *size)
{
    char *buffer = NULL;
    size_t used = 0, room = 0;
    ssize_t got;

    do {
        if (used == room) { /* most files have one line, and those of /sys tell no size */
            room = room ? 4 * room : FIRST_READ;
            room = room < most ? room : most;
            buffer = tutti_must(realloc(buffer, room));
        }
        got = pread(fd, buffer + used, room - used, used);
    } while (got > 0 && (used += got) < most);

    const char *bytes = got < 0 ? NULL : tutti_slice(buffer, used);
    free(buffer);
    if (size)
        *size = used;
    return bytes;
}

const char *tutti_read_bytes(const char *path, size_t *size)
{
    struct stat file;
    if (stat(path, &file))
        return NULL;
    if (!S_ISREG(file.st_mode)) { /* opening a pipe or a device may block, or do something */
        errno = S_ISDIR(file.st_mode) ? EISDIR : EINVAL;
        return NULL;
    }

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;

    const char *bytes = tutti_read_open(fd, TUTTI_LARGEST_READ, size);
    close(fd);
    return bytes;
}

const char *tutti_read(const char *folder, const char *name)
{
    const char *text = tutti_read_bytes(tutti_text("%s/%s", folder, name), NULL);
    return text ? tutti_trim(text) : NULL;
}

bool tutti_exists(const char *folder, const char *name)
{
    return !access(tutti_text("%s/%s", folder, name), F_OK);
}

static int natural_order(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

const char **tutti_glob(const char *folder, const char *pattern)
{
    char *literal = tutti_pool(2 * strlen(folder) + 1);
    for (char *out = literal; *folder; *out++ = *folder++)
        if (strchr("\\*?[{},", *folder))
            *out++ = '\\';

    glob_t found = {0};
    glob(tutti_text("%s/%s", literal, pattern), GLOB_BRACE | GLOB_NOSORT, NULL, &found);
    const char **paths = tutti_pool((found.gl_pathc + 1) * sizeof(*paths));
    for (size_t i = 0; i < found.gl_pathc; i++)
        paths[i] = tutti_text("%s", found.gl_pathv[i]);

    qsort(paths, found.gl_pathc, sizeof(*paths), natural_order);
    globfree(&found);
    return paths;
}

const char *tutti_real_path(const char *path)
{
    char real[PATH_MAX];
    return path && realpath(path, real) ? tutti_text("%s", real) : NULL;
}

const char *tutti_link_name(const char *folder, const char *name)
{
    const char *real = tutti_real_path(tutti_text("%s/%s", folder, name));
    return real ? tutti_name_of(real) : NULL;
}

const char *tutti_folder_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? tutti_slice(path, slash - path) : ".";
}

const char *tutti_name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_program(const char *path)
{
    struct stat file;
    return !stat(path, &file) && S_ISREG(file.st_mode) && !access(path, X_OK);
}

const char *tutti_which(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? name : NULL;

    for (TUTTI_WORDS(folder, tutti_split(getenv("PATH"), ":"))) {
        const char *path = tutti_text("%s/%s", folder, name);
        if (is_program(path))
            return path;
    }
    return NULL;
}

bool tutti_is_system_library_folder(const char *folder)
{
    return tutti_match(folder, "^(?:/usr)?/lib(?:64|/[^/]+-linux-gnu)?$");
}
