/* The virtual GPUs as this process sees them, and the one that each thread has chosen.
 *
 * An index is a GPU's number in the job. A device is its ordinal in this process, which
 * CUDA_VISIBLE_DEVICES decides. A card is an ordinal of the real driver. */
#ifndef TUTTI_VIRTUAL_DEVICES_H
#define TUTTI_VIRTUAL_DEVICES_H

#include "virtual/job.h"

#include <stdatomic.h>

struct virtual_device {
    int index;
    int card;
    uint64_t card_mask; /* a bit for each device of the same card, and for itself */
};

struct virtual_devices {
    struct virtual_table *table;
    int count, card_count;
    struct virtual_device list[VIRTUAL_MAX_GPUS];
};

/* Constant once virtual_devices_start() has returned true. All below that call needs it to have. */
extern struct virtual_devices virtual_devices;

/* The value of CUDA_VISIBLE_DEVICES for the real driver: the cards of the GPUs that the variable
 * selects now. The driver asks for it while it starts. */
char *virtual_devices_select(void);

/* Begin and end enclose a call that may start the driver, so that `tutti run` can tell when it
 * hangs. */
void virtual_driver_start_begin(void);
void virtual_driver_start_end(int result);

/* Whether the real driver runs. It is not started here. */
bool virtual_devices_start(void);

/* How far the program has come. Every call asks, so the questions are inline. */
extern struct virtual_progress {
    atomic_bool has_started;
    atomic_bool runtime_is_used; /* guards no data */
} virtual_progress;

/* Whether an earlier virtual_devices_start() has found that the driver runs. */
static inline bool virtual_devices_have_started(void)
{
    /* Pairs with the release store in devices_publish(), which publishes virtual_devices. */
    return atomic_load_explicit(&virtual_progress.has_started, memory_order_acquire);
}

/* Whether the program has called a shared runtime. */
static inline bool virtual_runtime_is_used(void)
{
    return atomic_load(&virtual_progress.runtime_is_used);
}

static inline void virtual_runtime_note_use(void)
{
    if (!virtual_runtime_is_used())
        atomic_store(&virtual_progress.runtime_is_used, true);
}

static inline bool virtual_device_exists(int device)
{
    return device >= 0 && device < virtual_devices.count;
}

static inline uint64_t virtual_device_bit(int device)
{
    return UINT64_C(1) << device;
}

static inline bool virtual_devices_share_card(int device, int other)
{
    return virtual_devices.list[device].card == virtual_devices.list[other].card;
}

/* The card to name in place of a device. Past the count it is one that no machine has, so that CUDA
 * gives its own error. Negative values have meanings of their own, and stay. */
int virtual_device_card(int device);

/* The device to name in place of a card, when nothing else tells: the thread's own, if that is on
 * the card, and otherwise the card's first. */
int virtual_card_device(int card);

/* The calling thread's device. Every thread starts with device 0. */
int virtual_device_current(void);
void virtual_device_choose(int device);
bool virtual_device_is_chosen(void);

/* A device is active from its first use until it is reset, as a primary context would be. */
void virtual_device_activate(int device);
void virtual_device_deactivate(int device);
bool virtual_device_is_active(int device);

/* Whether another active device has the same card, and so the same real context. */
bool virtual_device_shares_context(int device);

/* Whether several devices of a card are active. */
bool virtual_card_is_shared(int card);

#endif
