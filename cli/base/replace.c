#include "base/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40 /* as in the kernel */
};

/* Unlike realpath(), it also follows a link to a file that is yet to be made. Returns 0 or an error
 * number. */
static int follow_links(const char *path, char target[PATH_MAX])
{
    char next[PATH_MAX];
    if (snprintf(target, PATH_MAX, "%s", path) >= PATH_MAX)
        return ENAMETOOLONG;

    for (int links = 0; links <= MOST_LINKS; links++) {
        ssize_t length = readlink(target, next, sizeof(next));
        if (length <= 0)
            return 0;
        const char *slash = *next == '/' ? NULL : strrchr(target, '/');
        size_t folder = slash ? slash + 1 - target : 0;
        if (folder + length >= PATH_MAX)
            return ENAMETOOLONG;
        memcpy(target + folder, next, length);
        target[folder + length] = '\0';
    }

    return ELOOP;
}

/* `old` is NULL for a new file. Returns 0 or an error number. The draft is gone afterwards. */
static int write_and_rename(const char *path, const char *text, const struct stat *old)
{
    char draft[PATH_MAX + 32];
    mode_t mode = old ? old->st_mode & 0777 : 0666;
    snprintf(draft, sizeof(draft), "%s.%d.tmp", path, getpid());

    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), errnum = 0;
    if (fd < 0)
        return errno;

    if (old)
        fchmod(fd, mode); /* undoes the umask; a file system that has no modes may refuse */
    if (text && (dprintf(fd, "%s\n", text) < 0 || fsync(fd) || rename(draft, path)))
        errnum = errno;
    if (!text || errnum)
        unlink(draft);
    close(fd);
    return errnum;
}

tutti_status tutti_file_replace(const char *path, const char *text, tutti_error *err)
{
    char target[PATH_MAX];
    struct stat old;
    bool exists = !stat(path, &old);

    /* A link that the kernel will not follow is not followed here either. */
    int errnum = exists || errno == ENOENT ? follow_links(path, target) : errno;

    /* A rename would put a plain file in the place of a device or a link. */
    if (exists && !S_ISREG(old.st_mode))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s is not a regular file", path);

    if (!errnum)
        errnum = write_and_rename(target, text, exists ? &old : NULL);
    return errnum ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "write %s", path) : TUTTI_OK;
}
