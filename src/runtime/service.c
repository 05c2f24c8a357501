#include "runtime/service.h"

#include "base/assert.h"
#include "base/clock.h"
#include "base/sys.h"
#include "runtime/control_lock.h"

#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    EVENTS_AT_ONCE = 64,
};

static struct {
    /* Guards this structure and all timers. No other lock is taken under it. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* `running` or `polls` has */
    unsigned generation;    /* grows in a child of fork() */
    int open_timers;
    bool has_thread;
    int epoll_fd, wake_fd;
    struct tutti_timer *first, *last; /* those that are set, by due time */
    const struct tutti_timer *running;
    uint64_t polls;   /* odd from before epoll_wait() until its events have been looked at */
    int held_mutexes; /* the service thread's own */
} service = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .changed = PTHREAD_COND_INITIALIZER,
    .generation = 1,
    .epoll_fd = -1,
    .wake_fd = -1,
};

static _Thread_local bool is_service_thread;

static void service_lock(void)
{
    pthread_mutex_lock(&service.lock);
}

static void service_unlock(void)
{
    pthread_mutex_unlock(&service.lock);
}

static void service_wake(void)
{
    if (service.polls % 2)
        eventfd_write(service.wake_fd, 1);
}

static bool timer_is_open(const struct tutti_timer *timer)
{
    return timer->generation == service.generation;
}

static void timer_unschedule(struct tutti_timer *timer)
{
    if (!timer->due)
        return;

    *(timer->earlier ? &timer->earlier->later : &service.first) = timer->later;
    *(timer->later ? &timer->later->earlier : &service.last) = timer->earlier;
    timer->due = 0;
}

/* The last timer that is due by `due`, or NULL. The search starts from the nearer end. */
static struct tutti_timer *service_find_place(int64_t due)
{
    if (!service.first || due < service.first->due)
        return NULL;

    struct tutti_timer *place;
    if (due - service.first->due < service.last->due - due) {
        place = service.first;
        while (place->later->due <= due)
            place = place->later;
    } else {
        place = service.last;
        while (place->due > due)
            place = place->earlier;
    }
    return place;
}

static void timer_schedule(struct tutti_timer *timer, int64_t due)
{
    if (timer->due && timer->due <= due)
        return;

    timer_unschedule(timer);
    timer->earlier = service_find_place(due);
    timer->later = timer->earlier ? timer->earlier->later : service.first;
    timer->due = due;
    *(timer->earlier ? &timer->earlier->later : &service.first) = timer;
    *(timer->later ? &timer->later->earlier : &service.last) = timer;

    if (timer == service.first)
        service_wake();
}

static void timer_schedule_repeat(struct tutti_timer *timer, int64_t now)
{
    if (timer->period)
        timer_schedule(timer, now - now % timer->period + timer->period);
}

/* A callback may close and free its own timer, so that is not touched after the call. */
static void service_run_due_timers(void)
{
    const int64_t now = tutti_now();
    while (service.first && service.first->due <= now) {
        struct tutti_timer *timer = service.first;
        tutti_callback *run = timer->run;
        void *arg = timer->arg;
        timer_unschedule(timer);
        timer_schedule_repeat(timer, now);

        service.running = timer;
        service_unlock();
        run(arg);
        service_lock();
        service.running = NULL;
        pthread_cond_broadcast(&service.changed);
    }
}

static int service_timeout_ms(void)
{
    if (!service.first)
        return -1;

    const int64_t left = service.first->due - tutti_now();
    return left > 0 ? (int)tutti_min(tutti_div_up(left, TUTTI_MS), INT_MAX) : 0;
}

static void service_poll(void)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    const int timeout_ms = service_timeout_ms();
    const int epoll_fd = service.epoll_fd;

    service.polls++;
    service_unlock();
    const int count = epoll_wait(epoll_fd, events, EVENTS_AT_ONCE, timeout_ms);
    service_lock();
    service.polls++;

    const int64_t now = tutti_now();
    for (int i = 0; i < count; i++) {
        struct tutti_timer *timer = events[i].data.ptr;
        eventfd_t ignored;
        if (!timer)
            eventfd_read(service.wake_fd, &ignored);
        else if (timer_is_open(timer))
            timer_schedule(timer, now);
    }
    pthread_cond_broadcast(&service.changed);
}

static void service_close_descriptors(void)
{
    if (service.epoll_fd >= 0)
        close(service.epoll_fd);
    if (service.wake_fd >= 0)
        close(service.wake_fd);
    service.epoll_fd = -1;
    service.wake_fd = -1;
}

static void *service_main(void *unused)
{
    is_service_thread = true;
    service_lock();
    while (service.open_timers) {
        service_poll();
        service_run_due_timers();
    }

    TUTTI_ASSERT(!service.held_mutexes);
    service_close_descriptors();
    service.has_thread = false;
    service_unlock();
    return unused;
}

static tutti_status service_open_descriptors(tutti_error *err)
{
    struct epoll_event readable = {.events = EPOLLIN};

    service.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (service.epoll_fd >= 0)
        service.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (service.wake_fd < 0 ||
        epoll_ctl(service.epoll_fd, EPOLL_CTL_ADD, service.wake_fd, &readable))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "start the service thread");
    return TUTTI_OK;
}

