/* PMI-1, which MPICH's mpiexec and `srun --mpi=pmi2` both speak on the socket PMI_FD: a line of
 * `name=value` words goes out, and one comes back. An MPI in this process uses the same socket.
 * Whoever comes first says "init", and after anyone's "finalize" the launcher hangs up. */
#include "launcher/channel.h"
#include "launcher/variables.h"
#include "net/socket.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define GOODBYE_TIME (10 * TUTTI_SECOND)

struct line {
    char text[1024];
};

static int pmi = -1; /* our own copy, since MPI_Finalize closes the original */
static bool started_by_mpi;
static struct line space; /* the name of the job's keys */

/* -1 if no MPI is loaded. */
static int ask_mpi(const char *question)
{
    int (*call)(int *) = dlsym(RTLD_DEFAULT, question), answer = 0;
    return call ? !call(&answer) && answer : -1;
}

bool tutti_pmi_is_wanted_by_mpi(void)
{
    return ask_mpi("MPI_Initialized") == 0;
}

tutti_status tutti_pmi_probe(tutti_error *err)
{
    int fd, type;
    if (tutti_variable_number("PMI_FD", 0, INT_MAX, &fd, err))
        return err->status;
    if (ask_mpi("MPI_Finalized") == 1)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "MPI_Finalize has closed the launcher's socket");
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}))
        return tutti_fail(err, TUTTI_E_USAGE, errno,
                          "the launcher's socket (PMI_FD) was not passed on to this process");
    return TUTTI_OK;
}

static struct line value_of(const struct line *line, const char *name)
{
    struct line value = {""};
    size_t length = strlen(name);
    for (const char *at = line->text; *at; at += strcspn(at, " "), at += strspn(at, " "))
        if (!strncmp(at, name, length) && at[length] == '=')
            memcpy(value.text, at + length + 1, strcspn(at + length + 1, " "));
    return value;
}

/* A byte at a time, so that nothing is taken that is meant for MPI. */
static tutti_status receive_line(struct line *line, const struct tutti_wait_limit *limit,
                                 tutti_error *err)
{
    for (char *at = line->text; at < line->text + sizeof(line->text); at++) {
        if (tutti_socket_receive(pmi, at, 1, limit, err))
            return err->status;
        if (*at == '\n') {
            *at = '\0';
            return TUTTI_OK;
        }
    }

    return tutti_fail(err, TUTTI_E_REMOTE, 0, "the answer is too long");
}

__attribute__((format(printf, 5, 6))) static tutti_status
ask(const char *expected, struct line *answer, const struct tutti_wait_limit *limit,
    tutti_error *err, const char *format, ...)
{
    struct line question;
    va_list args;
    va_start(args, format);
    vsnprintf(question.text, sizeof(question.text), format, args);
    va_end(args);
    if (!tutti_socket_send(pmi, question.text, strlen(question.text), limit, err) &&
        !receive_line(answer, limit, err)) {
        if (!strcmp(value_of(answer, "cmd").text, expected) &&
            !strtol(value_of(answer, "rc").text, NULL, 10))
            return TUTTI_OK;
        tutti_error_set(err, TUTTI_E_REMOTE, 0, "the launcher answered '%.200s'", answer->text);
    }

    return tutti_error_prefix(err, "PMI %.*s", (int)strcspn(question.text, " \n"), question.text);
}

static tutti_status pmi_connect(struct tutti_launcher *launcher,
                                const struct tutti_wait_limit *limit, tutti_error *err)
{
    struct line answer;
    (void)launcher;
    if (pmi >= 0)
        return TUTTI_OK;

    pmi = fcntl(strtol(tutti_variable("PMI_FD"), NULL, 10), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (pmi < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "copy PMI_FD");

    started_by_mpi = ask_mpi("MPI_Initialized") == 1;
    if ((!started_by_mpi && ask("response_to_init", &answer, limit, err,
                                "cmd=init pmi_version=1 pmi_subversion=1\n")) ||
        ask("my_kvsname", &answer, limit, err, "cmd=get_my_kvsname\n")) {
        close(pmi);
        pmi = -1;
        return err->status;
    }

    space = value_of(&answer, "kvsname");
    return TUTTI_OK;
}

/* Values are text, so each half of a byte becomes a letter. */
static struct line pmi_encode(const struct tutti_launcher_payload *payload)
{
    struct line value = {""};
    for (size_t i = 0; i < 2 * sizeof(*payload); i++)
        value.text[i] = 'a' + (((const uint8_t *)payload)[i / 2] >> i % 2 * 4 & 15);
    return value;
}

static tutti_status pmi_decode(struct line value, struct tutti_launcher_payload *payload,
                               tutti_error *err)
{
    if (strspn(value.text, "abcdefghijklmnop") != 2 * sizeof(*payload))
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "PMI gave back a damaged value");
    for (size_t i = 0; i < sizeof(*payload); i++)
        ((uint8_t *)payload)[i] = value.text[2 * i] - 'a' + (value.text[2 * i + 1] - 'a') * 16;
    return TUTTI_OK;
}

static tutti_status pmi_broadcast(const struct tutti_launcher *launcher, unsigned seq,
                                  struct tutti_launcher_payload *payload,
                                  const struct tutti_wait_limit *limit, tutti_error *err)
{
    struct line answer;
    if (!launcher->rank &&
        ask("put_result", &answer, limit, err, "cmd=put kvsname=%.256s key=tutti-%u value=%s\n",
            space.text, seq, pmi_encode(payload).text))
        return err->status;
    if (ask("barrier_out", &answer, limit, err, "cmd=barrier_in\n"))
        return tutti_error_prefix(err, "wait for the other ranks");
    if (!launcher->rank)
        return TUTTI_OK;
    if (ask("get_result", &answer, limit, err, "cmd=get kvsname=%.256s key=tutti-%u\n", space.text,
            seq))
        return err->status;
    return pmi_decode(value_of(&answer, "value"), payload, err);
}

/* Nothing answers, so we wait to be killed. Were our own end quicker, mpiexec would take that for
 * a crash and lose the status. */
static void pmi_abort(int status)
{
    char line[64];
    tutti_error ignored;
    const struct tutti_wait_limit *limit =
        &(struct tutti_wait_limit){.deadline = tutti_now() + GOODBYE_TIME};
    int length = snprintf(line, sizeof(line), "cmd=abort exitcode=%d\n", status);
    if (!tutti_socket_send(pmi, line, length, limit, &ignored))
        tutti_socket_await(pmi, POLLRDHUP, limit, &ignored);
}

static void pmi_disconnect(void)
{
    struct line answer;
    tutti_error ignored; /* an MPI may have finalized already */
    if (!started_by_mpi)
        ask("finalize_ack", &answer,
            &(struct tutti_wait_limit){.deadline = tutti_now() + GOODBYE_TIME}, &ignored,
            "cmd=finalize\n");
}

const struct tutti_channel tutti_pmi_channel = {pmi_connect, pmi_broadcast, pmi_abort,
                                                pmi_disconnect};
