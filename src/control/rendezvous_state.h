/* What a rendezvous server learns from its ranks, and what it makes of that. It does no I/O. */
#ifndef TUTTI_CONTROL_RENDEZVOUS_STATE_H
#define TUTTI_CONTROL_RENDEZVOUS_STATE_H

#include "control/rendezvous.h"

struct tutti_rendezvous_state {
    struct tutti_reply reply; /* the next; its verdict is the communicator's */
    struct tutti_hello first; /* what the later ones must agree with */
    int greeted, reported;
    /* By rank, once one has come. */
    uint64_t *identities;
    struct tutti_peer_address *peer_addresses;
    uint16_t *host_of;
    uint16_t *first_rank; /* by host */
};

tutti_status tutti_rendezvous_state_open(struct tutti_rendezvous_state *state, tutti_error *err);
void tutti_rendezvous_state_close(struct tutti_rendezvous_state *state);

/* Each may move the reply on to the next stage, or give it a verdict. */
void tutti_rendezvous_state_on_hello(struct tutti_rendezvous_state *state,
                                     struct tutti_hello *hello);
void tutti_rendezvous_state_on_report(struct tutti_rendezvous_state *state, int rank,
                                      struct tutti_report *report);

/* Keeps the first. */
void tutti_rendezvous_state_fail(struct tutti_rendezvous_state *state, const tutti_error *cause);

/* The table that follows the first reply of the present stage. */
const void *tutti_rendezvous_state_table(const struct tutti_rendezvous_state *state, size_t *size);

#endif
