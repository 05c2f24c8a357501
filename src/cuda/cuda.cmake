# The core's part that deals with CUDA memory.
include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

target_sources(tutti_core PRIVATE
    cuda/device.c cuda/fill_helper.c cuda/helper.c cuda/image.S cuda/memory.c cuda/topology.c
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

# The library looks for it in its own folder.
add_executable(tutti-fill cuda/fill_helper_main.c cuda/helper_gpu.c)
target_link_libraries(tutti-fill PRIVATE tutti_base)
set_target_properties(tutti-fill PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${TUTTI_LIB_DIR})
add_dependencies(tutti_core tutti-fill)
install(TARGETS tutti-fill RUNTIME DESTINATION lib/tutti)
