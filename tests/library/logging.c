/* NCCL_DEBUG and its friends, and nccl.conf. A process reads them once, so each job is fresh. */
#include "scenario.h"

#include "harness/transcript.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum level {
    SILENT,
    VERSION,
    WARN,
    INFO
};

static const char loaded[] = "Tutti " TUTTI_VERSION " is loaded";

/* Makes two communicators and one mistake, and requires the lines of `level` and no others. */
static void require_output(struct tester *tester, enum level level)
{
    struct transcript output;
    transcript_begin(&output, STDOUT_FILENO);
    for (int i = 0; i < 2; i++) {
        tester_connect(tester, tester->comm);
        tester_disconnect(tester, tester->comm);
    }
    require_error(ncclGetVersion(NULL), ncclInvalidArgument, "NULL");
    const char *text = transcript_end(&output);
    require(occurrences(text, loaded) == (level >= VERSION) && (level || !*text) &&
                occurrences(text, "rank 0 of 1 has joined") == 2 * (level >= INFO),
            "standard output has: %s", text);
}

static void by_level(struct tester *tester)
{
    require_output(tester, tester->variant);
}

/* Works in a new directory, which is also the home directory, until leave_scratch(). */
static void enter_scratch(char *directory)
{
    require(mkdtemp(directory) && !chdir(directory), "can't make a directory");
    setenv("HOME", directory, 1);
}

static void leave_scratch(const char *directory, const char *file)
{
    require(!unlink(file) && !rmdir(directory), "%s is not the only file", file);
}

/* Only a file gets the mistake, and only from WARN on. The variant is the level. */
static void to_a_file(struct tester *tester)
{
    char directory[] = "/tmp/tutti-test-XXXXXX", host[256] = "", name[300], text[4096] = "";
    enter_scratch(directory);
    gethostname(host, sizeof(host) - 1);
    snprintf(name, sizeof(name), "log.%.*s.%d", (int)strcspn(host, "."), host, getpid());
    require_output(tester, SILENT);
    int fd = open(name, O_RDONLY);
    require(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0, "%s was not written", name);
    close(fd);
    leave_scratch(directory, name);
    require(occurrences(text, loaded) == 1 &&
                text_holds(text, "NCCL WARN ncclGetVersion: *NULL") == (tester->variant >= WARN),
            "the file has: %s", text);
}

static void write_conf(const char *name, const char *text)
{
    FILE *file = fopen(name, "we");
    require(file && fputs(text, file) >= 0 && !fclose(file), "can't write %s", name);
}

/* The file in the home directory asks for VERSION. The variant is the level that wins. */
static void from_a_conf(struct tester *tester)
{
    char directory[] = "/tmp/tutti-test-XXXXXX";
    enter_scratch(directory);
    write_conf(".nccl.conf", "#NCCL_DEBUG=INFO\nNCCL_DEBUG_X=1\n\nno sense\nNCCL_DEBUG=VERSION");
    write_conf("chosen", "NCCL_DEBUG=INFO\n");
    require_output(tester, tester->variant);
    unlink("chosen");
    leave_scratch(directory, ".nccl.conf");
}

static void setting_from_a_conf(struct tester *tester)
{
    char directory[] = "/tmp/tutti-test-XXXXXX";
    enter_scratch(directory);
    write_conf(".nccl.conf", "TUTTI_HOST_CHUNK_BYTES=7\n");
    ncclResult_t result = ncclCommInitAll(tester->comm, 1, NULL);
    leave_scratch(directory, ".nccl.conf");
    require_error(result, ncclInvalidArgument, "TUTTI_HOST_CHUNK_BYTES");
}

static void comm_id_gets_a_notice(struct tester *tester)
{
    struct transcript errors;

    transcript_begin(&errors, STDERR_FILENO);
    tester_connect(tester, tester->comm);
    tester_disconnect(tester, tester->comm);
    require(occurrences(transcript_end(&errors), "NCCL_COMM_ID has no effect") == 1,
            "standard error has: %s", errors.text);
}

static void others_are_harmless(struct tester *tester)
{
    require_usable(tester);
}

const struct scenario logging_scenarios[] = {
    {"silent", by_level, ON_HOST, "1p", "NCCL_DEBUG=nonsense", JOB_ALONE, SILENT},
    {"version", by_level, ON_HOST, "1p", "NCCL_DEBUG=VERSION", JOB_ALONE, VERSION},
    {"warn", by_level, ON_HOST, "1p", "NCCL_DEBUG=warn", JOB_ALONE, WARN},
    {"info", by_level, ON_HOST, "1p", "NCCL_DEBUG=INFO", JOB_ALONE, INFO},
    {"trace", by_level, ON_HOST, "1p", "NCCL_DEBUG=TRACE", JOB_ALONE, INFO},
    {"to_a_file", to_a_file, ON_HOST, "1p", "NCCL_DEBUG=WARN NCCL_DEBUG_FILE=log.%h.%p", JOB_ALONE,
     WARN},
    {"version_to_a_file", to_a_file, ON_HOST, "1p", "NCCL_DEBUG=VERSION NCCL_DEBUG_FILE=log.%h.%p",
     JOB_ALONE, VERSION},
    {"to_no_file", by_level, ON_HOST, "1p", "NCCL_DEBUG=INFO NCCL_DEBUG_FILE=/dev/null/log",
     JOB_ALONE, INFO},
    {"conf_at_home", from_a_conf, ON_HOST, "1p", NULL, JOB_ALONE, VERSION},
    {"conf_by_name", from_a_conf, ON_HOST, "1p", "NCCL_CONF_FILE=chosen", JOB_ALONE, INFO},
    {"conf_overridden", from_a_conf, ON_HOST, "1p", "NCCL_DEBUG=NONE", JOB_ALONE, SILENT},
    {"conf_with_a_setting", setting_from_a_conf, ON_HOST, "1p", .flags = JOB_ALONE},
    {"comm_id", comm_id_gets_a_notice, ON_HOST, "1p", "NCCL_COMM_ID=127.0.0.1:1",
     .flags = JOB_ALONE},
    {"others_are_harmless", others_are_harmless, ON_HOST, "2p",
     "NCCL_ALGO=Tree NCCL_PROTO=? NCCL_SHM_DISABLE=1 NCCL_SOCKET_IFNAME=none NCCL_BUFFSIZE=-1",
     .flags = JOB_FRESH | JOB_ONE_HOST},
    {0},
};
