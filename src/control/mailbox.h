/* Messages that other ranks' RPC servers have left with this one. */
#ifndef TUTTI_CONTROL_MAILBOX_H
#define TUTTI_CONTROL_MAILBOX_H

#include "control/rpc.h"

#include <pthread.h>

/* A message is a question to TUTTI_RPC_MAIL that starts with a uint32_t, its subject. The
 * answer is empty if it could not be kept. */
struct tutti_mailbox {
    struct tutti_rpc_handler handler;
    pthread_mutex_t lock;
    struct tutti_mail *messages; /* oldest first */
};

void tutti_mailbox_open(struct tutti_mailbox *mailbox, struct tutti_rpc *rpc);
void tutti_mailbox_close(struct tutti_mailbox *mailbox, struct tutti_rpc *rpc);

/* Takes out the oldest message of that sender, size and subject, which `message` starts with. */
bool tutti_mailbox_take(struct tutti_mailbox *mailbox, int from, void *message, size_t size);

#endif
