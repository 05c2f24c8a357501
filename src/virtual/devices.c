#include "virtual/devices.h"

#include "virtual/real.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    NO_SUCH_CARD = 1 << 20
};

struct virtual_devices virtual_devices;
struct virtual_progress virtual_progress;

/* The lock guards what the driver was told, and the writing of virtual_devices. No driver call is
 * made with it, since the driver holds a lock of its own when it asks for the list. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct virtual_selection selection;
static bool has_selected;
static char card_list[(VIRTUAL_MAX_GPUS + 1) * VIRTUAL_UUID_TEXT];

static _Atomic uint64_t active_devices; /* a bit for each; guards no data */

static _Thread_local int thread_device;
static _Thread_local bool thread_has_chosen;

static void list_append(char *list, const char *name)
{
    sprintf(list + strlen(list), "%s%s", *list ? "," : "", name);
}

/* Device 0 gets card 0, so a runtime that has not been told otherwise uses the right one. */
static void selection_update(const struct virtual_layout *layout)
{
    bool listed[VIRTUAL_MAX_GPUS] = {false};

    selection = virtual_select(getenv(VIRTUAL_VISIBLE_DEVICES), layout->uuids, layout->gpu_count);
    has_selected = true;

    *card_list = '\0';
    for (int i = 0; i < selection.count; i++) {
        int card = virtual_card_index(layout, selection.indices[i]);
        if (!listed[card])
            list_append(card_list, layout->cards[card].name);
        listed[card] = true;
    }

    /* The driver then refuses the list with its own error. */
    if (selection.has_duplicate)
        list_append(card_list, layout->cards[virtual_card_index(layout, *selection.indices)].name);
}

char *virtual_devices_select(void)
{
    const struct virtual_table *table = virtual_job_table();

    pthread_mutex_lock(&lock);
    if (table && !virtual_devices_have_started())
        selection_update(&table->layout);
    pthread_mutex_unlock(&lock);
    return card_list;
}

void virtual_driver_start_begin(void)
{
    struct virtual_table *table = virtual_job_table();
    pid_t nobody = 0;

    if (table)
        atomic_compare_exchange_strong(&table->driver_starter, &nobody, getpid());
}

void virtual_driver_start_end(int result)
{
    struct virtual_table *table = virtual_job_table();
    if (!table)
        return;

    pthread_mutex_lock(&lock);
    bool has_gpu = !has_selected || (selection.count && !selection.has_duplicate);
    pthread_mutex_unlock(&lock);

    if (!atomic_exchange(&table->driver_has_answered, true) && has_gpu)
        atomic_store(&table->driver_error, result);
}

/* `cards` are the UUIDs that the driver shows. A GPU whose card it hides ends the list. */
static void devices_publish(struct virtual_table *table, const struct virtual_uuid *cards,
                            int card_count)
{
    const struct virtual_layout *layout = &table->layout;
    struct virtual_devices *devices = &virtual_devices;

    if (!has_selected)
        selection_update(layout);

    *devices = (struct virtual_devices){.table = table, .card_count = card_count};
    for (int i = 0; i < selection.count; i++) {
        const int index = selection.indices[i];
        const struct virtual_card *wanted = &layout->cards[virtual_card_index(layout, index)];
        const int card = virtual_uuid_position(&wanted->uuid, cards, card_count);
        if (card < 0) {
            virtual_job_say("CUDA does not show %s, which holds virtual GPU %d", wanted->name,
                            index);
            break;
        }
        devices->list[devices->count++] = (struct virtual_device){.index = index, .card = card};
    }

    for (int device = 0; device < devices->count; device++) {
        for (int other = 0; other < devices->count; other++) {
            if (virtual_devices_share_card(device, other))
                devices->list[device].card_mask |= virtual_device_bit(other);
        }
    }
    atomic_store_explicit(&virtual_progress.has_started, true, memory_order_release);
}

bool virtual_devices_start(void)
{
    struct virtual_uuid cards[VIRTUAL_MAX_GPUS] = {0};
    int card_count = 0;

    if (virtual_devices_have_started())
        return true;

    struct virtual_table *table = virtual_job_table();
    if (!table || !virtual_driver_bind() || virtual_driver.device_count(&card_count) || !card_count)
        return false;
    if (card_count > VIRTUAL_MAX_GPUS)
        card_count = VIRTUAL_MAX_GPUS;
    for (int card = 0; card < card_count; card++)
        virtual_driver.device_uuid(&cards[card], card);

    pthread_mutex_lock(&lock);
    if (!virtual_devices_have_started())
        devices_publish(table, cards, card_count);
    pthread_mutex_unlock(&lock);
    return true;
}

int virtual_device_card(int device)
{
    if (device < 0)
        return device;
    return device < virtual_devices.count ? virtual_devices.list[device].card : NO_SUCH_CARD;
}

int virtual_card_device(int card)
{
    if (virtual_devices.list[thread_device].card == card)
        return thread_device;

    for (int device = 0; device < virtual_devices.count; device++) {
        if (virtual_devices.list[device].card == card)
            return device;
    }
    return card;
}

/* A static runtime can move a thread to another card without this library seeing it. */
int virtual_device_current(void)
{
    int card;

    if (virtual_devices.card_count == 1 || virtual_driver.context_device(&card))
        return thread_device;
    return virtual_card_device(card);
}

void virtual_device_choose(int device)
{
    thread_device = device;
    thread_has_chosen = true;
}

bool virtual_device_is_chosen(void)
{
    return thread_has_chosen;
}

void virtual_device_activate(int device)
{
    if (!virtual_device_is_active(device))
        atomic_fetch_or(&active_devices, virtual_device_bit(device));
}

void virtual_device_deactivate(int device)
{
    atomic_fetch_and(&active_devices, ~virtual_device_bit(device));
}

bool virtual_device_is_active(int device)
{
    return atomic_load(&active_devices) & virtual_device_bit(device);
}

bool virtual_device_shares_context(int device)
{
    const uint64_t others = virtual_devices.list[device].card_mask & ~virtual_device_bit(device);

    return atomic_load(&active_devices) & others;
}

bool virtual_card_is_shared(int card)
{
    const uint64_t devices = virtual_devices.list[virtual_card_device(card)].card_mask;

    return __builtin_popcountll(atomic_load(&active_devices) & devices) > 1;
}
