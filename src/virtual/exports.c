/* The exported functions, and the way from each to its handler. */
#include "virtual/exports.h"

#include "virtual/devices.h"
#include "virtual/driver_functions.h"
#include "virtual/errors.h"
#include "virtual/handlers.h"
#include "virtual/modules.h"
#include "virtual/nvml_functions.h"
#include "virtual/real.h"
#include "virtual/runtime_functions.h"
#include "virtual/translate.h"

#include <string.h>

/* Defines the row `row`, and the function `symbol` that enters it. */
#define FUNCTION(row, symbol, function_api, function_name, ...)                                    \
    __attribute__((visibility("default"))) virtual_entry symbol;                                   \
    static struct virtual_function row = {                                                         \
        .name = #function_name, .api = function_api, .entry = symbol, .handler = __VA_ARGS__};     \
    int symbol(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, \
               uint64_t h, uint64_t i, uint64_t j, uint64_t k, uint64_t l, uint64_t m, uint64_t n) \
    {                                                                                              \
        struct virtual_call call = {                                                               \
            .caller = __builtin_return_address(0),                                                 \
            .arguments = {{a}, {b}, {c}, {d}, {e}, {f}, {g}, {h}, {i}, {j}, {k}, {l}, {m}, {n}}};  \
        return virtual_function_call(&row, &call);                                                 \
    }

/* A program names the runtime's functions with the runtime's version, so each release gets entries
 * of its own, and one process may use several. */
#define RUNTIME_FUNCTION(major, version, name, ...)                                         \
    FUNCTION(row_##major##_##name, runtime_##major##_##name, VIRTUAL_RUNTIME_##major, name, \
             __VA_ARGS__)                                                                   \
    __asm__(".symver runtime_" #major "_" #name ", " #name "@" version);

#define DEFINE_DRIVER(name, ...) FUNCTION(row_##name, name, VIRTUAL_DRIVER, name, __VA_ARGS__)
#define DEFINE_NVML(name, ...) FUNCTION(row_##name, name, VIRTUAL_NVML, name, __VA_ARGS__)
#define DEFINE_11(name, ...) RUNTIME_FUNCTION(11, VIRTUAL_RUNTIME_11_VERSION, name, __VA_ARGS__)
#define DEFINE_12(name, ...) RUNTIME_FUNCTION(12, VIRTUAL_RUNTIME_12_VERSION, name, __VA_ARGS__)
#define DEFINE_13(name, ...) RUNTIME_FUNCTION(13, VIRTUAL_RUNTIME_13_VERSION, name, __VA_ARGS__)

#define OLDER_RUNTIME(X) VIRTUAL_RUNTIME_FUNCTIONS(X) VIRTUAL_RUNTIME_FUNCTIONS_BEFORE_13(X)
#define NEWER_RUNTIME(X) VIRTUAL_RUNTIME_FUNCTIONS(X) VIRTUAL_RUNTIME_FUNCTIONS_SINCE_13(X)

VIRTUAL_DRIVER_FUNCTIONS(DEFINE_DRIVER)
VIRTUAL_NVML_FUNCTIONS(DEFINE_NVML)
OLDER_RUNTIME(DEFINE_11)
OLDER_RUNTIME(DEFINE_12)
NEWER_RUNTIME(DEFINE_13)

#define LIST(name, ...) &row_##name,
#define LIST_11(name, ...) &row_11_##name,
#define LIST_12(name, ...) &row_12_##name,
#define LIST_13(name, ...) &row_13_##name,

/* Each ends with NULL. */
static struct virtual_function *const *const tables[VIRTUAL_API_COUNT] = {
    [VIRTUAL_DRIVER] = (struct virtual_function *const[]){VIRTUAL_DRIVER_FUNCTIONS(LIST) NULL},
    [VIRTUAL_NVML] = (struct virtual_function *const[]){VIRTUAL_NVML_FUNCTIONS(LIST) NULL},
    [VIRTUAL_RUNTIME_11] = (struct virtual_function *const[]){OLDER_RUNTIME(LIST_11) NULL},
    [VIRTUAL_RUNTIME_12] = (struct virtual_function *const[]){OLDER_RUNTIME(LIST_12) NULL},
    [VIRTUAL_RUNTIME_13] = (struct virtual_function *const[]){NEWER_RUNTIME(LIST_13) NULL},
};

struct virtual_function *virtual_function_find(enum virtual_api api, const char *name)
{
    struct virtual_function *const *row = tables[api];

    while (*row && strcmp((*row)->name, name) != 0)
        row++;
    return *row;
}

/* One name stands for functions with different arguments, by the version that was asked for. So the
 * address decides. */
static struct virtual_function *driver_function_at(const void *address, const char *name)
{
    for (struct virtual_function *const *row = tables[VIRTUAL_DRIVER]; *row; row++) {
        if (strncmp((*row)->name, name, strlen(name)) == 0 &&
            (void *)virtual_real_of(*row, NULL) == address)
            return *row;
    }
    return NULL;
}

/* (const char *name, void **function, ...) */
int virtual_get_entry_point(const struct virtual_call *call,
                            const union virtual_argument *arguments)
{
    void **function = arguments[1].pointer;

    int result = virtual_invoke(call->real, arguments);
    if (result || !*function)
        return result;

    const struct virtual_function *row = driver_function_at(*function, arguments[0].pointer);
    if (row)
        *function = row->entry;
    return 0;
}

/* (unsigned flags) */
int virtual_init(struct virtual_call *call)
{
    virtual_driver_start_begin();
    int result = virtual_call_real(call);
    virtual_driver_start_end(result);

    /* From here on CUDA_VISIBLE_DEVICES no longer counts. */
    virtual_devices_start();
    return result;
}

/* A runtime starts the driver in its first call. */
static bool runtime_start(const struct virtual_call *call)
{
    int count;

    virtual_driver_start_begin();
    int result = VIRTUAL_CALL_SIBLING(call, "cudaGetDeviceCount", {.pointer = &count});
    virtual_driver_start_end(result);
    return !result && virtual_devices_start();
}

/* If not, the real function gets the call as it is, and gives CUDA's own error where one is due. */
static bool call_is_virtual(const struct virtual_call *call)
{
    const struct virtual_function *function = call->function;

    /* NVML calls some of its own exports. */
    if (function->api == VIRTUAL_NVML)
        return !virtual_module_is_nvidias(virtual_module_at(call->caller)) && virtual_job_table();

    if (virtual_devices_have_started())
        return true;
    if (!virtual_job_exists())
        return false;
    if (function->before_start)
        return true;
    return virtual_call_is_runtime(call) ? runtime_start(call) : virtual_devices_start();
}

/* A library that was linked without the runtime names no version, and the loader then takes the
 * newest entry, whichever runtime the process has. */
static struct virtual_function *runtime_function_loaded(const char *name, const void *caller)
{
    for (int api = VIRTUAL_RUNTIME_12; api >= VIRTUAL_RUNTIME_11; api--) {
        struct virtual_function *function = virtual_function_find(api, name);
        if (function && virtual_real_of(function, caller))
            return function;
    }
    return NULL;
}

int virtual_function_call(struct virtual_function *function, struct virtual_call *call)
{
    call->function = function;
    call->real = virtual_real_of(function, call->caller);

    if (!call->real && function->api == VIRTUAL_RUNTIME_13) {
        struct virtual_function *older = runtime_function_loaded(function->name, call->caller);
        if (older)
            return virtual_function_call(older, call);
    }
    if (!call->real)
        return virtual_missing_error(function->api);

    if (!call_is_virtual(call))
        return virtual_call_real(call);

    if (virtual_call_is_runtime(call))
        virtual_runtime_note_use();

    const int result = function->handler(call);
    if (result && virtual_call_is_runtime(call) && function->handler != virtual_get_last_error)
        virtual_last_error_note(call, result);
    return result;
}
