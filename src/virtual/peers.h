/* Peer access. Devices of one card can always reach each other's memory, so between those it is
 * only a record of what the program has asked for. */
#ifndef TUTTI_VIRTUAL_PEERS_H
#define TUTTI_VIRTUAL_PEERS_H

#include <stdbool.h>

/* Whether this process is told that devices of one card have peer access. */
bool virtual_peers_are_offered(void);

/* Disables all access from and to a device that has been reset. */
void virtual_peers_forget(int device);

#endif
