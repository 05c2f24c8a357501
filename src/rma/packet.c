#include "rma/packet.h"

static bool request_is_sound(const struct tutti_rma_request *request)
{
    if (!request->size || request->verb > TUTTI_RMA_UPDATE)
        return false;
    return request->verb == TUTTI_RMA_UPDATE ||
           request->count - 1 < TUTTI_RMA_PACKET_BYTES / request->size;
}

bool tutti_rma_packet_split(struct tutti_rma_packet *packet, size_t size,
                            struct tutti_rma_entry *entries[TUTTI_RMA_PACKET_REQUESTS])
{
    size_t end = sizeof(*packet), room = 0;

    if (size < end || packet->count > TUTTI_RMA_PACKET_REQUESTS)
        return false;

    for (int i = 0; i < packet->count; i++) {
        entries[i] = (struct tutti_rma_entry *)((char *)packet + end);
        if (size - end < sizeof(*entries[i]) || !request_is_sound(&entries[i]->request))
            return false;

        end += tutti_rma_entry_bytes(&entries[i]->request, packet->is_answer);
        room += tutti_rma_request_room(&entries[i]->request);
        if (end > size)
            return false;
    }
    return end == size && room <= TUTTI_RMA_PACKET_BYTES;
}
