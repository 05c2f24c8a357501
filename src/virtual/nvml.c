/* NVML's view of the virtual GPUs. As on any machine, it shows all of the job's, whatever
 * CUDA_VISIBLE_DEVICES says. Temperatures, clocks and the like are those of the card. */
#include "virtual/handlers.h"
#include "virtual/handles.h"
#include "virtual/job.h"
#include "virtual/peers.h"
#include "virtual/real.h"
#include "virtual/translate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct virtual_layout *job_layout(void)
{
    return &virtual_job_table()->layout;
}

/* The GPU that the first argument names. It is -1 for a real handle, such as an event brings. */
static int call_index(const struct virtual_call *call)
{
    return virtual_nvml_index(call->arguments[0].pointer);
}

/* Fails as every call does before nvmlInit(). */
static int nvml_check_started(const struct virtual_call *call)
{
    unsigned cards;

    return VIRTUAL_CALL_SIBLING(call, "nvmlDeviceGetCount_v2", {.pointer = &cards});
}

/* (unsigned *count) */
int virtual_nvml_count(struct virtual_call *call)
{
    int result = virtual_forward(call);

    if (!result)
        *(unsigned *)call->arguments[0].pointer = job_layout()->gpu_count;
    return result;
}

/* For (key, device *out). `failure` is the error if the key named no GPU. */
static int handle_return(const struct virtual_call *call, int index, int failure)
{
    void **handle = call->arguments[1].pointer;

    int result = nvml_check_started(call);
    if (result)
        return result;
    if (!handle)
        return VIRTUAL_NVML_ERROR_INVALID_ARGUMENT;
    if (index < 0 || index >= job_layout()->gpu_count)
        return failure;

    *handle = virtual_nvml_handle(index);
    return 0;
}

static int handle_return_by_text(const struct virtual_call *call, int (*find)(const char *text))
{
    const char *text = call->arguments[0].pointer;

    if (!text)
        return handle_return(call, -1, VIRTUAL_NVML_ERROR_INVALID_ARGUMENT);
    return handle_return(call, find(text), VIRTUAL_NVML_ERROR_NOT_FOUND);
}

static int uuid_index(const struct virtual_uuid *uuid)
{
    return virtual_uuid_position(uuid, job_layout()->uuids, job_layout()->gpu_count);
}

static int uuid_text_index(const char *text)
{
    struct virtual_uuid uuid;

    return virtual_uuid_parse(text, &uuid) ? uuid_index(&uuid) : -1;
}

int virtual_nvml_by_index(struct virtual_call *call)
{
    return handle_return(call, call->arguments[0].number, VIRTUAL_NVML_ERROR_INVALID_ARGUMENT);
}

int virtual_nvml_by_uuid(struct virtual_call *call)
{
    return handle_return_by_text(call, uuid_text_index);
}

int virtual_nvml_by_bus_id(struct virtual_call *call)
{
    return handle_return_by_text(call, virtual_pci_find);
}

/* (const nvmlUUID_t *uuid, device *out) */
int virtual_nvml_by_any_uuid(struct virtual_call *call)
{
    const struct nvml_uuid *uuid = call->arguments[0].pointer;

    if (!uuid)
        return virtual_forward(call);

    const int index = uuid->type == VIRTUAL_NVML_UUID_TYPE_BINARY
                          ? uuid_index((const struct virtual_uuid *)uuid->value)
                          : uuid_text_index(uuid->value);
    return handle_return(call, index, VIRTUAL_NVML_ERROR_NOT_FOUND);
}

/* (const char *serial, device *out). A card's GPUs all have its serial, and the first answers. */
int virtual_nvml_by_serial(struct virtual_call *call)
{
    void *const *card = call->arguments[1].pointer;

    int result = virtual_forward(call);
    if (result)
        return result;

    int index = job_layout()->card_count - 1;
    while (index >= 0 && virtual_nvml_card(virtual_nvml_handle(index)) != *card)
        index--;
    return handle_return(call, index, VIRTUAL_NVML_ERROR_NOT_FOUND);
}

/* (device, unsigned *out): its index, and the numbers that must differ as that does */
int virtual_nvml_get_index(struct virtual_call *call)
{
    int result = virtual_forward(call);

    if (!result && call_index(call) >= 0)
        *(unsigned *)call->arguments[1].pointer = call_index(call);
    return result;
}

/* (device, char *text, unsigned size). The card's has the same length, and has fitted. */
int virtual_nvml_get_uuid(struct virtual_call *call)
{
    char uuid[VIRTUAL_UUID_TEXT];

    int result = virtual_forward(call);
    if (result || call_index(call) < 0)
        return result;

    virtual_uuid_format(&job_layout()->uuids[call_index(call)], uuid);
    snprintf(call->arguments[1].pointer, (unsigned)call->arguments[2].number, "%s", uuid);
    return 0;
}

