#include "comm/handle.h"

#include "base/clock.h"

/* The guard holds the generation, the open bit, and the count of calls inside. Every access is
 * sequentially consistent, so a drain sees all that those calls did. */
#define GENERATION (UINT64_C(1) << 32)
#define OPEN (UINT64_C(1) << 31)
#define USERS (OPEN - 1)

enum {
    SPARES_KEPT = 16, /* so that a stale handle is not at once somebody else's */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_comm *oldest_spare, *newest_spare;
static int spares;
static unsigned forks; /* between the first process and this one */

static void handles_reset_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    oldest_spare = newest_spare = NULL;
    spares = 0;
    forks++;
}

__attribute__((constructor)) static void handles_watch_forks(void)
{
    pthread_atfork(NULL, NULL, handles_reset_in_child);
}

static struct tutti_comm *take_spare(void)
{
    pthread_mutex_lock(&lock);
    struct tutti_comm *comm = spares > SPARES_KEPT ? oldest_spare : NULL;
    if (comm) {
        oldest_spare = comm->next_spare;
        spares--;
        memset(&comm->node, 0, sizeof(*comm) - offsetof(struct tutti_comm, node));
    }

    pthread_mutex_unlock(&lock);
    return comm;
}

struct tutti_comm *tutti_handle_create(tutti_error *err)
{
    struct tutti_comm *comm = take_spare();
    if (!comm) {
        comm = tutti_sys_alloc(sizeof(*comm), err);
        if (!comm)
            return NULL;
        comm->magic = TUTTI_MAGIC;
        comm->forks = forks;
    }

    atomic_fetch_add(&comm->guard, GENERATION + OPEN + 1);
    return comm;
}

tutti_status tutti_handle_enter(struct tutti_comm *comm, tutti_error *err)
{
    if (!comm)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the communicator is NULL");
    if (comm->magic != TUTTI_MAGIC)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the communicator is not one of Tutti's");
    if (tutti_handle_is_inherited(comm))
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "the communicator was inherited through fork(), and only the parent can "
                          "use it");
    if (atomic_fetch_add(&comm->guard, 1) & OPEN)
        return TUTTI_OK;

    tutti_handle_leave(comm);
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the communicator has been destroyed or aborted");
}

bool tutti_handle_is_inherited(const struct tutti_comm *comm)
{
    return comm->magic == TUTTI_MAGIC && comm->forks != forks;
}

void tutti_handle_share(struct tutti_comm *comm)
{
    atomic_fetch_add(&comm->guard, 1);
}

void tutti_handle_leave(struct tutti_comm *comm)
{
    atomic_fetch_sub(&comm->guard, 1);
}

uint32_t tutti_handle_generation(struct tutti_comm *comm)
{
    return atomic_load(&comm->guard) / GENERATION;
}

bool tutti_handle_shut(struct tutti_comm *comm)
{
    return atomic_fetch_and(&comm->guard, ~OPEN) & OPEN;
}

void tutti_handle_drain(struct tutti_comm *comm)
{
    while (atomic_load(&comm->guard) & USERS)
        tutti_sys_sleep(100 * TUTTI_US);
}

void tutti_handle_recycle(struct tutti_comm *comm)
{
    pthread_mutex_lock(&lock);
    comm->next_spare = NULL;
    if (spares++)
        newest_spare->next_spare = comm;
    else
        oldest_spare = comm;

    newest_spare = comm;
    pthread_mutex_unlock(&lock);
}
