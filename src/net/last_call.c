#include "net/last_call.h"

#include "base/clock.h"

#include <stdlib.h>
#include <unistd.h>

/* A signal handler may exit while its own thread holds a lock, so the wait must end. */
static const int64_t timeout = TUTTI_SECOND;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct tutti_last_call *calls;
static bool has_handler, is_too_late;

/* Returns whether none is left. It only tries the locks: others take them in the other order. */
static bool run_unlocked_calls(void)
{
    if (pthread_mutex_trylock(&lock))
        return false;
    is_too_late = true;
    for (struct tutti_last_call **link = &calls, *call; (call = *link);) {
        if (call->process != getpid()) {
            *link = call->next;
        } else if (pthread_mutex_trylock(call->lock)) {
            link = &call->next;
        } else {
            *link = call->next;
            call->run(call->arg);
            pthread_mutex_unlock(call->lock);
        }
    }
    const bool is_done = !calls;
    pthread_mutex_unlock(&lock);
    return is_done;
}

static void run_calls(void)
{
    for (int64_t waited = 0; !run_unlocked_calls() && waited < timeout; waited += TUTTI_MS)
        usleep(1000);
}

bool tutti_last_call_book(struct tutti_last_call *call)
{
    pthread_mutex_lock(&lock);
    has_handler = has_handler || !atexit(run_calls);
    const bool is_booked = !is_too_late;
    if (is_booked) {
        call->process = getpid();
        call->next = calls;
        calls = call;
    }
    pthread_mutex_unlock(&lock);
    return is_booked;
}

void tutti_last_call_cancel(struct tutti_last_call *call)
{
    pthread_mutex_lock(&lock);
    struct tutti_last_call **link = &calls;
    while (*link && *link != call)
        link = &(*link)->next;
    if (*link)
        *link = call->next;
    pthread_mutex_unlock(&lock);
}
