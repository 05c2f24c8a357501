/* A way for the ranks of one launcher to meet. */
#ifndef TUTTI_LAUNCHER_CHANNEL_H
#define TUTTI_LAUNCHER_CHANNEL_H

#include "base/clock.h"
#include "launcher/launcher.h"
#include "runtime/wait.h"

/* What every channel carries, whatever the size of the broadcast. */
struct tutti_launcher_payload {
    uint8_t size;
    uint8_t bytes[TUTTI_LAUNCHER_MOST_BYTES];
};

/* All but `broadcast` may be NULL. A wait that reaches its limit gives TUTTI_E_TIMEOUT. */
struct tutti_channel {
    /* Called at each open. Fills in what the variables left unknown. */
    tutti_status (*connect)(struct tutti_launcher *launcher, const struct tutti_wait_limit *limit,
                            tutti_error *err);
    /* `seq` counts this process's broadcasts. */
    tutti_status (*broadcast)(const struct tutti_launcher *launcher, unsigned seq,
                              struct tutti_launcher_payload *payload,
                              const struct tutti_wait_limit *limit, tutti_error *err);
    void (*abort)(int status);
    void (*disconnect)(void); /* once, at exit */
};

extern const struct tutti_channel tutti_pmi_channel, tutti_pmix_channel, tutti_local_channel,
    tutti_store_channel;

/* Whether the channel is there to be used. The error says why not. */
tutti_status tutti_pmi_probe(tutti_error *err);
tutti_status tutti_pmix_probe(tutti_error *err);

/* Whether an MPI that this process has loaded may yet want to start PMI itself. */
bool tutti_pmi_is_wanted_by_mpi(void);

#endif
