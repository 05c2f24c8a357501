#include "harness/hosts.h"

#include "harness/tester.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

void hosts_enter(int host)
{
    char name[32];
    snprintf(name, sizeof(name), "/run/netns/host%d", host);
    if (!getenv("TEST_NAMESPACES")) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 1);
        setenv("NCCL_IB_DISABLE", "1", 1);
        setenv("NCCL_HOSTID", basename(name), 1);
        return;
    }
    /* UCX looks for interfaces in /sys, which shows the namespace that it was mounted from.
     * EBUSY says that it already shows this one. */
    int fd = open(name, O_RDONLY | O_CLOEXEC);
    require(fd >= 0 && !setns(fd, CLONE_NEWNET) && !unshare(CLONE_NEWNS) &&
                (!mount("sysfs", "/sys", "sysfs", 0, NULL) || errno == EBUSY),
            "can't enter %s: %m", name);
    close(fd);
}
