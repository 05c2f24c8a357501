/* Work that must be done when the process exits, while other threads still run. It comes after the
 * exit handlers that were registered since the first one was added, and before any library's
 * destructor. Tutti's own destructor would not do: the loader may run it after UCX's. */
#ifndef TUTTI_RUNTIME_EXIT_HOOK_H
#define TUTTI_RUNTIME_EXIT_HOOK_H

#include <pthread.h>
#include <stdbool.h>

/* The caller's, and in place until it is removed. */
struct tutti_exit_hook {
    void (*run)(void *arg, int exit_status); /* at most once, and not in a child */
    void *arg;
    pthread_mutex_t *lock; /* or NULL. It is held for `run`, which is left out if taking it needs
                              over a second. */
    /* The rest belongs to exit_hook.c. */
    struct tutti_exit_hook *next;
};

/* The caller of either holds the hook's lock, and removing waits for a hook that is running.
 * Adding fails once the exit has come to them. */
bool tutti_exit_hook_add(struct tutti_exit_hook *hook);
void tutti_exit_hook_remove(struct tutti_exit_hook *hook);

#endif
