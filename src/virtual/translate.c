#include "virtual/translate.h"

#include "virtual/devices.h"
#include "virtual/handles.h"

#include <stdlib.h>
#include <string.h>

/* The copies that one call needs. No function has more than one argument with structures. */
struct copies {
    char *original;   /* the program's */
    char *translated; /* twice `size`: the real call gets the first half, and the second is kept */
    size_t size;
    struct cu_access *access; /* the list within an allocation node */
    bool failed;
};

int virtual_location_device(const struct cu_location *location)
{
    if (!location || location->type != VIRTUAL_CU_MEM_LOCATION_TYPE_DEVICE)
        return -1;
    return virtual_device_exists(location->id) ? location->id : -1;
}

const union virtual_argument *virtual_call_argument(const struct virtual_call *call,
                                                    enum virtual_argument_kind kind)
{
    for (int i = 0; i < VIRTUAL_ARGUMENTS; i++) {
        if (call->function->rules[i].kind == kind)
            return &call->arguments[i];
    }
    return NULL;
}

int virtual_call_device(const struct virtual_call *call)
{
    const union virtual_argument *argument = virtual_call_argument(call, VIRTUAL_DEVICE);

    if (argument)
        return virtual_device_exists(argument->number) ? argument->number : -1;

    argument = virtual_call_argument(call, VIRTUAL_LOCATION);
    if (argument)
        return virtual_location_device(&argument->location);

    argument = virtual_call_argument(call, VIRTUAL_LOCATIONS);
    return argument ? virtual_location_device(argument->pointer) : -1;
}

static void location_translate(struct cu_location *location)
{
    if (location->type == VIRTUAL_CU_MEM_LOCATION_TYPE_DEVICE)
        location->id = virtual_device_card(location->id);
}

size_t virtual_access_translate(struct cu_access *list, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        struct cu_access entry = list[i];
        size_t same = 0;

        location_translate(&entry.location);
        while (same < kept &&
               memcmp(&list[same].location, &entry.location, sizeof(entry.location)) != 0)
            same++;
        if (same == kept)
            list[kept++] = entry;
        else if (list[same].flags < entry.flags)
            list[same].flags = entry.flags;
    }
    return kept;
}

/* An alias is an address that nothing else can have, so it is recognised wherever it stands. */
static void contexts_translate(void *structure, size_t size)
{
    void **words = structure;

    for (size_t i = 0; i < size / sizeof(*words); i++)
        words[i] = virtual_handle_to_context(words[i]);
}

static void operand_translate(struct cu_copy_operand *operand)
{
    if (operand->type == VIRTUAL_CU_MEMCPY_OPERAND_TYPE_POINTER)
        location_translate(&operand->hint);
}

static void array_mapping_translate(struct cu_array_mapping *mapping)
{
    const unsigned devices = mapping->device_mask;

    mapping->device_mask = 0;
    for (int device = 0; device < 32 && device < virtual_devices.count; device++) {
        if (devices >> device & 1)
            mapping->device_mask |= 1U << virtual_device_card(device);
    }
}

static void alloc_node_translate(struct cu_alloc_node *node, struct copies *copies)
{
    location_translate(&node->pool.location);
    if (!node->access || !node->access_count)
        return;

    copies->access = calloc(node->access_count, sizeof(*node->access));
    if (!copies->access) {
        copies->failed = true;
        return;
    }
    memcpy(copies->access, node->access, node->access_count * sizeof(*node->access));
    node->access = copies->access;
    node->access_count = virtual_access_translate(node->access, node->access_count);
}

