#include "tune/conf.h"

#include "base/facts.h"
#include "base/files.h"
#include "base/replace.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MARK "# tutti-tune "
#define ORDER_MARK "\xef\xbb\xbf"

enum {
    FORMAT_VERSION = 1,
    /* Our library reads the first 64 KiB, and our lines come last. */
    LARGEST_FILE = 60 << 10,
};

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

static const char *without_ending(const char *line)
{
    size_t length = strcspn(line, "\n");
    return tutti_slice(line, length - (length && line[length - 1] == '\r'));
}

/* The NAME=VALUE that a line vouches for, or NULL if it is no mark. */
static const char *marked_setting(const char *line)
{
    const char *pair = tutti_match(line, "\\A" MARK "\\d+: (\\w+ \\S+) \\(.*\\)\\s*\\z");
    if (!pair)
        return NULL;
    int name = strcspn(pair, " ");
    return tutti_text("%.*s=%s", name, pair, pair + name + 1);
}

static tutti_status sort_lines(const char *text, const char *prefix, struct tune_conf *conf,
                               tutti_error *err)
{
    char *end = tutti_pool(strlen(text) + 2);
    conf->kept = end;

    for (const char *at = text; *at; at = next_line(at)) {
        size_t skip = at == text && tutti_starts(at, ORDER_MARK) ? strlen(ORDER_MARK) : 0;
        const char *line = without_ending(at + skip), *setting = marked_setting(line);
        const char *version = tutti_match(line, "\\A" MARK "(\\d+):");
        if (version && tutti_number(version) != FORMAT_VERSION)
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                              "it was tuned in format %.20s, and this release knows only format %d",
                              version, FORMAT_VERSION);

        if (!prefix || !tutti_starts(setting, prefix)) {
            end = mempcpy(end, at, next_line(at) - at);
        } else if (tutti_same(without_ending(next_line(at)), setting)) {
            conf->tuned = tutti_join(conf->tuned, setting);
            at = next_line(at);
        }
    }

    if (*conf->kept && end[-1] != '\n')
        *end = '\n';
    return TUTTI_OK;
}

tutti_status tune_conf_read(const char *path, const char *prefix, struct tune_conf *conf,
                            tutti_error *err)
{
    size_t size;
    const char *text = tutti_read_bytes(path, &size);
    *conf = (struct tune_conf){text != NULL, "", ""};
    if (!text && errno == EINVAL)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s is not a regular file", path);
    if (!text)
        return errno == ENOENT ? TUTTI_OK : tutti_fail(err, TUTTI_E_SYSTEM, errno, "read %s", path);
    if (size > LARGEST_FILE)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s: an nccl.conf must be under %s", path,
                          tutti_size_text(LARGEST_FILE));
    if (strlen(text) != size || tutti_match(text, "\\r(?!\\n|\\z)"))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "%s: NCCL can't read it; save it as UTF-8 with Unix line endings", path);
    return sort_lines(text, prefix, conf, err) ? tutti_error_prefix(err, "%s", path) : TUTTI_OK;
}

tutti_status tune_conf_write(const char *path, const struct tune_conf *conf,
                             const char *const *settings, const char *purpose, tutti_error *err)
{
    const char *text = conf->kept;
    for (; settings && *settings; settings++) {
        int name = strcspn(*settings, "=");
        /* The mark has no '=', since NCCL did not always know comments. */
        text = tutti_text("%s" MARK "%d: %.*s %s (%s)\n%s\n", text, FORMAT_VERSION, name, *settings,
                          *settings + name + 1, tutti_inert(purpose), *settings);
    }

    if (!tutti_same(path, "-"))
        return tutti_file_replace(path, *text ? tutti_slice(text, strlen(text) - 1) : "", err);

    fputs(text, stdout);
    return TUTTI_OK;
}

bool tune_conf_sets(const struct tune_conf *conf, const char *pattern)
{
    return tutti_match(conf->kept, tutti_text("^(?:%s)=", pattern));
}

void tune_conf_take_over(struct tune_conf *conf, const struct tune_conf *other)
{
    const char *at = other->kept + (tutti_starts(other->kept, ORDER_MARK) ? strlen(ORDER_MARK) : 0);
    char *all = tutti_pool(strlen(conf->kept) + strlen(at) + 1), *end = stpcpy(all, conf->kept);
    for (const char *previous = at; *at; previous = at, at = next_line(at)) {
        const char *line = without_ending(at), *name = tutti_match(line, "\\A(\\w+)=");
        if (!name || tune_conf_sets(conf, name))
            continue;
        const char *from =
            tutti_same(marked_setting(without_ending(previous)), line) ? previous : at;
        end = mempcpy(end, from, next_line(at) - from);
    }

    conf->kept = all;
}

const char *tune_conf_in_use(void)
{
    const char *chosen = getenv("NCCL_CONF_FILE"), *home = getenv("HOME");
    if (chosen && *chosen)
        return chosen;
    return home ? tutti_text("%s/.nccl.conf", home) : NULL;
}

static const char *conf_identity(const char *path)
{
    const char *real = tutti_real_path(path), *name = tutti_name_of(path);
    const char *folder = tutti_real_path(strchr(path, '/') ? tutti_folder_of(path) : ".");
    if (real)
        return real;
    return folder ? tutti_text("%s/%s", folder, name) : path;
}

bool tune_conf_same_file(const char *a, const char *b)
{
    return a && b && tutti_same(conf_identity(a), conf_identity(b));
}
