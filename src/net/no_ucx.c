/* For a build that lacks UCX's headers. No worker can be opened, so the other calls are never made.
 */
#include "net/ucx.h"

tutti_status tutti_ucx_open(const struct tutti_interface *interface, struct tutti_ucx_owner *owner,
                            bool sleeps, struct tutti_ucx **out, tutti_error *err)
{
    (void)interface, (void)owner, (void)sleeps, (void)out;
    return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                      "several hosts need UCX, and Tutti was built without its headers (Debian's "
                      "libucx-dev)");
}

static _Noreturn void ucx_is_unreachable(void)
{
    __builtin_trap();
}

#define NEVER_CALLED(name)                              \
    void never_##name(void) __asm__("tutti_ucx_" #name) \
        __attribute__((alias("ucx_is_unreachable"), noreturn))
NEVER_CALLED(close);
NEVER_CALLED(address);
NEVER_CALLED(connect);
NEVER_CALLED(peer_failure);
NEVER_CALLED(has_lost_a_peer);
NEVER_CALLED(find_silent);
NEVER_CALLED(describe);
NEVER_CALLED(send);
NEVER_CALLED(receive);
NEVER_CALLED(flush);
NEVER_CALLED(progress);
NEVER_CALLED(has_exited);
NEVER_CALLED(arm);
