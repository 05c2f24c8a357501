#include "base/worker.h"

static void *worker_main(void *arg)
{
    struct tutti_worker *worker = arg;
    worker->run(worker->arg);
    return NULL;
}

tutti_status tutti_worker_start(struct tutti_worker *worker, const char *name,
                                void (*run)(void *arg), void *arg, tutti_error *err)
{
    worker->run = run;
    worker->arg = arg;
    atomic_store(&worker->is_stopping, false);

    tutti_status status = tutti_sys_thread(&worker->thread, name, worker_main, worker, err);
    worker->is_started = !status;
    return status;
}

void tutti_worker_wake(struct tutti_worker *worker)
{
    /* Pairs with the load in tutti_worker_sleep(). */
    atomic_fetch_add(&worker->wakeups, 1);
    tutti_sys_futex_wake(&worker->wakeups);
}

void tutti_worker_ask_to_stop(struct tutti_worker *worker)
{
    atomic_store(&worker->is_stopping, true);
    tutti_worker_wake(worker);
}

void tutti_worker_stop(struct tutti_worker *worker)
{
    if (!worker->is_started)
        return;

    tutti_worker_ask_to_stop(worker);
    pthread_join(worker->thread, NULL);
    worker->is_started = false;
}

bool tutti_worker_sleep(struct tutti_worker *worker, int64_t ns)
{
    if (!tutti_worker_is_stopping(worker))
        tutti_sys_futex_wait(&worker->wakeups, worker->wakeups_seen, ns);

    worker->wakeups_seen = atomic_load(&worker->wakeups);
    return !tutti_worker_is_stopping(worker);
}
