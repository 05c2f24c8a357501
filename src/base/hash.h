/* Hashes that tell values apart. They are not for secrets. */
#ifndef TUTTI_BASE_HASH_H
#define TUTTI_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define TUTTI_HASH_START UINT64_C(0xcbf29ce484222325)

/* Continues a 64-bit FNV-1a hash, with one multiplication for each byte. */
static inline uint64_t tutti_hash(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* Hashes two words in a few cycles. Each bit of the result depends on all bits of both, so a caller
 * may keep any part of it. The last three steps are SplitMix64's finaliser. */
static inline uint64_t tutti_hash_pair(uint64_t first, uint64_t second)
{
    uint64_t hash =
        (first + 1) * UINT64_C(0x9e3779b97f4a7c15) + (second + 1) * UINT64_C(0xd1b54a32d192ed03);

    hash = (hash ^ hash >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    hash = (hash ^ hash >> 27) * UINT64_C(0x94d049bb133111eb);
    return hash ^ hash >> 31;
}

#endif
