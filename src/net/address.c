#include "net/address.h"

#include "base/config.h"
#include "base/hash.h"
#include "base/parse.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Containers on one kernel may have names of their own, so the host's name is the last resort. */
static tutti_status name_kernel(char *name, size_t size, tutti_error *err)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT && errno != EACCES)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "read this host's boot id");

    if (fd < 0 || read(fd, name, size) <= 0)
        gethostname(name, size);
    if (fd >= 0)
        close(fd);
    return TUTTI_OK;
}

tutti_status tutti_host_identity(uint64_t *identity, tutti_error *err)
{
    const char *given = tutti_config_get("NCCL_HOSTID");
    char kernel[256] = "";
    struct stat network;
    if (name_kernel(kernel, sizeof(kernel), err))
        return TUTTI_E_SYSTEM;

    *identity = tutti_hash(TUTTI_HASH_START, kernel, sizeof(kernel));
    if (!stat("/proc/thread-self/ns/net", &network) || !stat("/proc/self/ns/net", &network))
        *identity = tutti_hash(*identity, &network.st_ino, sizeof(network.st_ino));
    if (given)
        *identity = tutti_hash(*identity, given, strlen(given));
    return TUTTI_OK;
}

static bool is_link_local(const struct tutti_endpoint *endpoint)
{
    return endpoint->version == 6 && endpoint->bytes[0] == 0xfe &&
           (endpoint->bytes[1] & 0xc0) == 0x80;
}

/* Lower is better, and -1 is unfit. With no list the order is NCCL's, but an interface that has
 * only a link-local address comes after those that have a real one. */
static int address_rate(const struct ifaddrs *entry, const char *list, int version)
{
    static const char *const by_default[] = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
    const unsigned running = IFF_UP | IFF_RUNNING;
    struct tutti_endpoint address = tutti_endpoint_pack(entry->ifa_addr);
    int place = 0;
    if (!address.version || (version && address.version != version) ||
        (entry->ifa_flags & running) != running ||
        !tutti_name_passes_filter(list, entry->ifa_name, TUTTI_NO_PORTS))
        return -1;

    while (!list && !tutti_name_passes_filter(by_default[place], entry->ifa_name, TUTTI_NO_PORTS))
        place++;

    if (is_link_local(&address))
        return 4 * (place ? place : 1) + 2;
    return 4 * place + (address.version == 6);
}

static tutti_status read_version(int *version, tutti_error *err)
{
    const char *family = tutti_config_get("NCCL_SOCKET_FAMILY");
    if (!family)
        *version = 0;
    else if (!strcmp(family, "AF_INET"))
        *version = 4;
    else if (!strcmp(family, "AF_INET6"))
        *version = 6;
    else
        *version = -1;

    if (*version < 0)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "NCCL_SOCKET_FAMILY must be AF_INET or AF_INET6");
    return TUTTI_OK;
}

static tutti_status address_refuse(const char *list, int version, tutti_error *err)
{
    const char *kind = "IP";
    if (version == 4)
        kind = "IPv4";
    else if (version == 6)
        kind = "IPv6";

    if (list)
        tutti_error_set(err, TUTTI_E_USAGE, 0,
                        "NCCL_SOCKET_IFNAME=%.200s matches no running interface with an %s address",
                        list, kind);
    else
        tutti_error_set(err, TUTTI_E_USAGE, 0, "no running interface has an %s address", kind);

    tutti_text_make_printable(err->text, sizeof(err->text));
    return TUTTI_E_USAGE;
}

bool tutti_errnum_is_lack(int errnum)
{
    return errnum == EMFILE || errnum == ENFILE || errnum == ENOMEM || errnum == ENOBUFS ||
           errnum == ENOSPC || errnum == EADDRINUSE;
}

tutti_status tutti_network_fail(tutti_error *err, int errnum, const char *doing)
{
    const tutti_status status = tutti_errnum_is_lack(errnum) ? TUTTI_E_SYSTEM : TUTTI_E_USAGE;

    return tutti_fail(err, status, errnum, "%s", doing);
}

