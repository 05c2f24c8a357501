set(topics collectives transfers sequences memory streams arithmetic interface resources driver
    engines choice sharing capture graphs mismatches failures departures forks rendezvous stalls lifecycle
    windows window_failures grow suspend nonblocking options logging leaks kills injection)
set(host_lacks driver engines choice sharing capture graphs)
set(double_lacks logging forks)
if(TUTTI_SANITIZE MATCHES thread)
    list(APPEND host_lacks arithmetic) # it has no threads
endif()
list(TRANSFORM topics APPEND .c OUTPUT_VARIABLE topic_sources)

add_executable(suite suite.c scenario.c ${topic_sources}
    harness/batch.c harness/buffer.c harness/call.c harness/census.c harness/gpu.c harness/graph.c
    harness/hosts.c harness/probe.c harness/sabotage.c harness/side.c harness/tester.c
    harness/transcript.c harness/values.c harness/world.c)
target_include_directories(suite PRIVATE .)
# A sanitizer calls these functions while it sets itself up.
set_source_files_properties(harness/sabotage.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
# Like the reference, it is slow and has no state.
set_source_files_properties(harness/values.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=thread,address")
string(COMPARE NOTEQUAL "${TUTTI_SANITIZE}" "" sanitized)
target_compile_definitions(suite PRIVATE TUTTI_SANITIZED=${sanitized}
    TUTTI_HAS_KERNELS=$<AND:$<BOOL:${TUTTI_KERNELS}>,$<BOOL:${TUTTI_NVCC}>>)
target_link_libraries(suite PRIVATE nccl tutti_base test_reference)

# The build tree may be carried to a machine that has a GPU and no cmocka.
file(RELATIVE_PATH to_library ${CMAKE_CURRENT_BINARY_DIR} ${TUTTI_LIB_DIR})
set_target_properties(suite PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_library}")
# A RUNPATH would lose to an LD_LIBRARY_PATH that leads to NVIDIA's library.
target_link_options(suite PRIVATE LINKER:--disable-new-dtags)

if(CMAKE_CROSSCOMPILING)
    target_sources(suite PRIVATE runner_plain.c)
    add_test(NAME library.neon COMMAND suite host arithmetic/neon)
    add_test(NAME library.modes COMMAND suite host arithmetic/floating_point_modes)
    return()
endif()

add_dependencies(suite cuda_double tutti_virtual)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
file(REAL_PATH ${CMOCKA_LIBRARY} cmocka_file)
configure_file(${cmocka_file} libcmocka.so.0 COPYONLY)
target_sources(suite PRIVATE runner_cmocka.c)
target_link_libraries(suite PRIVATE ${CMOCKA_LIBRARY})

# ThreadSanitizer sees one process at a time. Five or more ranks with one thread a process show it
# nothing that three don't.
if(TUTTI_SANITIZE MATCHES thread)
    foreach(topic collectives transfers sequences memory graphs)
        set(${topic}_left_out ^*/*/[5-9][pd] ^*/*/[1-9][0-9][pd])
    endforeach()

    # Its check of the order of locks follows 64 for a thread, and the service thread holds one for
    # each rank.
    set(streams_left_out ^*/*/64t)
    add_test(NAME library.double.streams.64t COMMAND suite double streams/*/64t)
    set_tests_properties(library.double.streams.64t PROPERTIES
        ENVIRONMENT TSAN_OPTIONS=detect_deadlocks=0)
endif()

foreach(topic IN LISTS topics)
    foreach(target host double)
        if(NOT topic IN_LIST ${target}_lacks)
            add_test(NAME library.${target}.${topic}
                COMMAND suite ${target} ${topic}/ ${${topic}_left_out})
        endif()
    endforeach()
endforeach()

# The suite on the other engines for CUDA memory, or with further arguments a part of it. A
# sanitizer gets only the quick tests.
function(add_engine_test name variables)
    if(TUTTI_SANITIZE)
        set(ARGN --quick ${ARGN})
    endif()
    add_test(NAME library.${name} COMMAND suite double ${ARGN}
        ^capture ^choice ^driver ^injection ^kills ^leaks ^rendezvous)
    set_tests_properties(library.${name} PROPERTIES ENVIRONMENT "${variables}")
endfunction()
if(TUTTI_SANITIZE)
    set(relay_sample */*/3p engines/ graphs/each_kind/ failures/peer_aborts)
    set(peer_sample */*/3[pd] engines/ graphs/each_kind/2 failures/peer_aborts
        ^mismatches/large_staged ^failures/replay_held)
endif()
add_engine_test(relay TUTTI_GPU_ENGINE=relay ${relay_sample})
add_engine_test(peer "TEST_GPUS=all;CUDA_DOUBLE_GPUS=8" ${peer_sample})
if(NOT TUTTI_SANITIZE)
    add_engine_test(peer.one_gpu TUTTI_GPU_ENGINE=peer --quick)
    add_engine_test(no_sharing "TEST_NO_SHARING=1;LD_AUDIT=$<TARGET_FILE:no_sharing>" --quick)
endif()
add_engine_test(relay.two_gpus "TEST_GPUS=all;CUDA_DOUBLE_GPUS=2" collectives/matrix/8p
    transfers/*/8p graphs/*/8p */*/2p2d sequences/random_mixed/3p)
add_engine_test(relay.three_hosts "" --hosts 3 memory/mixed/3p sequences/random_mixed/3p
    transfers/*/3p graphs/*/3p mismatches/large/3p failures/kill)
if(NOT TUTTI_SANITIZE)
    add_engine_test(relay.two_hosts "" --hosts 2 --quick)
    add_engine_test(relay.departures "" --hosts 2 departures/ failures/*_a_replay/3p)
endif()

# One entry, so that the processes and their contexts are made once.
if(TUTTI_SANITIZE OR NOT TUTTI_KERNELS)
    add_skipped_test(library.gpu "this build has no kernels")
else()
    add_test(NAME library.gpu COMMAND suite gpu)
    set_tests_properties(library.gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The compiler is called by hand, so that none of the project's flags and definitions help it.
file(STRINGS exports.txt names REGEX ^nccl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS exports.txt)
set(twins ${names})
list(FILTER twins EXCLUDE REGEX Internal$)
list(TRANSFORM twins PREPEND p)
list(APPEND names ${twins})
list(TRANSFORM names REPLACE .+ "typedef __typeof__(\\0) type_of_\\0@semicolon@")
list(JOIN names "\n" declarations)
set(semicolon ";")
file(CONFIGURE OUTPUT declared.h CONTENT "${declarations}\n" @ONLY)

function(add_header_test language compiler standard)
    if(TUTTI_SANITIZE OR NOT compiler)
        add_skipped_test(library.header.${language} "needs its compiler and no sanitizer")
        return()
    endif()
    add_test(NAME library.header.${language} COMMAND sh -c [["$@" -o "$0" && "./$0"]]
        header_${language} ${compiler} -x ${language} -std=${standard} -pedantic -Wall -Wextra -Werror
        -DTUTTI_NO_CUDA_HEADERS -I${PROJECT_SOURCE_DIR}/include/tutti -I${CMAKE_CURRENT_BINARY_DIR}
        ${CMAKE_CURRENT_SOURCE_DIR}/header.c -L${TUTTI_LIB_DIR} -Wl,-rpath,${TUTTI_LIB_DIR} -lnccl)
endfunction()
find_program(CXX_COMPILER NAMES c++ g++ clang++)
add_header_test(c ${CMAKE_C_COMPILER} c99)
add_header_test(c++ ${CXX_COMPILER} c++11)
if(TUTTI_KERNELS AND TUTTI_NVCC AND NOT TUTTI_SANITIZE)
    add_test(NAME library.header.cuda COMMAND ${TUTTI_NVCC} -ptx -Wno-deprecated-gpu-targets
        -I${PROJECT_SOURCE_DIR}/include/tutti -o header.ptx ${CMAKE_CURRENT_SOURCE_DIR}/header.cu)
else()
    add_skipped_test(library.header.cuda "needs nvcc and no sanitizer")
endif()

if(TUTTI_SANITIZE)
    add_skipped_test(library.binary "a sanitizer adds names and libraries")
else()
    add_test(NAME library.binary COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/binary.sh $<TARGET_FILE:nccl>)
endif()

# Never built by default. It gives the linter a command for the files that this build leaves out.
add_library(lint_only OBJECT EXCLUDE_FROM_ALL header.c runner_plain.c)
target_link_libraries(lint_only PRIVATE tutti_base)
target_include_directories(lint_only PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
