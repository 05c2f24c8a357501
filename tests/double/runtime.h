/* The part of CUDA's runtime that the tests use. A program built with this runs on the double in
 * runtime.c and on NVIDIA's runtime alike. RUNTIME_MAJOR is 12 or 13. */
#ifndef TUTTI_TESTS_DOUBLE_RUNTIME_H
#define TUTTI_TESTS_DOUBLE_RUNTIME_H

#include "double/device_calls.h"

#if RUNTIME_MAJOR == 12
#define cudaGetDeviceProperties cudaGetDeviceProperties_v2
#define TEST_PROPERTY_PCI CUDA_PROPERTY_PCI_BEFORE_13
#else
#define TEST_PROPERTY_PCI CUDA_PROPERTY_PCI
#endif

enum {
    TEST_COPY_TO_DEVICE = 1,
    TEST_COPY_DEFAULT = 4,
    TEST_CAPTURE_THREAD_LOCAL = 1,
};

struct cuda_properties {
    char name[CUDA_PROPERTY_UUID];
    cu_uuid uuid;
    char before_memory[CUDA_PROPERTY_MEMORY - CUDA_PROPERTY_UUID - sizeof(cu_uuid)];
    size_t memory;
    char before_pci[TEST_PROPERTY_PCI - CUDA_PROPERTY_MEMORY - sizeof(size_t)];
    int bus, device, domain;
    char rest[1024];
};

struct cuda_pointer_attributes {
    int type, device;
    uint64_t rest[16];
};

struct cuda_pitched_pointer {
    void *address;
    size_t pitch, width, height;
};

struct cuda_channel_format {
    int bits[4], kind;
};

int cudaGetLastError(void);
int cudaPeekAtLastError(void);
const char *cudaGetErrorString(int error);
int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     uint64_t flags, int *status);

int cudaGetDeviceCount(int *count);
int cudaGetDevice(int *device);
int cudaSetDevice(int device);
int cudaGetDeviceProperties(struct cuda_properties *properties, int device);
int cudaDeviceGetAttribute(int *value, int attribute, int device);
int cudaDeviceGetPCIBusId(char *id, int size, int device);
int cudaDeviceGetByPCIBusId(int *device, const char *id);
int cudaDeviceSynchronize(void);
int cudaDeviceReset(void);

int cudaDeviceCanAccessPeer(int *can, int device, int peer);
int cudaDeviceEnablePeerAccess(int peer, unsigned flags);
int cudaDeviceDisablePeerAccess(int peer);
int cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t size);
int cudaMemcpy3DPeer(const struct cuda_peer_copy *copy);

int cudaMemGetInfo(size_t *unused, size_t *total);
int cudaMalloc(void **memory, size_t size);
int cudaMallocManaged(void **memory, size_t size, unsigned flags);
int cudaMallocPitch(void **memory, size_t *pitch, size_t width, size_t height);
int cudaMalloc3D(struct cuda_pitched_pointer *memory, struct cu_extent extent);
int cudaFree(void *memory);
int cudaMalloc3DArray(cu_array *array, const struct cuda_channel_format *format,
                      struct cu_extent extent, unsigned flags);
int cudaFreeArray(cu_array array);
int cudaMallocAsync(void **memory, size_t size, cu_stream stream);
int cudaMallocFromPoolAsync(void **memory, size_t size, cu_pool pool, cu_stream stream);
int cudaFreeAsync(void *memory, cu_stream stream);
int cudaPointerGetAttributes(struct cuda_pointer_attributes *attributes, const void *memory);
int cudaMemcpy(void *to, const void *from, size_t size, int kind);
int cudaMemcpyToSymbol(const void *symbol, const void *from, size_t size, size_t offset, int kind);

#if RUNTIME_MAJOR == 12
int cudaMemAdvise(const void *memory, size_t size, int advice, int device);
#else
int cudaMemAdvise(const void *memory, size_t size, int advice, struct cu_location location);
#endif

int cudaStreamCreateWithFlags(cu_stream *stream, unsigned flags);
int cudaStreamDestroy(cu_stream stream);
int cudaStreamGetDevice(cu_stream stream, int *device);
int cudaStreamBeginCapture(cu_stream stream, int mode);
int cudaGraphLaunch(cu_graph_exec graph, cu_stream stream);

#endif
