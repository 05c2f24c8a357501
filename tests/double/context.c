#include "double/double.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CONTEXT_STACK = 16
};

struct CUctx_st {
    atomic_int references; /* publishes nothing */
    int own_device;        /* unless it is a primary context */
};

static struct CUctx_st primaries[MOST_DEVICES];
static _Thread_local cu_context current;
static _Thread_local cu_context covered[CONTEXT_STACK]; /* by the current one */
static _Thread_local int covered_count;
static atomic_int calls_until_failure, live_objects; /* only counters */
static atomic_int speed;                             /* publishes nothing */

/* Only a hint of whether the lock below is held, to keep it off the usual path. */
static atomic_bool monopolised;
static pthread_mutex_t monopoly = PTHREAD_MUTEX_INITIALIZER;

void double_abort(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "CUDA double: %s\n", text);
    abort();
}

void *double_alloc(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        double_abort("can't allocate %zu bytes", size);
    return memory;
}

void double_thread(void *(*run)(void *))
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run, NULL))
        double_abort("can't start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
}

int double_setting(const char *name, int fallback, int smallest, int largest)
{
    const char *text = getenv(name);
    char *end;
    if (!text || !*text)
        return fallback;
    long value = strtol(text, &end, 10);
    if (*end || value < smallest || value > largest)
        double_abort("%s must be a number from %d to %d", name, smallest, largest);
    return (int)value;
}

cu_result require_init(void)
{
    if (in_destructor)
        double_abort("a user object's destructor called the driver");
    if (atomic_load(&monopolised)) {
        pthread_mutex_lock(&monopoly);
        pthread_mutex_unlock(&monopoly);
    }
    return count_devices() ? 0 : TUTTI_CUDA_ERROR_NOT_INITIALIZED;
}

void monopolise_until(struct mark mark)
{
    pthread_mutex_lock(&monopoly);
    atomic_store(&monopolised, true);
    queue_wait(mark);
    atomic_store(&monopolised, false);
    pthread_mutex_unlock(&monopoly);
}

cu_result require_device(int device)
{
    cu_result result = require_init();
    return result || (device >= 0 && device < count_devices()) ? result
                                                               : TEST_CUDA_ERROR_INVALID_DEVICE;
}

