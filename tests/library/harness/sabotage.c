#include "harness/sabotage.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

enum {
    LONG_SEND = 16384
};

static atomic_int calls_until_failure; /* only a counter */
static atomic_bool tearing;            /* publishes nothing */
static _Thread_local long delay_ms;

void sabotage_delay(long ms)
{
    delay_ms = ms;
}

int sabotage_libc(int nth)
{
    return atomic_exchange(&calls_until_failure, nth);
}

bool sabotage_long_send(bool tear)
{
    return atomic_exchange(&tearing, tear);
}

static bool is_chosen(const void *caller)
{
    int left = atomic_load(&calls_until_failure);
    Dl_info object;
    if (!(left || delay_ms) || !dladdr(caller, &object) || !strstr(object.dli_fname, "libnccl"))
        return false;
    if (delay_ms)
        nanosleep(&(struct timespec){.tv_nsec = delay_ms * 1000000}, NULL);
    while (left && !atomic_compare_exchange_weak(&calls_until_failure, &left, left - 1))
        continue;
    return left == 1;
}

/* All of them take and return only integers and pointers, so one signature passes any on. */
typedef long function(long, long, long, long, long, long);

#define PASS_ON(name, ...)                                            \
    __extension__({                                                   \
        static function *_Atomic next; /* publishes nothing */        \
        if (!atomic_load(&next))                                      \
            atomic_store(&next, (function *)dlsym(RTLD_NEXT, #name)); \
        atomic_load (&next)(__VA_ARGS__);                             \
    })

#define INTERPOSE(name, failure, errnum)                                  \
    function sabotaged_##name __asm__(#name);                             \
    long sabotaged_##name(long a, long b, long c, long d, long e, long f) \
    {                                                                     \
        if (is_chosen(__builtin_return_address(0))) {                     \
            errno = errnum;                                               \
            return failure;                                               \
        }                                                                 \
        return PASS_ON(name, a, b, c, d, e, f);                           \
    }

INTERPOSE(aligned_alloc, 0, ENOMEM)
INTERPOSE(pthread_create, EAGAIN, EAGAIN)
INTERPOSE(mmap, -1, ENOMEM)
INTERPOSE(madvise, -1, EINVAL)
INTERPOSE(memfd_create, -1, EMFILE)
INTERPOSE(ftruncate, -1, EFBIG)
INTERPOSE(fallocate, -1, ENOSPC)
INTERPOSE(open, -1, EMFILE)
INTERPOSE(getrandom, -1, ENOSYS)
INTERPOSE(getrlimit, -1, EPERM)
INTERPOSE(sched_getaffinity, -1, EINVAL)
INTERPOSE(socket, -1, EMFILE)
INTERPOSE(bind, -1, ENOMEM)
INTERPOSE(listen, -1, EADDRINUSE)
INTERPOSE(accept4, -1, EMFILE)
INTERPOSE(connect, -1, ENOMEM)
INTERPOSE(getsockopt, -1, ENOBUFS)
INTERPOSE(recvmsg, -1, ENOMEM)
INTERPOSE(poll, -1, ENOMEM)

static bool is_torn(size_t bytes)
{
    return bytes >= LONG_SEND && sabotage_long_send(false);
}

/* The receiving half stays open, so it is the next send that finds the fault. */
static ssize_t tear(int fd, const void *bytes)
{
    ssize_t sent = send(fd, bytes, 1, MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);
    return sent;
}

ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
    return is_torn(size) ? tear(fd, bytes) : PASS_ON(send, fd, (long)bytes, size, flags, 0, 0);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    const size_t parts = message->msg_iovlen;
    if (is_chosen(__builtin_return_address(0))) {
        errno = ENOBUFS;
        return -1;
    }
    if (parts && is_torn(message->msg_iov[parts - 1].iov_len))
        return tear(fd, message->msg_iov->iov_base);
    return PASS_ON(sendmsg, fd, (long)message, flags, 0, 0, 0);
}