/* (device, nvmlPciInfo_t *out), from before it had the long address */
int virtual_nvml_get_pci_v1(struct virtual_call *call)
{
    struct nvml_pci *pci = call->arguments[1].pointer;
    char id[VIRTUAL_PCI_TEXT];

    int result = virtual_forward(call);
    if (result || call_index(call) < 0)
        return result;

    virtual_pci_format(call_index(call), 4, id);
    memcpy(pci->short_id, id, strlen(id) + 1);
    pci->domain = VIRTUAL_PCI_DOMAIN;
    pci->bus = virtual_pci_bus(call_index(call));
    pci->device = 0;
    return 0;
}

int virtual_nvml_get_pci(struct virtual_call *call)
{
    struct nvml_pci *pci = call->arguments[1].pointer;
    int result = virtual_nvml_get_pci_v1(call);

    if (!result && call_index(call) >= 0)
        virtual_pci_format(call_index(call), 8, pci->id);
    return result;
}

int virtual_nvml_get_extended_pci(struct virtual_call *call)
{
    struct nvml_extended_pci *pci = call->arguments[1].pointer;

    int result = virtual_forward(call);
    if (result || call_index(call) < 0)
        return result;

    virtual_pci_format(call_index(call), 8, pci->id);
    pci->domain = VIRTUAL_PCI_DOMAIN;
    pci->bus = virtual_pci_bus(call_index(call));
    pci->device = 0;
    return 0;
}

static struct nvml_memory gpu_memory(int index)
{
    const uint64_t total = job_layout()->capacity;
    const uint64_t used = virtual_table_used(virtual_job_table(), index);

    return (struct nvml_memory){.total = total, .free = total - used, .used = used};
}

/* (device, nvmlMemory_t *out) */
int virtual_nvml_get_memory(struct virtual_call *call)
{
    int result = virtual_forward(call);

    if (!result && call_index(call) >= 0)
        *(struct nvml_memory *)call->arguments[1].pointer = gpu_memory(call_index(call));
    return result;
}

int virtual_nvml_get_memory_v2(struct virtual_call *call)
{
    struct nvml_memory_v2 *out = call->arguments[1].pointer;

    int result = virtual_forward(call);
    if (result || call_index(call) < 0)
        return result;

    const struct nvml_memory memory = gpu_memory(call_index(call));
    out->total = memory.total;
    out->reserved = 0;
    out->free = memory.free;
    out->used = memory.used;
    return 0;
}

/* For (device, unsigned *count, list). Sets the count, and checks that so many fit. */
static int list_check_room(const struct virtual_call *call, int position, unsigned count)
{
    unsigned *room = call->arguments[position].pointer;

    int result = nvml_check_started(call);
    if (result)
        return result;
    if (!room)
        return VIRTUAL_NVML_ERROR_INVALID_ARGUMENT;

    const bool fits = !count || (*room >= count && call->arguments[position + 1].pointer);
    *room = count;
    return fits ? 0 : VIRTUAL_NVML_ERROR_INSUFFICIENT_SIZE;
}

static int processes_list(struct virtual_call *call, size_t entry_size)
{
    char *out = call->arguments[2].pointer;

    if (call_index(call) < 0)
        return virtual_forward(call);
    struct virtual_usage *list = calloc(VIRTUAL_MAX_PROCESSES, sizeof(*list));
    if (!list)
        return VIRTUAL_NVML_ERROR_MEMORY;

    const int count = virtual_table_list(virtual_job_table(), call_index(call), list);
    int result = list_check_room(call, 1, count);
    for (int i = 0; !result && i < count; i++) {
        /* The last two say that it runs in no MIG instance. */
        const struct nvml_process entry = {list[i].pid, list[i].bytes, UINT32_MAX, UINT32_MAX};
        memcpy(out + i * entry_size, &entry, entry_size);
    }
    free(list);
    return result;
}

int virtual_nvml_get_processes_v1(struct virtual_call *call)
{
    return processes_list(call, offsetof(struct nvml_process, gpu_instance));
}

int virtual_nvml_get_processes(struct virtual_call *call)
{
    return processes_list(call, sizeof(struct nvml_process));
}

/* For the lists of graphics and MPS processes. The job's all count as compute processes. */
int virtual_nvml_get_no_processes(struct virtual_call *call)
{
    return call_index(call) < 0 ? virtual_forward(call) : list_check_room(call, 1, 0);
}

/* (device, int count, nvmlFieldValue_t *fields) */
int virtual_nvml_get_fields(struct virtual_call *call)
{
    struct nvml_field *fields = call->arguments[2].pointer;
    int result = virtual_forward(call);

    for (int i = 0; !result && i < call->arguments[1].number; i++) {
        if (fields[i].id == VIRTUAL_NVML_FI_DEV_NVLINK_LINK_COUNT ||
            fields[i].id == VIRTUAL_NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT)
            fields[i].value = 0;
    }
    return result;
}