cu_result require_context(void)
{
    cu_result result = require_init();
    if (result)
        return result;
    if (!current)
        return TEST_CUDA_ERROR_INVALID_CONTEXT;
    return atomic_load(&current->references) ? 0 : TEST_CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

cu_result require_unsafe(void)
{
    cu_result result = require_context();
    return result ? result : capture_forbid(false);
}

cu_result require_idle(bool all)
{
    cu_result result = require_unsafe();
    unsigned devices = 0;
    for (int other = 0; current && other < count_devices(); other++)
        devices |= (all || other == current_device() || link_is_enabled(other, current_device()))
                   << other;
    if (!result)
        queue_wait_all(devices);
    return result;
}

int doubleFailCall(int nth)
{
    return atomic_exchange(&calls_until_failure, nth);
}

cu_result or_injected(cu_result result)
{
    int left = result ? 0 : atomic_load(&calls_until_failure);
    while (left && !atomic_compare_exchange_weak(&calls_until_failure, &left, left - 1))
        continue;
    return left == 1 ? TUTTI_CUDA_ERROR_OUT_OF_MEMORY : result;
}

int doubleLiveObjects(void)
{
    int count = atomic_load(&live_objects);
    for (int device = 0; device < MOST_DEVICES; device++)
        count += atomic_load(&primaries[device].references);
    return count;
}

void count_objects(int change)
{
    atomic_fetch_add(&live_objects, change);
}

int current_device(void)
{
    return context_device(current);
}

int context_device(cu_context context)
{
    const uintptr_t offset = (uintptr_t)context - (uintptr_t)primaries;
    return offset < sizeof(primaries) ? (int)(context - primaries) : context->own_device;
}

cu_context primary_context(int device)
{
    return &primaries[device];
}

bool context_is_live(cu_context context)
{
    return context && atomic_load(&context->references);
}

int clock_speed(void)
{
    return atomic_load(&speed);
}

void clock_start(void)
{
    atomic_store(&speed, double_setting("CUDA_DOUBLE_CLOCK_SPEED", 1, 1, 1000));
}

cu_result cuGetErrorString(cu_result result, const char **text)
{
    static const struct {
        cu_result value;
        const char *name;
    } constants[] = {
#define X(name, value) {value, #name},
        {0, "no error"}, TUTTI_CU_CONSTANTS(X) TEST_CU_CONSTANTS(X)
#undef X
    };
    for (size_t i = 0; i < sizeof(constants) / sizeof(*constants); i++) {
        *text = constants[i].name;
        if (constants[i].value == result && strncmp(*text, "CU_", 3) != 0)
            return 0;
    }
    *text = NULL;
    return TUTTI_CUDA_ERROR_INVALID_VALUE;
}

static pthread_once_t threads_started = PTHREAD_ONCE_INIT;

static void start_threads(void)
{
    queue_start();
    graph_start();
}

cu_result cuDevicePrimaryCtxRetain(cu_context *context, int device)
{
    cu_result result = or_injected(require_device(device));
    if (!result) {
        pthread_once(&threads_started, start_threads);
        atomic_fetch_add(&primaries[device].references, 1);
        *context = &primaries[device];
    }
    return result;
}

cu_result cuDevicePrimaryCtxRelease_v2(int device)
{
    cu_result result = require_device(device);
    if (!result && atomic_fetch_sub(&primaries[device].references, 1) == 0)
        double_abort("the context of GPU %d was released more often than retained", device);
    return result;
}

cu_result cuCtxGetCurrent(cu_context *context)
{
    *context = current;
    return require_init();
}

cu_result cuCtxSetCurrent(cu_context context)
{
    cu_result result = require_init();
    if (!result && context && !atomic_load(&context->references))
        return TEST_CUDA_ERROR_INVALID_CONTEXT;
    if (!result)
        current = context;
    return result;
}

cu_result cuCtxPushCurrent_v2(cu_context context)
{
    cu_context before = current;
    if (covered_count == CONTEXT_STACK)
        double_abort("more than %d contexts were pushed", CONTEXT_STACK);
    cu_result result = context ? cuCtxSetCurrent(context) : TUTTI_CUDA_ERROR_INVALID_VALUE;
    if (!result)
        covered[covered_count++] = before;
    return result;
}

cu_result cuCtxPopCurrent_v2(cu_context *context)
{
    cu_result result = require_context();
    if (result)
        return result;
    if (context)
        *context = current;
    current = covered_count ? covered[--covered_count] : NULL;
    return 0;
}

/* It has the streams and the memory of its device's primary context. */
cu_result cuCtxCreate_v2(cu_context *context, unsigned flags, int device)
{
    cu_result result = flags ? TUTTI_CUDA_ERROR_INVALID_VALUE : require_device(device);
    if (result)
        return result;
    pthread_once(&threads_started, start_threads);
    *context = double_alloc(sizeof(**context));
    **context = (struct CUctx_st){.references = 1, .own_device = device};
    return cuCtxPushCurrent_v2(*context);
}

cu_result cuCtxDestroy_v2(cu_context context)
{
    cu_result result = context == current ? cuCtxPopCurrent_v2(NULL) : require_init();
    if (!result)
        free(context);
    return result;
}

cu_result cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    cu_result result = require_device(device);
    *flags = 0;
    *active = !result && atomic_load(&primaries[device].references) > 0;
    return result;
}

/* It only waits. What the context held stays allocated. */
cu_result cuDevicePrimaryCtxReset_v2(int device)
{
    cu_result result = require_device(device);
    if (!result)
        queue_wait_all(1U << device);
    return result;
}

cu_result cuCtxGetDevice(int *device)
{
    cu_result result = require_context();
    if (!result)
        *device = current_device();
    return result;
}

cu_result cuCtxSynchronize(void)
{
    cu_result result = require_context();
    if (!result)
        result = capture_forbid(true);
    return result ? result : require_idle(false);
}