tutti_status tutti_interface_choose(struct tutti_interface *interface, tutti_error *err)
{
    const char *list = tutti_config_get("NCCL_SOCKET_IFNAME");
    struct ifaddrs *all;
    int version, best = -1;
    if (read_version(&version, err))
        return TUTTI_E_USAGE;
    if (getifaddrs(&all))
        return tutti_network_fail(err, errno, "list the network interfaces");

    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        int rating = address_rate(entry, list, version);
        if (rating < 0 || (best >= 0 && rating >= best))
            continue;
        best = rating;
        *interface = (struct tutti_interface){.address = tutti_endpoint_pack(entry->ifa_addr)};
        snprintf(interface->name, sizeof(interface->name), "%s", entry->ifa_name);
        if (interface->address.version == 6)
            interface->index = ((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_scope_id;
    }

    freeifaddrs(all);
    return best < 0 ? address_refuse(list, version, err) : TUTTI_OK;
}

struct tutti_endpoint_text tutti_endpoint_print(const struct tutti_endpoint *endpoint)
{
    struct tutti_endpoint_text printed;
    char address[INET6_ADDRSTRLEN];
    inet_ntop(endpoint->version == 6 ? AF_INET6 : AF_INET, endpoint->bytes, address,
              sizeof(address));
    if (!endpoint->port)
        snprintf(printed.text, sizeof(printed.text), "%s", address);
    else
        snprintf(printed.text, sizeof(printed.text), endpoint->version == 6 ? "[%s]:%u" : "%s:%u",
                 address, endpoint->port);

    return printed;
}

unsigned tutti_endpoint_unpack(const struct tutti_endpoint *endpoint, unsigned index,
                               struct sockaddr_storage *address)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6,
                               .sin6_port = four.sin_port,
                               .sin6_scope_id = is_link_local(endpoint) ? index : 0};

    memcpy(&four.sin_addr, endpoint->bytes, sizeof(four.sin_addr));
    memcpy(&six.sin6_addr, endpoint->bytes, sizeof(six.sin6_addr));
    socklen_t size = endpoint->version == 6 ? sizeof(six) : sizeof(four);
    memcpy(address, endpoint->version == 6 ? (void *)&six : (void *)&four, size);
    return size;
}

struct tutti_endpoint tutti_endpoint_pack(const struct sockaddr *address)
{
    struct tutti_endpoint endpoint = {0};
    if (address && address->sa_family == AF_INET) {
        const struct sockaddr_in *four = (const void *)address;
        endpoint = (struct tutti_endpoint){.version = 4, .port = ntohs(four->sin_port)};
        memcpy(endpoint.bytes, &four->sin_addr, sizeof(four->sin_addr));
    } else if (address && address->sa_family == AF_INET6) {
        const struct sockaddr_in6 *six = (const void *)address;
        endpoint = (struct tutti_endpoint){.version = 6, .port = ntohs(six->sin6_port)};
        memcpy(endpoint.bytes, &six->sin6_addr, sizeof(six->sin6_addr));
    }

    return endpoint;
}

/* getpeername() refuses a socket that is still connecting. */
bool tutti_endpoint_of_peer(int fd, struct tutti_endpoint *endpoint)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof(address);

    /* The option takes only the exact size, which is that of the socket's own address. */
    if (getsockname(fd, (struct sockaddr *)&address, &size) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &address, &size))
        return false;

    *endpoint = tutti_endpoint_pack((struct sockaddr *)&address);
    return true;
}

bool tutti_endpoints_share_address(const struct tutti_endpoint *a, const struct tutti_endpoint *b)
{
    return a->version == b->version && !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

int tutti_interface_mtu(const struct tutti_interface *interface)
{
    struct ifreq request = {0};

    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface->name);
    const int mtu = ioctl(fd, SIOCGIFMTU, &request) ? 0 : request.ifr_mtu;
    close(fd);
    return mtu;
}
