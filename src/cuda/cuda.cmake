# The core's part that deals with CUDA memory.
include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

target_sources(tutti_core PRIVATE
    cuda/device.c cuda/gpu_helper.c cuda/helper.c cuda/helper_image.S cuda/image.S cuda/memory.c
    cuda/topology.c
    engine/gpu/choice.c
    engine/gpu/common/cuda_worker.c engine/gpu/common/launch.c engine/gpu/common/op_signature.c
    engine/gpu/common/resources.c engine/gpu/common/share.c
    engine/gpu/peer/arena.c engine/gpu/peer/engine.c engine/gpu/peer/plan.c engine/gpu/peer/poll.c
    engine/gpu/peer/views.c
    engine/gpu/relay/engine.c engine/gpu/relay/lane.c engine/gpu/relay/launch.c
    engine/gpu/relay/proxy.c engine/gpu/relay/resources.c
    engine/gpu/shared/capture.c engine/gpu/shared/engine.c engine/gpu/shared/execute.c
    engine/gpu/shared/layout.c engine/gpu/shared/nan_fill.c engine/gpu/shared/pace.c
    engine/gpu/shared/post.c engine/gpu/shared/release.c engine/gpu/shared/replay.c
    engine/gpu/shared/resources.c engine/gpu/shared/staging.c engine/gpu/shared/stream.c)

# The GPU helper is not installed: the libraries carry it. The layer that has its service adds
# main() with target_sources().
add_executable(tutti-helper cuda/helper_server.c cuda/memory.c)
target_sources(tutti-helper PRIVATE cuda/helper_main.c)
target_link_libraries(tutti-helper PRIVATE tutti_base)
set(helper_program ${CMAKE_CURRENT_BINARY_DIR}/tutti-helper)
set_source_files_properties(cuda/helper_image.S PROPERTIES
    COMPILE_DEFINITIONS TUTTI_KERNELS_FILE="${helper_program}" OBJECT_DEPENDS ${helper_program})
add_dependencies(tutti_core tutti-helper)
