#include "control/mailbox.h"

#include "base/sys.h"

#include <stdlib.h>
#include <string.h>

struct tutti_mail {
    struct tutti_mail *next;
    int from;
    size_t size;
    char bytes[];
};

static size_t mailbox_keep(struct tutti_rpc_handler *handler, int from, const void *message,
                           size_t size, void *answer)
{
    struct tutti_mailbox *mailbox = (struct tutti_mailbox *)handler;
    tutti_error ignored;
    struct tutti_mail *mail = tutti_sys_alloc(sizeof(*mail) + size, &ignored), **end;
    if (!mail)
        return 0;
    mail->from = from;
    mail->size = size;
    memcpy(mail->bytes, message, size);
    pthread_mutex_lock(&mailbox->lock);
    for (end = &mailbox->messages; *end;)
        end = &(*end)->next;
    *end = mail;
    pthread_mutex_unlock(&mailbox->lock);
    *(char *)answer = true;
    return 1;
}

void tutti_mailbox_open(struct tutti_mailbox *mailbox, struct tutti_rpc *rpc)
{
    *mailbox = (struct tutti_mailbox){{mailbox_keep, .number = TUTTI_RPC_MAIL},
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    tutti_rpc_register(rpc, &mailbox->handler);
}

void tutti_mailbox_close(struct tutti_mailbox *mailbox, struct tutti_rpc *rpc)
{
    tutti_rpc_unregister(rpc, &mailbox->handler);
    for (struct tutti_mail *mail; (mail = mailbox->messages); free(mail))
        mailbox->messages = mail->next;
}

bool tutti_mailbox_take(struct tutti_mailbox *mailbox, int from, void *message, size_t size)
{
    struct tutti_mail **place = &mailbox->messages, *mail;
    pthread_mutex_lock(&mailbox->lock);
    while ((mail = *place) && (mail->from != from || mail->size != size ||
                               memcmp(mail->bytes, message, sizeof(uint32_t)) != 0))
        place = &mail->next;
    if (mail) {
        *place = mail->next;
        memcpy(message, mail->bytes, size);
    }
    pthread_mutex_unlock(&mailbox->lock);
    bool found = mail;
    free(mail);
    return found;
}
