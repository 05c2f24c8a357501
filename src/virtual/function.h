/* The functions that this library stands in for, and a call of one of them.
 *
 * None of them has more than fourteen words of arguments, and none takes a floating-point value. On
 * x86-64 and AArch64 such arguments lie in the same places whatever their types, and surplus ones
 * do no harm. So every function is entered, and called, as one of fourteen words, and a row of a
 * table says which of those name a device. */
#ifndef TUTTI_VIRTUAL_FUNCTION_H
#define TUTTI_VIRTUAL_FUNCTION_H

#include "virtual/abi.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    VIRTUAL_ARGUMENTS = 14
};

enum virtual_api {
    VIRTUAL_DRIVER,
    VIRTUAL_NVML,
    VIRTUAL_RUNTIME_11,
    VIRTUAL_RUNTIME_12,
    VIRTUAL_RUNTIME_13,
    VIRTUAL_API_COUNT
};

/* How an argument is translated. */
enum virtual_argument_kind {
    VIRTUAL_UNCHANGED,
    /* Values. */
    VIRTUAL_DEVICE,
    VIRTUAL_CONTEXT,
    VIRTUAL_LOCATION,
    VIRTUAL_NVML_DEVICE,
    /* A pointer to where a device is returned. */
    VIRTUAL_DEVICE_OUT,
    /* Pointers to structures, which are copied. */
    VIRTUAL_LOCATIONS,
    VIRTUAL_ALLOCATION_PROPERTIES,
    VIRTUAL_POOL_PROPERTIES,
    VIRTUAL_COPY_ATTRIBUTES,
    VIRTUAL_BATCH_COPIES,
    VIRTUAL_DRIVER_PEER_COPY,
    VIRTUAL_RUNTIME_PEER_COPY,
    VIRTUAL_ARRAY_MAPPINGS,
    VIRTUAL_KERNEL_NODE,
    VIRTUAL_MEM_OP_NODE,
    VIRTUAL_ALLOC_NODE,
    VIRTUAL_GRAPH_NODE,
    VIRTUAL_KIND_COUNT
};

struct virtual_argument_rule {
    uint8_t kind;
    bool is_list;     /* of structures, */
    uint8_t count_at; /* whose number is the argument at this position */
};

typedef int virtual_entry(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                          uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

struct virtual_call;
union virtual_argument;

/* A handler turns virtual GPUs into real ones. A substitute lies beneath that, in place of NVIDIA's
 * function, and so runs in a job without virtual GPUs too. */
typedef int virtual_handler(struct virtual_call *call);
typedef int virtual_substitute(const struct virtual_call *call,
                               const union virtual_argument *arguments);

struct virtual_function {
    const char *name;
    enum virtual_api api;
    virtual_entry *entry; /* what the program calls */
    virtual_handler *handler;
    virtual_substitute *substitute; /* or NULL */
    struct virtual_argument_rule rules[VIRTUAL_ARGUMENTS];
    bool before_start; /* the handler also runs while the driver has not been started */
    /* NVIDIA's function, once it is known to be the same for every caller. Code is all that it
     * points to, so it publishes nothing. */
    _Atomic(virtual_entry *) real;
};

/* Both processors are little-endian, so the narrower members are the word's low part. */
union virtual_argument {
    uint64_t word;
    void *pointer;
    size_t size;
    int number;
    struct cu_location location;
};

struct virtual_call {
    const struct virtual_function *function;
    virtual_entry *real;
    const void *caller; /* the return address */
    union virtual_argument arguments[VIRTUAL_ARGUMENTS];
};

static inline bool virtual_api_is_runtime(enum virtual_api api)
{
    return api >= VIRTUAL_RUNTIME_11;
}

static inline bool virtual_call_is_runtime(const struct virtual_call *call)
{
    return virtual_api_is_runtime(call->function->api);
}

/* Whether the stream NULL is the calling thread's default stream in this call. */
static inline bool virtual_call_is_per_thread(const struct virtual_call *call)
{
    return strstr(call->function->name, "_ptsz");
}

static inline int virtual_invoke(virtual_entry *function, const union virtual_argument *a)
{
    return function(a[0].word, a[1].word, a[2].word, a[3].word, a[4].word, a[5].word, a[6].word,
                    a[7].word, a[8].word, a[9].word, a[10].word, a[11].word, a[12].word,
                    a[13].word);
}

static inline int virtual_call_with(const struct virtual_call *call,
                                    const union virtual_argument *arguments)
{
    virtual_substitute *substitute = call->function->substitute;

    return substitute ? substitute(call, arguments) : virtual_invoke(call->real, arguments);
}

/* Makes the call as the program made it. */
static inline int virtual_call_real(const struct virtual_call *call)
{
    return virtual_call_with(call, call->arguments);
}

#endif
