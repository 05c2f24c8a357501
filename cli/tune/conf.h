/* The tuning file: an nccl.conf, in which each line of ours follows a mark that repeats it.
 *
 *     # tutti-tune 1: NCCL_BUFFSIZE 8388608 (what it was measured for)
 *     NCCL_BUFFSIZE=8388608
 *
 * The number is the format's version. Every other line is the user's, and so is one of ours that no
 * longer agrees with its mark. Those are kept byte for byte. */
#ifndef TUTTI_CLI_TUNE_CONF_H
#define TUTTI_CLI_TUNE_CONF_H

#include "base/error.h"

#define TUNE_SYSTEM_CONF "/etc/nccl.conf"

/* In the pool. */
struct tune_conf {
    bool exists;
    const char *kept;  /* whole lines: all but our settings with the prefix, and their marks */
    const char *tuned; /* those settings, joined for a message */
};

/* A file that is not there is empty. `prefix` is "NCCL_" or "TUTTI_", so that tuning one library
 * leaves the other's lines alone. With NULL all lines are kept. */
tutti_status tune_conf_read(const char *path, const char *prefix, struct tune_conf *conf,
                            tutti_error *err);

/* Replaces the file by the kept lines and the `settings`, each NAME=VALUE, or NULL for none. The
 * path "-" is standard output. */
tutti_status tune_conf_write(const char *path, const struct tune_conf *conf,
                             const char *const *settings, const char *purpose, tutti_error *err);

/* Whether a kept line sets a variable whose name matches the pattern. */
bool tune_conf_sets(const struct tune_conf *conf, const char *pattern);

/* Adds the other's kept settings, with their marks, of the variables that `conf` does not set. */
void tune_conf_take_over(struct tune_conf *conf, const struct tune_conf *other);

/* The user's file that the libraries read now, or NULL. */
const char *tune_conf_in_use(void);

/* Whether the paths name one file, which need not exist yet. Either may be NULL. */
bool tune_conf_same_file(const char *a, const char *b);

#endif
