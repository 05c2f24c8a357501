/* IP interfaces, and their flow control. These are questions to the kernel: nothing is sent. */
#include "machine/probes.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/dcbnl.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

static void add_address(const struct ifaddrs *entry, json_t *addresses)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    const struct sockaddr_in *v4 = (const void *)entry->ifa_addr;
    const struct sockaddr_in6 *v6 = (const void *)entry->ifa_addr;
    char text[INET6_ADDRSTRLEN];
    if ((family != AF_INET && family != AF_INET6) ||
        !inet_ntop(family, family == AF_INET ? (const void *)&v4->sin_addr : &v6->sin6_addr, text,
                   sizeof(text)))
        return;

    json_t *address = tutti_add(addresses);
    tutti_put_str(address, "interface", entry->ifa_name);
    tutti_put_str(address, "address", text);
    tutti_put_bool(address, "running", entry->ifa_flags & IFF_RUNNING);
}

/* In the order of getifaddrs(), which is the order in which NCCL tries them. */
void tutti_probe_network(const struct tutti_request *request, json_t *facts)
{
    (void)request;
    struct ifaddrs *entries;
    if (getifaddrs(&entries))
        return;

    json_t *addresses = tutti_array(facts, "addresses");
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        add_address(entry, addresses);
    freeifaddrs(entries);
}

static void probe_pause(int fd, const char *interface, json_t *port)
{
    struct ethtool_pauseparam pause = {.cmd = ETHTOOL_GPAUSEPARAM};
    struct ifreq request = {.ifr_data = (void *)&pause};
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    if (!ioctl(fd, SIOCETHTOOL, &request))
        tutti_put_bool(port, "pause", pause.rx_pause || pause.tx_pause);
}

static const struct rtattr *network_attribute(const void *start, int length, int type)
{
    for (const struct rtattr *at = start; RTA_OK(at, length); at = RTA_NEXT(at, length))
        if ((at->rta_type & NLA_TYPE_MASK) == type)
            return at;
    return NULL;
}

static void probe_pfc(int fd, const char *interface, json_t *port)
{
    struct message {
        struct nlmsghdr header;
        struct dcbmsg dcb;
        struct rtattr first;
        char rest[8192];
    } message = {.header = {.nlmsg_type = RTM_GETDCB, .nlmsg_flags = NLM_F_REQUEST},
                 .dcb = {.cmd = DCB_CMD_IEEE_GET},
                 .first = {.rta_type = DCB_ATTR_IFNAME, .rta_len = RTA_LENGTH(IFNAMSIZ)}};
    int start = offsetof(struct message, first);

    message.header.nlmsg_len = start + message.first.rta_len;
    snprintf(message.rest, IFNAMSIZ, "%s", interface);
    if (send(fd, &message, message.header.nlmsg_len, 0) < 0)
        return;

    ssize_t got = recv(fd, &message, sizeof(message), MSG_DONTWAIT); /* answered within send() */
    if (got < start || message.header.nlmsg_type != RTM_GETDCB)
        return;

    const struct rtattr *ieee =
        network_attribute((char *)&message + start, got - start, DCB_ATTR_IEEE);
    const struct rtattr *pfc =
        ieee ? network_attribute(RTA_DATA(ieee), RTA_PAYLOAD(ieee), DCB_ATTR_IEEE_PFC) : NULL;
    if (pfc && RTA_PAYLOAD(pfc) > offsetof(struct ieee_pfc, pfc_en))
        tutti_put_bool(port, "pfc",
                       ((const char *)RTA_DATA(pfc))[offsetof(struct ieee_pfc, pfc_en)]);
}

void tutti_probe_flow_control(const char *interface, json_t *port)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0)
        return;
    probe_pause(fd, interface, port);
    probe_pfc(fd, interface, port);
    close(fd);
}
