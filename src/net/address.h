/* Which host this is, and through which interface other hosts reach it. */
#ifndef TUTTI_NET_ADDRESS_H
#define TUTTI_NET_ADDRESS_H

#include "base/error.h"

#include <stdint.h>

struct sockaddr;
struct sockaddr_storage;

enum {
    TUTTI_INTERFACE_NAME = 16
};

/* An IP address and a port, as they travel between hosts. */
struct tutti_endpoint {
    uint16_t version; /* 4 or 6, or 0 for none */
    uint16_t port;
    uint8_t bytes[16];
};

struct tutti_interface {
    char name[TUTTI_INTERFACE_NAME];
    unsigned index; /* only if the address is link-local */
    struct tutti_endpoint address;
};

struct tutti_endpoint_text {
    char text[64];
};

/* Threads have one identity if they share a kernel, a network namespace and NCCL_HOSTID. */
tutti_status tutti_host_identity(uint64_t *identity, tutti_error *err);

/* Follows NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. */
tutti_status tutti_interface_choose(struct tutti_interface *interface, tutti_error *err);

/* Whether this host has run out of something, such as descriptors or memory. */
bool tutti_errnum_is_lack(int errnum);

/* Describes a failed call, and tells a lack of resources (TUTTI_E_SYSTEM) from a network that is
 * not there to be used (TUTTI_E_USAGE). */
tutti_status tutti_network_fail(tutti_error *err, int errnum, const char *doing);

/* "10.0.0.1:80" or "[::1]:80"; with port 0, the address alone. */
struct tutti_endpoint_text tutti_endpoint_print(const struct tutti_endpoint *endpoint);

/* A link-local address is taken to be on the link of interface `index`. Returns the size. */
unsigned tutti_endpoint_unpack(const struct tutti_endpoint *endpoint, unsigned index,
                               struct sockaddr_storage *address);
struct tutti_endpoint tutti_endpoint_pack(const struct sockaddr *address);

/* The other end of a socket that is connected or connecting. Returns whether there is one. */
bool tutti_endpoint_of_peer(int fd, struct tutti_endpoint *endpoint);

/* Whatever their ports. */
bool tutti_endpoints_share_address(const struct tutti_endpoint *a, const struct tutti_endpoint *b);

/* 0 if it is not known. */
int tutti_interface_mtu(const struct tutti_interface *interface);

#endif
