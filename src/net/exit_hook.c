#include "net/exit_hook.h"

#include "base/clock.h"

#include <stdlib.h>
#include <unistd.h>

/* A signal handler may exit while its own thread holds a lock, so the wait must end. */
static const int64_t timeout = TUTTI_SECOND;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct tutti_exit_hook *hooks;
static bool has_handler, is_too_late;

/* Returns whether none is left. It only tries the locks: others take them in the other order. */
static bool hooks_run_unlocked(void)
{
    if (pthread_mutex_trylock(&lock))
        return false;

    is_too_late = true;
    struct tutti_exit_hook **link = &hooks;
    while (*link) {
        struct tutti_exit_hook *hook = *link;
        if (hook->process != getpid()) {
            *link = hook->next;
        } else if (pthread_mutex_trylock(hook->lock)) {
            link = &hook->next;
        } else {
            *link = hook->next;
            hook->run(hook->arg);
            pthread_mutex_unlock(hook->lock);
        }
    }

    const bool is_done = !hooks;
    pthread_mutex_unlock(&lock);
    return is_done;
}

static void hooks_run(void)
{
    for (int64_t waited = 0; !hooks_run_unlocked() && waited < timeout; waited += TUTTI_MS)
        usleep(1000);
}

bool tutti_exit_hook_add(struct tutti_exit_hook *hook)
{
    pthread_mutex_lock(&lock);
    has_handler = has_handler || !atexit(hooks_run);
    const bool is_added = !is_too_late;
    if (is_added) {
        hook->process = getpid();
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
