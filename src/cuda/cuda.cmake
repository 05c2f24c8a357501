# The core's part that deals with CUDA memory.
include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

target_sources(tutti_core PRIVATE
    cuda/device.c cuda/gpu_helper.c cuda/helper_image.S cuda/image.S cuda/memory.c
    cuda/topology.c mem/mem.c mem/probe.c
    engine/gpu/common/cuda_worker.c engine/gpu/common/engine.c engine/gpu/common/launch.c
    engine/gpu/common/op_signature.c engine/gpu/common/probe.c engine/gpu/common/resources.c
    engine/gpu/common/exports.c engine/gpu/common/imports.c
    engine/gpu/peer/arena.c engine/gpu/peer/engine.c engine/gpu/peer/plan.c engine/gpu/peer/poll.c
    engine/gpu/peer/views.c
    engine/gpu/relay/engine.c engine/gpu/relay/lane.c engine/gpu/relay/launch.c
    engine/gpu/relay/proxy.c engine/gpu/relay/resources.c
    engine/gpu/shared/capture.c engine/gpu/shared/engine.c engine/gpu/shared/execute.c
    engine/gpu/shared/layout.c engine/gpu/shared/nan_fill.c engine/gpu/shared/pace.c
    engine/gpu/shared/post.c engine/gpu/shared/release.c engine/gpu/shared/replay.c
    engine/gpu/shared/resources.c engine/gpu/shared/staging.c engine/gpu/shared/stream.c)

if(TUTTI_KERNELS AND TUTTI_NVCC)
    # It is small and no hot loop, so the oldest architecture's PTX is assembled for all of them.
    string(REGEX MATCHALL "sm_[0-9]+" machines "${gencode}")
    list(JOIN machines , machines)
    file(GLOB headers ${PROJECT_SOURCE_DIR}/include/tutti/nvshmem/*)
    set(image ${CMAKE_CURRENT_BINARY_DIR}/access.fatbin)
    add_custom_command(OUTPUT ${image}
        COMMAND ${TUTTI_NVCC} --fatbin -std=c++17 -Wno-deprecated-gpu-targets -arch=compute_${oldest}
            -code=${machines},compute_${oldest} -I${PROJECT_SOURCE_DIR}/src
            -I${PROJECT_SOURCE_DIR}/include/tutti -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/cuda/access_kernel.cu
        DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/access_kernel.cu ${CMAKE_CURRENT_SOURCE_DIR}/cuda/access_kernel.h ${headers}
        COMMENT "Compiling the kernel of one-sided calls")
    set_source_files_properties(${CMAKE_CURRENT_SOURCE_DIR}/cuda/access_image.S PROPERTIES
        COMPILE_DEFINITIONS TUTTI_KERNELS_FILE="${image}" OBJECT_DEPENDS ${image})
endif()

add_library(tutti_access STATIC cuda/access.c cuda/access_image.S)
target_link_libraries(tutti_access PUBLIC tutti_base)

# The GPU helper is not installed: the libraries carry it.
add_executable(tutti-helper cuda/helper_server.c cuda/memory.c rma/helper_main.c)
target_link_libraries(tutti-helper PRIVATE tutti_access tutti_net)
set(helper_program ${CMAKE_CURRENT_BINARY_DIR}/tutti-helper)
set_source_files_properties(cuda/helper_image.S PROPERTIES
    COMPILE_DEFINITIONS TUTTI_KERNELS_FILE="${helper_program}" OBJECT_DEPENDS ${helper_program})
add_dependencies(tutti_core tutti-helper)
