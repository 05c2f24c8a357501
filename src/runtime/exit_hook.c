#include "runtime/exit_hook.h"

#include "base/clock.h"

#include <stdlib.h>
#include <unistd.h>

/* A signal handler may exit while its own thread holds a lock, so the wait must end. */
static const int64_t timeout = TUTTI_SECOND;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct tutti_exit_hook *hooks;
static bool has_handler, is_too_late;

static void hooks_reset_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    hooks = NULL;
    is_too_late = false;
}

__attribute__((constructor)) static void hooks_watch_forks(void)
{
    pthread_atfork(NULL, NULL, hooks_reset_in_child);
}

/* Returns whether none is left. It only tries the locks: others take them in the other order. */
static bool hooks_run_unlocked(int exit_status)
{
    if (pthread_mutex_trylock(&lock))
        return false;

    is_too_late = true;
    struct tutti_exit_hook **link = &hooks;
    while (*link) {
        struct tutti_exit_hook *hook = *link;
        if (hook->lock && pthread_mutex_trylock(hook->lock)) {
            link = &hook->next;
        } else {
            *link = hook->next;
            hook->run(hook->arg, exit_status);
            if (hook->lock)
                pthread_mutex_unlock(hook->lock);
        }
    }

    const bool is_done = !hooks;
    pthread_mutex_unlock(&lock);
    return is_done;
}

static void hooks_run(int exit_status, void *unused)
{
    (void)unused;
    for (int64_t waited = 0; !hooks_run_unlocked(exit_status) && waited < timeout;
         waited += TUTTI_MS)
        usleep(1000);
}

bool tutti_exit_hook_add(struct tutti_exit_hook *hook)
{
    pthread_mutex_lock(&lock);
    has_handler = has_handler || !on_exit(hooks_run, NULL);
    const bool is_added = !is_too_late;
    if (is_added) {
        hook->next = hooks;
        hooks = hook;
    }

    pthread_mutex_unlock(&lock);
    return is_added;
}

void tutti_exit_hook_remove(struct tutti_exit_hook *hook)
{
    pthread_mutex_lock(&lock);
    struct tutti_exit_hook **link = &hooks;
    while (*link && *link != hook)
        link = &(*link)->next;
    if (*link)
        *link = hook->next;
    pthread_mutex_unlock(&lock);
}
