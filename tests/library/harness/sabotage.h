/* Makes a call to libc fail. The program defines those functions itself, so the library needs no
 * hook. */
#ifndef TUTTI_TESTS_SABOTAGE_H
#define TUTTI_TESTS_SABOTAGE_H

#include <stdbool.h>

/* Chooses the library's `nth` call from now, in any thread, or none with 0. Returns what was left
 * of the previous count, which is 0 once that call has failed. */
int sabotage_libc(int nth);

/* Delays each such call of this thread by under a second, until it is given 0. */
void sabotage_delay(long ms);

/* Has the next long send, UCX's too, break its connection after one byte. Returns whether that was
 * still to come. */
bool sabotage_long_send(bool tear);

#endif