/* A host node's data is the program's own, and may well be a context's handle. */
static void graph_node_translate(struct cu_graph_node *node, struct copies *copies)
{
    const int skipped = node->type == VIRTUAL_CU_GRAPH_NODE_TYPE_HOST ? 2 : 0;

    if (node->type == VIRTUAL_CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        alloc_node_translate(&node->alloc, copies);
    else
        contexts_translate(node->words + skipped, sizeof(node->words) - skipped * sizeof(uint64_t));
}

static const size_t structure_sizes[VIRTUAL_KIND_COUNT] = {
    [VIRTUAL_LOCATIONS] = sizeof(struct cu_location),
    [VIRTUAL_ALLOCATION_PROPERTIES] = sizeof(struct cu_allocation_properties),
    [VIRTUAL_POOL_PROPERTIES] = sizeof(struct cu_pool_properties),
    [VIRTUAL_COPY_ATTRIBUTES] = sizeof(struct cu_copy_attributes),
    [VIRTUAL_BATCH_COPIES] = sizeof(struct cu_batch_copy),
    [VIRTUAL_DRIVER_PEER_COPY] = CU_PEER_COPY_SIZE,
    [VIRTUAL_RUNTIME_PEER_COPY] = sizeof(struct cuda_peer_copy),
    [VIRTUAL_ARRAY_MAPPINGS] = sizeof(struct cu_array_mapping),
    [VIRTUAL_KERNEL_NODE] = CU_KERNEL_NODE_SIZE,
    [VIRTUAL_MEM_OP_NODE] = CU_MEM_OP_NODE_SIZE,
    [VIRTUAL_ALLOC_NODE] = sizeof(struct cu_alloc_node),
    [VIRTUAL_GRAPH_NODE] = sizeof(struct cu_graph_node),
};

static void structure_translate(enum virtual_argument_kind kind, void *structure,
                                struct copies *copies)
{
    struct cu_copy_attributes *attributes = structure;
    struct cu_batch_copy *batch_copy = structure;
    struct cuda_peer_copy *peer_copy = structure;

    switch (kind) {
    case VIRTUAL_LOCATIONS:
        location_translate(structure);
        break;
    case VIRTUAL_ALLOCATION_PROPERTIES:
        location_translate(&((struct cu_allocation_properties *)structure)->location);
        break;
    case VIRTUAL_POOL_PROPERTIES:
        location_translate(&((struct cu_pool_properties *)structure)->location);
        break;
    case VIRTUAL_COPY_ATTRIBUTES:
        location_translate(&attributes->source);
        location_translate(&attributes->target);
        break;
    case VIRTUAL_BATCH_COPIES:
        operand_translate(&batch_copy->source);
        operand_translate(&batch_copy->target);
        break;
    case VIRTUAL_RUNTIME_PEER_COPY:
        peer_copy->source_device = virtual_device_card(peer_copy->source_device);
        peer_copy->target_device = virtual_device_card(peer_copy->target_device);
        break;
    case VIRTUAL_ARRAY_MAPPINGS:
        array_mapping_translate(structure);
        break;
    case VIRTUAL_ALLOC_NODE:
        alloc_node_translate(structure, copies);
        break;
    case VIRTUAL_GRAPH_NODE:
        graph_node_translate(structure, copies);
        break;
    default:
        contexts_translate(structure, structure_sizes[kind]);
    }
}

static void *structures_copy(enum virtual_argument_kind kind, void *original, size_t count,
                             struct copies *copies)
{
    const size_t size = structure_sizes[kind];

    if (!original || !count)
        return original;

    copies->translated = calloc(2 * count, size);
    if (!copies->translated) {
        copies->failed = true;
        return NULL;
    }
    copies->original = original;
    copies->size = count * size;

    memcpy(copies->translated, original, copies->size);
    for (size_t i = 0; i < count; i++)
        structure_translate(kind, copies->translated + i * size, copies);
    memcpy(copies->translated + copies->size, copies->translated, copies->size);
    return copies->translated;
}

/* Some structures also return something. Only what the real call wrote reaches the program's, which
 * may be constant. */
static void copies_release(struct copies *copies)
{
    const char *before = copies->translated + copies->size;

    for (size_t at = 0; at + sizeof(uint64_t) <= copies->size; at += sizeof(uint64_t)) {
        if (memcmp(copies->translated + at, before + at, sizeof(uint64_t)) != 0)
            memcpy(copies->original + at, copies->translated + at, sizeof(uint64_t));
    }
    free(copies->translated);
    free(copies->access);
}

static void argument_translate(union virtual_argument *arguments, int position,
                               struct virtual_argument_rule rule, struct copies *copies)
{
    union virtual_argument *argument = &arguments[position];

    switch (rule.kind) {
    case VIRTUAL_DEVICE:
        argument->number = virtual_device_card(argument->number);
        break;
    case VIRTUAL_CONTEXT:
        argument->pointer = virtual_handle_to_context(argument->pointer);
        break;
    case VIRTUAL_LOCATION:
        location_translate(&argument->location);
        break;
    case VIRTUAL_NVML_DEVICE:
        argument->pointer = virtual_nvml_card(argument->pointer);
        break;
    default:
        argument->pointer =
            structures_copy(rule.kind, argument->pointer,
                            rule.is_list ? (unsigned)arguments[rule.count_at].number : 1, copies);
    }
}

int virtual_forward(struct virtual_call *call)
{
    const struct virtual_argument_rule *rules = call->function->rules;
    union virtual_argument arguments[VIRTUAL_ARGUMENTS];
    struct copies copies = {0};
    int *returned_device = NULL;

    memcpy(arguments, call->arguments, sizeof(arguments));
    for (int i = 0; i < VIRTUAL_ARGUMENTS; i++) {
        if (rules[i].kind == VIRTUAL_DEVICE_OUT)
            returned_device = arguments[i].pointer;
        else if (rules[i].kind != VIRTUAL_UNCHANGED)
            argument_translate(arguments, i, rules[i], &copies);
    }

    int result =
        copies.failed ? VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY : virtual_call_with(call, arguments);
    if (!result && returned_device)
        *returned_device = virtual_card_device(*returned_device);
    if (copies.translated)
        copies_release(&copies);
    return result;
}