/* PyTorch needs the call to succeed, and all zeros mean that there is no fabric. */
static int fabric_clear(struct virtual_call *call, size_t offset)
{
    int result = virtual_forward(call);

    if (!result)
        memset((char *)call->arguments[1].pointer + offset, 0, sizeof(struct nvml_fabric));
    return result;
}

int virtual_nvml_get_fabric(struct virtual_call *call)
{
    return fabric_clear(call, 0);
}

int virtual_nvml_get_versioned_fabric(struct virtual_call *call)
{
    return fabric_clear(call, sizeof(unsigned));
}

static bool call_names_siblings(const struct virtual_call *call)
{
    const int first = call_index(call), second = virtual_nvml_index(call->arguments[1].pointer);

    return first >= 0 && second >= 0 && first != second &&
           virtual_card_index(job_layout(), first) == virtual_card_index(job_layout(), second);
}

static int number_return(const struct virtual_call *call, int position, int value)
{
    int *out = call->arguments[position].pointer;

    int result = nvml_check_started(call);
    if (result)
        return result;
    if (!out)
        return VIRTUAL_NVML_ERROR_INVALID_ARGUMENT;
    *out = value;
    return 0;
}

/* (device, peer, capability, status *out) */
int virtual_nvml_get_peer_status(struct virtual_call *call)
{
    if (call->arguments[2].number == VIRTUAL_NVML_P2P_CAPS_INDEX_NVLINK)
        return number_return(call, 3, VIRTUAL_NVML_P2P_STATUS_NOT_SUPPORTED);
    if (!call_names_siblings(call))
        return virtual_forward(call);
    return number_return(call, 3,
                         virtual_peers_are_offered() ? 0 : VIRTUAL_NVML_P2P_STATUS_NOT_SUPPORTED);
}

/* (device, peer, level *out). The GPUs of a card look as if they shared a PCIe switch. */
int virtual_nvml_get_common_ancestor(struct virtual_call *call)
{
    if (!call_names_siblings(call))
        return virtual_forward(call);
    return number_return(call, 2, VIRTUAL_NVML_TOPOLOGY_SINGLE);
}

/* (device, peer, int *out) */
int virtual_nvml_on_same_board(struct virtual_call *call)
{
    return call_names_siblings(call) ? number_return(call, 2, 0) : virtual_forward(call);
}

/* For (..., unsigned *count, device *list), where a count of 0 asks how many there are. */
static int gpus_return(const struct virtual_call *call, int position, uint64_t gpus)
{
    const unsigned *room = call->arguments[position].pointer;
    void **list = call->arguments[position + 1].pointer;

    if (room && !*room)
        return number_return(call, position, __builtin_popcountll(gpus));

    int result = list_check_room(call, position, __builtin_popcountll(gpus));
    for (int index = 0; !result && index < VIRTUAL_MAX_GPUS; index++) {
        if (gpus >> index & 1)
            *list++ = virtual_nvml_handle(index);
    }
    return result;
}

/* (device, level, unsigned *count, device *list) */
int virtual_nvml_get_nearest(struct virtual_call *call)
{
    const int own = call_index(call);
    uint64_t nearest = 0;

    if (own < 0)
        return virtual_forward(call);

    for (int index = 0; index < job_layout()->gpu_count; index++) {
        int level = VIRTUAL_NVML_TOPOLOGY_SINGLE;
        if (virtual_card_index(job_layout(), index) != virtual_card_index(job_layout(), own))
            VIRTUAL_CALL_SIBLING(call, "nvmlDeviceGetTopologyCommonAncestor",
                                 {.pointer = virtual_nvml_card(virtual_nvml_handle(own))},
                                 {.pointer = virtual_nvml_card(virtual_nvml_handle(index))},
                                 {.pointer = &level});
        if (index != own && level <= call->arguments[1].number)
            nearest |= UINT64_C(1) << index;
    }
    return gpus_return(call, 2, nearest);
}

/* (unsigned cpu, unsigned *count, device *list) */
int virtual_nvml_get_near_cpu(struct virtual_call *call)
{
    void *cards[VIRTUAL_MAX_GPUS] = {NULL};
    unsigned card_count = VIRTUAL_MAX_GPUS;
    uint64_t near = 0;

    int result = VIRTUAL_CALL_SIBLING(call, call->function->name, call->arguments[0],
                                      {.pointer = &card_count}, {.pointer = cards});
    if (result)
        return result;

    for (int index = 0; index < job_layout()->gpu_count; index++) {
        const void *card = virtual_nvml_card(virtual_nvml_handle(index));
        for (unsigned i = 0; i < card_count; i++)
            near |= (uint64_t)(cards[i] == card) << index;
    }
    return gpus_return(call, 1, near);
}

/* For questions about NVLink, which get the answer of a GPU that has none. */
int virtual_nvml_refuse(struct virtual_call *call)
{
    int result = nvml_check_started(call);

    return result ? result : VIRTUAL_NVML_ERROR_NOT_SUPPORTED;
}
