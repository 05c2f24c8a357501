/* What travels between hosts: some requests for one rank, or the answers to all of those, in the
 * same order. Each entry is a request, and then the data that goes its way. A kernel's threads make
 * many small requests, and a packet costs more than all that it carries. */
#ifndef TUTTI_RMA_PACKET_H
#define TUTTI_RMA_PACKET_H

#include "base/sys.h"
#include "rma/request.h"

enum {
    TUTTI_RMA_PACKET_REQUESTS = 32,
    TUTTI_RMA_ALIGNMENT = 16, /* of an entry and its data: the largest element */
};

struct tutti_rma_packet {
    uint16_t from; /* a rank */
    uint8_t is_answer, count;
    _Alignas(TUTTI_RMA_ALIGNMENT) char entries[];
};

struct tutti_rma_entry {
    struct tutti_rma_request request;
    _Alignas(TUTTI_RMA_ALIGNMENT) char data[];
};

enum {
    TUTTI_RMA_LARGEST_PACKET = sizeof(struct tutti_rma_packet) + TUTTI_RMA_PACKET_BYTES +
                               TUTTI_RMA_PACKET_REQUESTS * sizeof(struct tutti_rma_entry),
};

/* What its data takes. The requests of a packet take at most TUTTI_RMA_PACKET_BYTES together. */
static inline size_t tutti_rma_request_room(const struct tutti_rma_request *request)
{
    return tutti_round_up(tutti_rma_request_bytes(request), TUTTI_RMA_ALIGNMENT);
}

static inline size_t tutti_rma_entry_bytes(const struct tutti_rma_request *request, bool is_answer)
{
    const bool has_data = (request->verb == TUTTI_RMA_PUT) != is_answer;

    return sizeof(struct tutti_rma_entry) + (has_data ? tutti_rma_request_room(request) : 0);
}

/* Writes the entry at *end, and moves *end past it. The caller fills in the data. */
static inline struct tutti_rma_entry *
tutti_rma_entry_append(char **end, const struct tutti_rma_request *request, bool is_answer)
{
    struct tutti_rma_entry *entry = (struct tutti_rma_entry *)*end;

    *end += tutti_rma_entry_bytes(request, is_answer);
    memset(*end - TUTTI_RMA_ALIGNMENT, 0, TUTTI_RMA_ALIGNMENT); /* the data's padding is sent too */
    entry->request = *request;
    return entry;
}

/* Finds the entries of a packet of `size` bytes. Returns false if they break the rules above. */
bool tutti_rma_packet_split(struct tutti_rma_packet *packet, size_t size,
                            struct tutti_rma_entry *entries[TUTTI_RMA_PACKET_REQUESTS]);

#endif
