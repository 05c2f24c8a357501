/* UCX's library, and how it is configured. */
#ifndef TUTTI_NET_UCX_CALLS_H
#define TUTTI_NET_UCX_CALLS_H

#include "net/address.h"

#include <ucp/api/ucp.h>

/* clang-format off */
#define TUTTI_UCX_CALLS(X)        \
    X(ucp_get_version)            \
    X(ucp_config_read)            \
    X(ucp_config_modify)          \
    X(ucp_config_release)         \
    X(ucp_init_version)           \
    X(ucp_cleanup)                \
    X(ucp_worker_create)          \
    X(ucp_worker_destroy)         \
    X(ucp_worker_get_address)     \
    X(ucp_worker_release_address) \
    X(ucp_worker_progress)        \
    X(ucp_worker_flush_nbx)       \
    X(ucp_worker_get_efd)         \
    X(ucp_worker_arm)             \
    X(ucp_ep_create)              \
    X(ucp_ep_close_nbx)           \
    X(ucp_ep_flush_nbx)           \
    X(ucp_ep_print_info)          \
    X(ucp_tag_send_nbx)           \
    X(ucp_tag_recv_nbx)           \
    X(ucp_tag_probe_nb)           \
    X(ucp_request_cancel)         \
    X(ucp_request_free)           \
    X(ucs_status_string)
/* clang-format on */

struct tutti_ucx_calls {
#define X(name) __typeof__(name) *name;
    TUTTI_UCX_CALLS(X)
#undef X
};

/* Valid once a context has been made, and only for the calling thread. */
const struct tutti_ucx_calls *tutti_ucx(void);

/* What all workers on one interface share. */
struct tutti_ucx_context {
    ucp_context_h handle;
    /* An epoll descriptor that nobody waits on. It only lists the workers' own descriptors, and
     * saves each of them one. */
    int listing;
    /* The rest belongs to ucx_calls.c. */
    struct tutti_endpoint address;
    int references;
    struct tutti_ucx_context *next;
};

/* NULL on failure, which is a TUTTI_E_SYSTEM. */
struct tutti_ucx_context *tutti_ucx_context_retain(const struct tutti_interface *interface,
                                                   bool uses_cuda, tutti_error *err);
void tutti_ucx_context_release(struct tutti_ucx_context *context);

#endif
