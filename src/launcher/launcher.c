#include "base/clock.h"
#include "base/settings.h"
#include "launcher/channel.h"
#include "launcher/variables.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    const struct tutti_channel *connected;
    pid_t owner; /* a child of fork() must leave the connection alone */
    int users;
    unsigned seq;
} process;

static void disconnect_at_exit(void)
{
    if (getpid() == process.owner && !process.users)
        process.connected->disconnect();
}

/* For a launcher that has no channel of its own, or whose channel is out of reach. */
static const struct tutti_channel *choose_fallback(const struct tutti_launcher *launcher)
{
    if (launcher->job && launcher->local_size == launcher->size)
        return &tutti_local_channel;
    if (launcher->size && *tutti_variable("MASTER_ADDR") && *tutti_variable("MASTER_PORT"))
        return &tutti_store_channel;
    return NULL;
}

static tutti_status choose_channel(struct tutti_launcher *launcher, tutti_offer offer,
                                   tutti_error *err)
{
    bool srun = !strcmp(launcher->name, "srun");
    const struct tutti_channel *fallback = choose_fallback(launcher);
    if (process.connected) {
        launcher->channel = process.connected;
    } else if (offer == TUTTI_OFFERS_PMIX && !tutti_pmix_probe(err)) {
        launcher->channel = &tutti_pmix_channel;
    } else if (offer == TUTTI_OFFERS_PMI && !tutti_pmi_probe(err)) {
        /* Slurm lets only one user start PMI. */
        bool leave_it = srun && fallback && tutti_pmi_is_wanted_by_mpi();
        launcher->channel = leave_it ? fallback : &tutti_pmi_channel;
    } else {
        launcher->channel = fallback;
    }
    if (launcher->channel)
        return TUTTI_OK;
    if (offer == TUTTI_OFFERS_NOTHING)
        tutti_error_set(err, TUTTI_E_USAGE, 0, "%sset MASTER_ADDR and MASTER_PORT",
                        srun ? "give srun --mpi=pmix or --mpi=pmi2, or " : "");
    return tutti_error_prefix(err, "the ranks have no way to meet");
}

static int64_t deadline_of(const struct tutti_launcher *launcher)
{
    return tutti_now() + launcher->seconds * TUTTI_SECOND;
}

static tutti_status connect_channel(struct tutti_launcher *launcher, tutti_error *err)
{
    const struct tutti_channel *channel = launcher->channel;
    if (channel->connect && channel->connect(launcher, deadline_of(launcher), err))
        return err->status;
    if (channel->disconnect && !process.connected) {
        process.connected = channel;
        process.owner = getpid();
        atexit(disconnect_at_exit);
    }
    process.users++;
    return TUTTI_OK;
}

static tutti_status launcher_blame(const struct tutti_launcher *launcher, tutti_error *err)
{
    tutti_text_make_printable(err->text, sizeof(err->text));
    if (err->status == TUTTI_E_TIMEOUT)
        tutti_error_prefix(err, "gave up after %d s", launcher->seconds);
    if (launcher->size)
        return tutti_error_prefix(err, "a job of %d processes (%s)", launcher->size,
                                  launcher->name);
    return tutti_error_prefix(err, "a job (%s)", launcher->name);
}

tutti_status tutti_launcher_open(struct tutti_launcher *launcher, tutti_error *err)
{
    tutti_offer offer;
    uint64_t seconds;
    *launcher = (struct tutti_launcher){0};
    if (tutti_setting_read(TUTTI_SET_TIMEOUT, &seconds, err))
        return err->status;
    launcher->seconds = seconds ? (int)seconds : TUTTI_LAUNCHER_DEFAULT_TIMEOUT;
    if (!tutti_variables_read(launcher, &offer, err) &&
        (launcher->size == 1 ||
         (!choose_channel(launcher, offer, err) && !connect_channel(launcher, err))))
        return TUTTI_OK;
    launcher->channel = NULL;
    return launcher_blame(launcher, err);
}

tutti_status tutti_launcher_broadcast(struct tutti_launcher *launcher, void *bytes, size_t size,
                                      tutti_error *err)
{
    struct tutti_launcher_payload payload = {.size = size};
    if (size > sizeof(payload.bytes))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "a launcher carries %zu bytes at most, not %zu",
                          sizeof(payload.bytes), size);
    if (!launcher->channel)
        return TUTTI_OK;
    if (size && !launcher->rank)
        memcpy(payload.bytes, bytes, size);
    if (launcher->channel->broadcast(launcher, process.seq++, &payload, deadline_of(launcher), err))
        return launcher_blame(launcher, err);
    if (payload.size != size) {
        tutti_error_set(err, TUTTI_E_USAGE, 0, "rank 0 sent %d bytes, and rank %d expected %zu",
                        payload.size, launcher->rank, size);
        return launcher_blame(launcher, err);
    }
    if (size && launcher->rank)
        memcpy(bytes, payload.bytes, size);
    return TUTTI_OK;
}

static bool is_unread_pipe(int fd)
{
    struct stat file;
    int bytes;
    return !fstat(fd, &file) && S_ISFIFO(file.st_mode) && !ioctl(fd, FIONREAD, &bytes) && bytes;
}

/* MPICH's mpiexec drops what it has not read when it hears of an abort, the reason included. */
static void let_output_be_read(void)
{
    const int64_t limit = tutti_now() + TUTTI_SECOND;
    while ((is_unread_pipe(STDOUT_FILENO) || is_unread_pipe(STDERR_FILENO)) && tutti_now() < limit)
        usleep(1000);
}

void tutti_launcher_abort(const struct tutti_launcher *launcher, int status)
{
    if (!launcher->channel || !launcher->channel->abort)
        return;
    let_output_be_read();
    launcher->channel->abort(status);
}

void tutti_launcher_close(struct tutti_launcher *launcher)
{
    process.users -= launcher->channel != NULL;
    launcher->channel = NULL;
}
