add_library(cuda_double SHARED
    capture.c context.c copy_queues.c graph.c kernels.c links.c memory.c peer.c queue.c stream.c
    transfer.c)
target_link_libraries(cuda_double PRIVATE test_reference Threads::Threads)
# Its calls to its own exports must not reach another driver in the same process.
target_link_options(cuda_double PRIVATE LINKER:-Bsymbolic LINKER:--exclude-libs,ALL)
set_target_properties(cuda_double PROPERTIES
    OUTPUT_NAME cuda SUFFIX .so.1 C_VISIBILITY_PRESET hidden)

find_path(CUDA_HEADER_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADER_DIR)
    add_library(driver_abi OBJECT EXCLUDE_FROM_ALL abi.c)
    target_include_directories(driver_abi SYSTEM PRIVATE ${CUDA_HEADER_DIR})
    target_link_libraries(driver_abi PRIVATE test_reference)
    add_test(NAME driver.abi COMMAND ${CMAKE_C_COMPILER} -fsyntax-only -isystem ${CUDA_HEADER_DIR}
        -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_SOURCE_DIR}/abi.c)
else()
    add_skipped_test(driver.abi "no cuda.h")
endif()
