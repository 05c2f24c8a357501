# The core's part that deals with CUDA memory.
include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

target_sources(tutti_core PRIVATE
    cuda/device.c cuda/filler.c cuda/helper.c cuda/image.S cuda/memory.c
    engine/cuda/choice.c engine/cuda/claim.c engine/cuda/janitor.c engine/cuda/launch.c
    engine/cuda/share.c engine/cuda/site.c engine/cuda/survey.c
    engine/peer_gpu/arena.c engine/peer_gpu/engine.c engine/peer_gpu/plan.c engine/peer_gpu/views.c
    engine/peer_gpu/watch.c
    engine/relay/engine.c engine/relay/lane.c engine/relay/pilot.c engine/relay/site.c
    engine/relay/trip.c
    engine/shared_gpu/capture.c engine/shared_gpu/engine.c engine/shared_gpu/execute.c
    engine/shared_gpu/layout.c engine/shared_gpu/pace.c engine/shared_gpu/poison.c
    engine/shared_gpu/post.c engine/shared_gpu/release.c engine/shared_gpu/replay.c
    engine/shared_gpu/site.c engine/shared_gpu/staging.c engine/shared_gpu/stream.c)

# The library looks for it in its own folder.
add_executable(tutti-fill cuda/filler_main.c cuda/helper_gpu.c)
target_link_libraries(tutti-fill PRIVATE tutti_base)
set_target_properties(tutti-fill PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${TUTTI_LIB_DIR})
add_dependencies(tutti_core tutti-fill)
install(TARGETS tutti-fill RUNTIME DESTINATION lib/tutti)
