#include "bench/link/port.h"

#include "base/files.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#define RDMA_FOLDER "/sys/class/infiniband"

/* By ioctl, since sysfs may show another network namespace's interfaces. */
static double interface_gbps(const char *name)
{
    struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&settings};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    int32_t megabits = ioctl(fd, SIOCETHTOOL, &request) ? 0 : ethtool_cmd_speed(&settings);
    close(fd);
    return megabits > 0 ? megabits / 1e3 : 0;
}

/* Of "mlx5_0:1", whose file says "400 Gb/sec (4X NDR)". */
static double rdma_gbps(const char *device)
{
    const char **parts = tutti_split(device, ":");
    const char *rate = tutti_read(RDMA_FOLDER, tutti_text("%s/ports/%s/rate", parts[0], parts[1]));
    return rate ? strtod(rate, NULL) : 0;
}

/* Several lanes may share a port. Beside RDMA, a TCP lane carries no bulk data. */
void link_port_describe(struct link_port *port)
{
    const char **lanes = tutti_split(port->transport, ", ");
    const char *counted[sizeof(port->transport)] = {NULL}, **next = counted;
    double tcp = 0, rdma = 0;

    gethostname(port->hostname, sizeof(port->hostname) - 1);
    for (TUTTI_WORDS(lane, lanes)) {
        const char *device = tutti_match(lane, "/([^/:]+:\\d+)$");
        if (tutti_starts(lane, "tcp/")) {
            tcp += interface_gbps(lane + sizeof("tcp"));
        } else if (device && !tutti_among(device, counted)) {
            *next++ = device;
            rdma += rdma_gbps(device);
        }
    }

    port->uses_rdma = next > counted;
    port->nominal_gbps = port->uses_rdma ? rdma : tcp;

    for (TUTTI_WORDS(state, tutti_glob(RDMA_FOLDER, "*/ports/*/state")))
        port->has_rdma |= tutti_match(tutti_read("", state), "ACTIVE") != NULL;
}
