/* Compiles only if our description of the driver agrees with the toolkit's header. */
#include "double/calls.h"

#include <cuda.h>

#define X(name, value) _Static_assert((name) == (value), #name);
TUTTI_CU_CONSTANTS(X)
TEST_CU_CONSTANTS(X)
#undef X

/* The header declares every name that we look up. */
/* Drivers keep every version of a call, but this toolkit declares only the newest. */
#if CUDA_VERSION >= 13000
#define cuStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v3
#endif

#define X(member, symbol, parameters) _Static_assert(sizeof(&symbol), #symbol);
TUTTI_CU_CALLS(X)
TEST_CU_CALLS(X)
#if CUDA_VERSION >= 12000
TUTTI_CU_NEWER_CALLS(X)
#endif
#undef X

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours)
#define SAME_FIELD(ours, our_field, theirs, their_field)                                     \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&             \
                       sizeof(((ours *)0)->our_field) == sizeof(((theirs *)0)->their_field), \
                   #ours "." #our_field)

SAME_SIZE(cu_result, CUresult);
SAME_SIZE(cu_address, CUdeviceptr);
SAME_SIZE(cu_uuid, CUuuid);
SAME_SIZE(cu_ipc_handle, CUipcMemHandle);
SAME_SIZE(cu_physical, CUmemGenericAllocationHandle);

SAME_SIZE(cu_copy_rows, CUDA_MEMCPY2D);
SAME_FIELD(cu_copy_rows, from.kind, CUDA_MEMCPY2D, srcMemoryType);
SAME_FIELD(cu_copy_rows, from.address, CUDA_MEMCPY2D, srcDevice);
SAME_FIELD(cu_copy_rows, from.pitch, CUDA_MEMCPY2D, srcPitch);
SAME_FIELD(cu_copy_rows, to.kind, CUDA_MEMCPY2D, dstMemoryType);
SAME_FIELD(cu_copy_rows, to.address, CUDA_MEMCPY2D, dstDevice);
SAME_FIELD(cu_copy_rows, to.pitch, CUDA_MEMCPY2D, dstPitch);
SAME_FIELD(cu_copy_rows, width, CUDA_MEMCPY2D, WidthInBytes);
SAME_FIELD(cu_copy_rows, height, CUDA_MEMCPY2D, Height);
SAME_SIZE(cu_mem_op, CUstreamBatchMemOpParams);
SAME_FIELD(cu_mem_op, operation, CUstreamBatchMemOpParams, operation);
SAME_FIELD(cu_mem_op, address, CUstreamBatchMemOpParams, waitValue.address);
SAME_FIELD(cu_mem_op, value, CUstreamBatchMemOpParams, waitValue.value64);
SAME_FIELD(cu_mem_op, flags, CUstreamBatchMemOpParams, waitValue.flags);
SAME_FIELD(cu_mem_op, address, CUstreamBatchMemOpParams, writeValue.address);
SAME_FIELD(cu_mem_op, value, CUstreamBatchMemOpParams, writeValue.value64);
SAME_FIELD(cu_mem_op, flags, CUstreamBatchMemOpParams, writeValue.flags);
_Static_assert(CU_STREAM_WAIT_VALUE_GEQ == 0, "no flags wait for at least");
_Static_assert(CU_STREAM_WRITE_VALUE_DEFAULT == 0, "no flags write after a barrier");

#if CUDA_VERSION >= 12000
SAME_SIZE(cu_launch_attribute, CUlaunchAttribute);
_Static_assert(offsetof(cu_launch_attribute, value) == offsetof(CUlaunchAttribute, value), "value");
SAME_SIZE(cu_launch_config, CUlaunchConfig);
SAME_FIELD(cu_launch_config, block[0], CUlaunchConfig, blockDimX);
SAME_FIELD(cu_launch_config, attribute_count, CUlaunchConfig, numAttrs);
#endif

SAME_SIZE(cu_physical_properties, CUmemAllocationProp);
SAME_FIELD(cu_physical_properties, kind, CUmemAllocationProp, type);
SAME_FIELD(cu_physical_properties, location_kind, CUmemAllocationProp, location.type);
SAME_FIELD(cu_physical_properties, device, CUmemAllocationProp, location.id);

SAME_SIZE(cu_mem_access, CUmemAccessDesc);
SAME_FIELD(cu_mem_access, location_kind, CUmemAccessDesc, location.type);
SAME_FIELD(cu_mem_access, device, CUmemAccessDesc, location.id);
SAME_FIELD(cu_mem_access, flags, CUmemAccessDesc, flags);
