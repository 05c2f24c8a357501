/* Memory that the program has freed comes back only when the peers of its collectives have unmapped
 * it, a moment later. An allocation that finds the GPU full waits for that, since frameworks free
 * their caches and try again at once. */
#ifndef TUTTI_VIRTUAL_RETRIES_H
#define TUTTI_VIRTUAL_RETRIES_H

#include <stdbool.h>

/* Each of Tutti's libraries adds its function, as often as it likes. */
void virtual_retries_add(bool (*is_coming)(void));

/* Tells the libraries that memory has been freed, and returns whether any is on its way back. */
bool virtual_memory_is_coming(void);

/* After an attempt that found the GPU full, says whether to make another. *is_last starts false. */
bool virtual_retry(bool *is_last);

#endif
