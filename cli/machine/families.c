#include "machine/families.h"

#include "base/paths.h"

const struct tutti_family tutti_nccl_family = {"nccl", "NCCL", "nccl", TUTTI_NCCL_SONAME};
const struct tutti_family tutti_nvshmem_family = {"nvshmem", "NVSHMEM", "nvshmem_host",
                                                  "libnvshmem_host.so.3"};
const struct tutti_family *const tutti_families[] = {&tutti_nccl_family, &tutti_nvshmem_family};
