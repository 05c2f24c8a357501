/* PMIx, for Open MPI's mpirun and `srun --mpi=pmix`. It counts its users, so an MPI in this process
 * can share it. Only the fence waits for other ranks; the other calls ask the local server. */
#include "base/dl.h"
#include "launcher/channel.h"
#include "launcher/pmix_abi.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct px_calls {
#define X(name, result, parameters) result(*name) parameters;
    PX_CALLS(X)
#undef X
} px;

static const struct tutti_symbol symbols[] = {
#define X(name, ...) TUTTI_SYMBOL(struct px_calls, name, "PMIx_" #name),
    PX_CALLS(X)
#undef X
        {0},
};

static struct px_proc self;
static bool connected;

/* Static, since PMIx may still end a fence that we gave up on. */
static struct {
    sem_t ended; /* posting it publishes `result` */
    int result;
    bool pending;
} fence;

tutti_status tutti_pmix_probe(tutti_error *err)
{
    if (!getenv("PMIX_NAMESPACE"))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "PMIX_NAMESPACE is not set");
    void *library = dlopen(PX_SONAME, RTLD_NOW);
    if (!library)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                          "%s; install PMIx, or put the launcher's own in LD_LIBRARY_PATH",
                          dlerror());

    const char *missing = tutti_dl_bind(library, symbols, &px);
    if (missing)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, PX_SONAME " has no %s", missing);
    return TUTTI_OK;
}

static tutti_status pmix_check(int result, const char *call, tutti_error *err)
{
    if (result)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "PMIx_%s: %s", call, px.Error_string(result));
    return TUTTI_OK;
}

/* The caller frees the value. */
static tutti_status pmix_get(uint32_t rank, const char *key, struct px_value **value,
                             tutti_error *err)
{
    struct px_proc owner = self;
    owner.rank = rank;
    if (pmix_check(px.Get(&owner, key, NULL, 0, value), "Get", err))
        return tutti_error_prefix(err, "%s", key);
    return TUTTI_OK;
}

static tutti_status get_number(uint32_t rank, const char *key, int *number, tutti_error *err)
{
    struct px_value *value;
    if (pmix_get(rank, key, &value, err))
        return err->status;
    *number = value->type == PX_UINT16 ? value->data.uint16 : (int)value->data.uint32;
    free(value);
    return TUTTI_OK;
}

static tutti_status pmix_connect(struct tutti_launcher *launcher,
                                 const struct tutti_wait_limit *limit, tutti_error *err)
{
    tutti_error unknown;
    (void)limit;
    if (!connected) {
        if (pmix_check(px.Init(&self, NULL, 0), "Init", err))
            return err->status;
        sem_init(&fence.ended, 0, 0);
        connected = true;
    }

    if (launcher->size)
        return TUTTI_OK;

    if (!get_number(self.rank, PX_LOCAL_RANK, &launcher->local_rank, &unknown))
        get_number(PX_RANK_WILDCARD, PX_LOCAL_SIZE, &launcher->local_size, &unknown);
    return get_number(PX_RANK_WILDCARD, PX_JOB_SIZE, &launcher->size, err);
}

static void end_fence(int result, void *unused)
{
    (void)unused;
    fence.result = result;
    sem_post(&fence.ended);
}

/* In short steps, since a semaphore's clock is the one that can be set. */
static tutti_status fence_await(const struct tutti_wait_limit *limit, tutti_error *err)
{
    struct timespec until;

    while (!tutti_wait_limit_check(limit, err)) {
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec++;
        if (!sem_timedwait(&fence.ended, &until))
            return TUTTI_OK;
    }
    return err->status;
}

static tutti_status pmix_meet(const struct tutti_wait_limit *limit, tutti_error *err)
{
    static const struct px_info collect = {PX_COLLECT_DATA, .value = {PX_BOOL, {.flag = true}}};
    if (fence.pending)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "an earlier wait for the other ranks failed");

    int result = px.Fence_nb(NULL, 0, &collect, 1, end_fence, NULL);
    if (result)
        return pmix_check(result == PX_OPERATION_SUCCEEDED ? 0 : result, "Fence", err);

    fence.pending = fence_await(limit, err);
    if (fence.pending)
        return tutti_error_prefix(err, "wait for the other ranks: PMIx_Fence");
    return pmix_check(fence.result, "Fence", err);
}

static tutti_status pmix_broadcast(const struct tutti_launcher *launcher, unsigned seq,
                                   struct tutti_launcher_payload *payload,
                                   const struct tutti_wait_limit *limit, tutti_error *err)
{
    struct px_value sent = {PX_BYTE_OBJECT, {.bo = {(char *)payload, sizeof(*payload)}}}, *got;
    char key[sizeof(((struct px_info *)0)->key)];
    snprintf(key, sizeof(key), "tutti-%u", seq);
    if (!launcher->rank && (pmix_check(px.Put(PX_GLOBAL, key, &sent), "Put", err) ||
                            pmix_check(px.Commit(), "Commit", err)))
        return err->status;
    if (pmix_meet(limit, err))
        return err->status;
    if (!launcher->rank)
        return TUTTI_OK;
    if (pmix_get(0, key, &got, err))
        return err->status;

    bool has_bytes = got->type == PX_BYTE_OBJECT;
    bool whole = has_bytes && got->data.bo.size == sizeof(*payload);
    if (whole)
        memcpy(payload, got->data.bo.bytes, sizeof(*payload));
    free(has_bytes ? got->data.bo.bytes : NULL);
    free(got);
    return whole ? TUTTI_OK : tutti_fail(err, TUTTI_E_REMOTE, 0, "PMIx gave back a damaged value");
}

static void pmix_abort(int status)
{
    px.Abort(status, "a rank ended the job", NULL, 0);
}

static void pmix_disconnect(void)
{
    if (!fence.pending)
        px.Finalize(NULL, 0);
}

const struct tutti_channel tutti_pmix_channel = {pmix_connect, pmix_broadcast, pmix_abort,
                                                 pmix_disconnect};
