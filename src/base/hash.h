#ifndef TUTTI_BASE_HASH_H
#define TUTTI_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define TUTTI_HASH_START UINT64_C(0xcbf29ce484222325)

/* Continues a 64-bit FNV-1a hash. It is for telling values apart, not for secrets. */
static inline uint64_t tutti_hash(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

#endif
