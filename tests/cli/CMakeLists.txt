add_library(fake_nccl SHARED fake_nccl.c)
target_include_directories(fake_nccl PRIVATE ${PROJECT_SOURCE_DIR}/include/tutti)
target_compile_definitions(fake_nccl PRIVATE TUTTI_NO_CUDA_HEADERS)
target_compile_options(fake_nccl PRIVATE -Wno-unused-parameter) # the signatures are NCCL's
target_link_libraries(fake_nccl PRIVATE Threads::Threads m)
set_target_properties(fake_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)
# It is preloaded into programs that have no sanitizer's runtime.
target_compile_options(fake_nccl PRIVATE -fno-sanitize=all)
target_link_options(fake_nccl PRIVATE -fno-sanitize=all)

add_library(faulty_shmem MODULE faulty_shmem.c)
target_compile_definitions(faulty_shmem PRIVATE TUTTI_NO_CUDA_HEADERS)
target_link_libraries(faulty_shmem PRIVATE nvshmem_host)

find_library(CMOCKA_LIBRARY cmocka REQUIRED)
add_executable(base_unit base.c)
target_link_libraries(base_unit PRIVATE tutti_cli_base ${CMOCKA_LIBRARY})
add_test(NAME cli.base COMMAND base_unit)

add_python_tests(main bench validation run mps)
if(NOT TUTTI_SANITIZE MATCHES thread)
    add_python_tests(compare link one_sided)
endif()