static tutti_status service_start(tutti_error *err)
{
    if (service_open_descriptors(err) ||
        tutti_sys_thread(NULL, "tutti-service", service_main, NULL, err)) {
        service_close_descriptors();
        return TUTTI_E_SYSTEM;
    }

    service.has_thread = true;
    return TUTTI_OK;
}

static void service_reset_in_child(void)
{
    service_close_descriptors();
    service.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    service.generation++;
    service.open_timers = 0;
    service.has_thread = false;
    service.first = NULL;
    service.last = NULL;
    service.running = NULL;
    service.polls = 0;
    service.held_mutexes = 0;
    service_unlock();
}

__attribute__((constructor(TUTTI_FORK_ORDER_INNERMOST))) static void service_watch_forks(void)
{
    pthread_atfork(service_lock, service_unlock, service_reset_in_child);
}

static void timer_init(struct tutti_timer *timer, tutti_callback *run, void *arg)
{
    *timer =
        (struct tutti_timer){.run = run, .arg = arg, .generation = service.generation, .fd = -1};
    service.open_timers++;
}

tutti_status tutti_timer_open(struct tutti_timer *timer, tutti_callback *run, void *arg,
                              tutti_error *err)
{
    service_lock();
    tutti_status status = service.has_thread ? TUTTI_OK : service_start(err);
    if (!status)
        timer_init(timer, run, arg);
    service_unlock();
    return status;
}

/* A poll that is under way may have fetched an event that points to the timer. */
static void timer_unwatch(struct tutti_timer *timer)
{
    const uint64_t polls = service.polls;

    epoll_ctl(service.epoll_fd, EPOLL_CTL_DEL, timer->fd, NULL);
    service_wake();
    while (polls % 2 && service.polls == polls)
        pthread_cond_wait(&service.changed, &service.lock);
}

static void timer_close_locked(struct tutti_timer *timer)
{
    timer->generation = 0;
    timer_unschedule(timer);
    if (timer->fd >= 0)
        timer_unwatch(timer);
    while (service.running == timer && !is_service_thread)
        pthread_cond_wait(&service.changed, &service.lock);

    if (--service.open_timers == 0)
        service_wake();
}

void tutti_timer_close(struct tutti_timer *timer)
{
    service_lock();
    if (timer_is_open(timer))
        timer_close_locked(timer);
    service_unlock();
}

void tutti_timer_set(struct tutti_timer *timer, int64_t ns)
{
    service_lock();
    if (timer_is_open(timer))
        timer_schedule(timer, tutti_now() + ns);
    service_unlock();
}

void tutti_timer_repeat(struct tutti_timer *timer, int64_t period)
{
    service_lock();
    if (timer_is_open(timer)) {
        timer->period = period;
        timer_schedule_repeat(timer, tutti_now());
    }
    service_unlock();
}

int tutti_timer_watch(struct tutti_timer *timer, int fd)
{
    struct epoll_event edges = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = timer};

    service_lock();
    TUTTI_ASSERT(timer_is_open(timer) && timer->fd < 0);
    const int errnum = epoll_ctl(service.epoll_fd, EPOLL_CTL_ADD, fd, &edges) ? errno : 0;
    if (!errnum)
        timer->fd = fd;
    service_unlock();
    return errnum;
}

/* Runs a callback on the service thread, after those that are due, and waits for it. Returns false,
 * and runs nothing, if no timer is open: there may then be no such thread. */
static bool service_call(tutti_callback *run, void *arg)
{
    struct tutti_timer timer;

    TUTTI_ASSERT(!is_service_thread);
    service_lock();
    const bool can_run = service.open_timers;
    if (can_run) {
        timer_init(&timer, run, arg);
        timer_schedule(&timer, tutti_now());
        while (timer.due)
            pthread_cond_wait(&service.changed, &service.lock);
        timer_close_locked(&timer);
    }
    service_unlock();
    return can_run;
}

static void service_do_nothing(void *unused)
{
    (void)unused;
}

void tutti_service_catch_up(void)
{
    service_call(service_do_nothing, NULL);
}

/* Nobody else knows of the mutex yet. */
static void service_take_mutex(void *mutex)
{
    TUTTI_ASSERT(service.held_mutexes < TUTTI_SERVICE_MOST_MUTEXES);
    service.held_mutexes += pthread_mutex_trylock(mutex) == 0;
}

static void service_drop_mutex(void *mutex)
{
    pthread_mutex_unlock(mutex);
    service.held_mutexes--;
}

void tutti_service_hold_mutex(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &robust);
    pthread_mutexattr_destroy(&robust);

    const bool has_run = service_call(service_take_mutex, mutex);
    TUTTI_ASSERT(has_run);
}

void tutti_service_release_mutex(pthread_mutex_t *mutex)
{
    const bool has_run = service_call(service_drop_mutex, mutex);
    TUTTI_ASSERT(has_run);
}
