add_executable(scripted_rank rank.c)
target_link_libraries(scripted_rank PRIVATE nccl tutti_base)
target_link_options(scripted_rank PRIVATE LINKER:--disable-new-dtags)

find_library(CMOCKA_LIBRARY cmocka REQUIRED)
add_executable(tcp_test tcp.c)
target_link_libraries(tcp_test PRIVATE tutti_net tutti_core ${CMOCKA_LIBRARY})
add_test(NAME network.tcp COMMAND tcp_test)

set(hosts ${CMAKE_CURRENT_SOURCE_DIR}/hosts.sh)
function(add_suite_test count name)
    add_test(NAME network.${count}.${name}
        COMMAND ${hosts} ${count} $<TARGET_FILE:suite> host --hosts ${count} ${ARGN})
endfunction()

set(results collectives/ transfers/ sequences/ memory/ streams/ arithmetic/portable
    arithmetic/floating interface/ windows/ window_failures/ grow/)
set(faults mismatches/ failures/ departures/ forks/ rendezvous/ lifecycle/ nonblocking/ options/)
if(TUTTI_SANITIZE)
    add_suite_test(2 quick --quick ${results})
    add_suite_test(2 faults ${faults})
else()
    foreach(count 2 3)
        add_suite_test(${count} results ${results})
        add_suite_test(${count} faults ${faults} stalls/ resources/idle kills/)
    endforeach()
    add_suite_test(2 resources injection/libc/ resources/past resources/cuda
        resources/many)
    add_test(NAME network.loopback COMMAND suite host --hosts 2 --quick ${results} ${faults})
endif()

function(add_cluster_test name count case)
    add_test(NAME network.${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        COMMAND ${hosts} ${count} ${Python3_EXECUTABLE} -B -m unittest -v ${case})
    set_tests_properties(network.${name} PROPERTIES ENVIRONMENT TEST_BUILD=${PROJECT_BINARY_DIR})
endfunction()

if(NOT TUTTI_SANITIZE MATCHES thread)
    add_cluster_test(meeting 3 test_hosts.Meeting)
    add_cluster_test(failures 3 test_hosts.Failures)
endif()
if(NOT TUTTI_SANITIZE)
    add_cluster_test(launchers 2 test_launchers)
    add_cluster_test(pairs 8 test_pairs)
endif()

# UCX serves RDMA. Without that hardware, its TCP transport is what tests the way through it.
if(NOT TUTTI_UCX_INCLUDE)
    add_skipped_test(network.ucx "this build has no UCX")
elseif(NOT TUTTI_SANITIZE MATCHES thread)
    add_suite_test(2 ucx --quick ${results} ${faults} kills/)
    add_cluster_test(ucx.failures 3 test_hosts.Failures)
    add_cluster_test(ucx 3 test_hosts.Ucx)
    set_property(TEST network.2.ucx network.ucx.failures APPEND PROPERTY ENVIRONMENT UCX_TLS=tcp)
endif()
