# What the library and the command both use.
add_library(tutti_base STATIC
    base/config.c base/dl.c base/error.c base/log.c base/parse.c base/proc.c base/settings.c
    base/sys.c base/types.c base/worker.c
    runtime/control_lock.c runtime/exit_hook.c runtime/history.c runtime/page.c
    runtime/record_file.c runtime/service.c runtime/stall.c runtime/status.c
    runtime/timing.c runtime/wait.c
    cuda/driver.c cuda/program_device.c cuda/vmm.c)
target_include_directories(tutti_base PUBLIC . ${PROJECT_SOURCE_DIR}/include/tutti)
target_compile_definitions(tutti_base PUBLIC TUTTI_NO_CUDA_HEADERS)
target_link_libraries(tutti_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_library(tutti_reduce STATIC reduce/reduce.c reduce/portable.c)
target_link_libraries(tutti_reduce PUBLIC tutti_base)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    target_sources(tutti_reduce PRIVATE reduce/neon.c)
else()
    target_sources(tutti_reduce PRIVATE reduce/avx2.c reduce/avx512.c)
    set_source_files_properties(reduce/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
    set_source_files_properties(reduce/avx512.c PROPERTIES
        COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
endif()
if(TUTTI_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # These halve the time to compile the loops, in which no pointer outlives its variable.
    target_compile_options(tutti_reduce PRIVATE -fno-sanitize-address-use-after-scope
        --param=asan-instrumentation-with-call-threshold=0)
endif()

# A small host operation passes through every layer, so the calls between files count. So does the
# start-up time of the string instructions with which GCC's generic tuning clears small structures.
add_library(tutti_fast INTERFACE)
target_compile_options(tutti_fast INTERFACE $<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>)
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT TUTTI_SANITIZE)
    target_compile_options(tutti_fast INTERFACE -flto=auto)
    target_link_options(tutti_fast INTERFACE -flto=auto)
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
        target_compile_options(tutti_fast INTERFACE -mtune=znver2)
    endif()
endif()

add_subdirectory(net)

# Everything below the two interfaces. Each of them links its own copy.
add_library(tutti_core OBJECT
    mem/free_list.c mem/host_heap.c mem/segment.c
    control/backoff.c control/grow.c control/heartbeat.c control/node.c control/node_failure.c
    control/query.c control/rank_map.c
    control/rendezvous_client.c control/rendezvous_server.c control/rendezvous_state.c control/rpc.c
    control/signals.c control/split.c
    engine/op.c engine/select.c
    engine/host/channel.c engine/host/collective.c engine/host/direct.c engine/host/eager.c
    engine/host/engine.c engine/host/headers.c engine/host/move.c engine/host/peer_map.c
    engine/host/staged.c
    engine/network/collective.c engine/network/diagnose.c engine/network/engine.c
    engine/network/link.c engine/network/pair.c engine/network/plan.c engine/network/round.c
    comm/async.c comm/comm.c comm/group.c comm/handle.c comm/launch.c comm/op_counts.c
    comm/op_history.c comm/op_waits.c comm/watchdog.c)
target_link_libraries(tutti_core PUBLIC tutti_reduce tutti_launcher PRIVATE tutti_fast)
include(cuda/cuda.cmake)

add_library(tutti_rma OBJECT
    rma/gpu.c rma/host_order.c rma/kernel_queue.c rma/packet.c rma/region.c rma/remote.c rma/rma.c
    rma/server.c rma/stream_slot.c rma/stream_wait.c rma/transport.c)
target_link_libraries(tutti_rma PRIVATE tutti_base tutti_fast)
if(TUTTI_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    target_compile_options(tutti_rma PRIVATE -Wno-tsan) # its fences are for other processes
endif()

# For a library that `tutti run` preloads. It exports what its folder's exports.map lists. With
# -Bsymbolic, the entries that it hands out are its own, whatever else defines their names.
function(make_preloadable target)
    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
        LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden LINK_DEPENDS ${exports}
        LIBRARY_OUTPUT_DIRECTORY ${TUTTI_LIB_DIR})
    install(TARGETS ${target} LIBRARY DESTINATION lib/tutti)
endfunction()

add_subdirectory(launcher)
add_subdirectory(layer)
add_subdirectory(api/nccl)
add_subdirectory(api/nvshmem)
add_subdirectory(virtual)
