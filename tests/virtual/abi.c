/* Compiles only if src/virtual/abi.h agrees with NVIDIA's headers. With TEST_NVML it checks nvml.h,
 * and otherwise those of the driver and the runtime. */
#include "virtual/abi.h"

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours)
#define SAME_OFFSET(ours, our_member, theirs, their_member)                             \
    _Static_assert(offsetof(struct ours, our_member) == offsetof(theirs, their_member), \
                   #ours "." #our_member)
#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);

#ifdef TEST_NVML
#include <nvml.h>

VIRTUAL_NVML_CONSTANTS(SAME_VALUE)

SAME_SIZE(struct nvml_pci, nvmlPciInfo_t);
SAME_OFFSET(nvml_pci, domain, nvmlPciInfo_t, domain);
SAME_OFFSET(nvml_pci, bus, nvmlPciInfo_t, bus);
SAME_OFFSET(nvml_pci, device, nvmlPciInfo_t, device);
SAME_OFFSET(nvml_pci, id, nvmlPciInfo_t, busId);
SAME_OFFSET(nvml_extended_pci, domain, nvmlPciInfoExt_t, domain);
SAME_OFFSET(nvml_extended_pci, id, nvmlPciInfoExt_t, busId);
SAME_SIZE(struct nvml_memory, nvmlMemory_t);
SAME_OFFSET(nvml_memory, used, nvmlMemory_t, used);
SAME_SIZE(struct nvml_memory_v2, nvmlMemory_v2_t);
SAME_OFFSET(nvml_memory_v2, reserved, nvmlMemory_v2_t, reserved);
SAME_OFFSET(nvml_memory_v2, used, nvmlMemory_v2_t, used);
SAME_SIZE(struct nvml_process, nvmlProcessInfo_t);
SAME_OFFSET(nvml_process, bytes, nvmlProcessInfo_t, usedGpuMemory);
SAME_VALUE(offsetof(struct nvml_process, gpu_instance), sizeof(nvmlProcessInfo_v1_t))
SAME_OFFSET(nvml_uuid, value, nvmlUUID_t, value);
SAME_SIZE(struct nvml_field, nvmlFieldValue_t);
SAME_OFFSET(nvml_field, value, nvmlFieldValue_t, value);
SAME_SIZE(struct nvml_fabric, nvmlGpuFabricInfo_t);
SAME_VALUE(sizeof(unsigned) + offsetof(struct nvml_fabric, state),
           offsetof(nvmlGpuFabricInfoV_t, state))

#else
#include <cuda.h>
#include <cuda_runtime_api.h>

/* Most of the constants are older, but some came with this release. */
#if CUDA_VERSION >= 13000
VIRTUAL_CUDA_CONSTANTS(SAME_VALUE)
#endif

SAME_SIZE(struct cu_location, CUmemLocation);
SAME_SIZE(struct cu_location, struct cudaMemLocation);
SAME_SIZE(struct cu_access, CUmemAccessDesc);
SAME_SIZE(struct cu_access, struct cudaMemAccessDesc);
SAME_SIZE(struct cu_allocation_properties, CUmemAllocationProp);
SAME_OFFSET(cu_allocation_properties, location, CUmemAllocationProp, location);
SAME_OFFSET(cu_allocation_properties, allows_rdma, CUmemAllocationProp,
            allocFlags.gpuDirectRDMACapable);
SAME_SIZE(struct cu_pool_properties, CUmemPoolProps);
SAME_SIZE(struct cu_pool_properties, struct cudaMemPoolProps);
SAME_OFFSET(cu_pool_properties, location, CUmemPoolProps, location);
SAME_OFFSET(cu_pool_properties, location, struct cudaMemPoolProps, location);
SAME_SIZE(struct cu_alloc_node, CUDA_MEM_ALLOC_NODE_PARAMS);
SAME_SIZE(struct cu_alloc_node, struct cudaMemAllocNodeParams);
SAME_OFFSET(cu_alloc_node, access, CUDA_MEM_ALLOC_NODE_PARAMS, accessDescs);
SAME_OFFSET(cu_alloc_node, bytes, struct cudaMemAllocNodeParams, bytesize);
SAME_SIZE(struct cu_extent, struct cudaExtent);
SAME_SIZE(struct cu_array_mapping, CUarrayMapInfo);
SAME_OFFSET(cu_array_mapping, device_mask, CUarrayMapInfo, deviceBitMask);
SAME_OFFSET(cu_array_2d, channels, CUDA_ARRAY_DESCRIPTOR, NumChannels);
SAME_OFFSET(cu_array_3d, channels, CUDA_ARRAY3D_DESCRIPTOR, NumChannels);
SAME_VALUE(CU_MEM_OP_NODE_SIZE, sizeof(CUDA_BATCH_MEM_OP_NODE_PARAMS))
SAME_VALUE(CU_PEER_COPY_SIZE, sizeof(CUDA_MEMCPY3D_PEER))

SAME_SIZE(struct cuda_peer_copy, struct cudaMemcpy3DPeerParms);
SAME_OFFSET(cuda_peer_copy, source_device, struct cudaMemcpy3DPeerParms, srcDevice);
SAME_OFFSET(cuda_peer_copy, target_device, struct cudaMemcpy3DPeerParms, dstDevice);
SAME_OFFSET(cuda_pointer_attributes_start, device, struct cudaPointerAttributes, device);
SAME_OFFSET(cuda_pitched_pointer_start, pitch, struct cudaPitchedPtr, pitch);

#define PROPERTY(member) offsetof(struct cudaDeviceProp, member)
SAME_VALUE(CUDA_PROPERTY_UUID, PROPERTY(uuid))
SAME_VALUE(CUDA_PROPERTY_MEMORY, PROPERTY(totalGlobalMem))
SAME_VALUE(CUDA_VERSION >= 13000 ? CUDA_PROPERTY_PCI : CUDA_PROPERTY_PCI_BEFORE_13,
           PROPERTY(pciBusID))
SAME_VALUE(PROPERTY(pciDeviceID), PROPERTY(pciBusID) + sizeof(int))
SAME_VALUE(PROPERTY(pciDomainID), PROPERTY(pciBusID) + 2 * sizeof(int))

/* The handlers pass these on from the driver to the runtime's callers, and the other way. */
SAME_VALUE((int)cudaErrorMemoryAllocation, VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY)
SAME_VALUE((int)cudaErrorInvalidDevice, VIRTUAL_CUDA_ERROR_INVALID_DEVICE)
SAME_VALUE((int)cudaErrorPeerAccessNotEnabled, VIRTUAL_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
SAME_VALUE((int)cudaErrorNotSupported, VIRTUAL_CUDA_ERROR_NOT_SUPPORTED)
SAME_VALUE((int)cudaDevAttrPciBusId, VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
SAME_VALUE((int)cudaDevAttrPciDomainId, VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)
SAME_VALUE((int)cudaGraphNodeTypeMemAlloc, VIRTUAL_CU_GRAPH_NODE_TYPE_MEM_ALLOC)

#if CUDA_VERSION >= 12080
SAME_VALUE(CU_KERNEL_NODE_SIZE, sizeof(CUDA_KERNEL_NODE_PARAMS))
SAME_SIZE(struct cu_graph_node, CUgraphNodeParams);
SAME_SIZE(struct cu_graph_node, struct cudaGraphNodeParams);
SAME_OFFSET(cu_graph_node, alloc, CUgraphNodeParams, alloc);
SAME_OFFSET(cu_graph_node, alloc, struct cudaGraphNodeParams, alloc);
SAME_SIZE(struct cu_copy_attributes, CUmemcpyAttributes);
SAME_SIZE(struct cu_copy_attributes, struct cudaMemcpyAttributes);
SAME_OFFSET(cu_copy_attributes, target, CUmemcpyAttributes, dstLocHint);
SAME_SIZE(struct cu_batch_copy, CUDA_MEMCPY3D_BATCH_OP);
SAME_SIZE(struct cu_batch_copy, struct cudaMemcpy3DBatchOp);
SAME_OFFSET(cu_batch_copy, target.hint, CUDA_MEMCPY3D_BATCH_OP, dst.op.ptr.locHint);
SAME_OFFSET(cu_batch_copy, target.hint, struct cudaMemcpy3DBatchOp, dst.op.ptr.locHint);
#endif
#endif
