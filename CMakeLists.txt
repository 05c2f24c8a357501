cmake_minimum_required(VERSION 3.21)
project(tutti VERSION 0.1.0 LANGUAGES C ASM
    DESCRIPTION "Run, check, install and tune NCCL and NVSHMEM jobs")

option(TUTTI_KERNELS "Build the GPU kernels if nvcc is found" ON)
option(TUTTI_COMMAND "Build the tutti command" ON)
option(TUTTI_TESTS "Build the tests (needs cmocka)" OFF)
option(TUTTI_BENCHMARKS "Build the programs in bench/" OFF)
option(TUTTI_WERROR "Treat compiler warnings as errors" OFF)
set(TUTTI_SANITIZE "" CACHE STRING "Argument of -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A fused multiply-add rounds once where the GPU and the other loops round twice.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
    -ffp-contract=off $<$<BOOL:${TUTTI_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE TUTTI_VERSION="${PROJECT_VERSION}")
if(TUTTI_TESTS)
    add_compile_definitions(TUTTI_CHECK_INVARIANTS)
endif()
add_library(sanitizer_options OBJECT EXCLUDE_FROM_ALL tests/sanitizer_options.c)
if(TUTTI_SANITIZE)
    link_libraries(sanitizer_options)
    add_compile_options(-fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all
        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()
find_package(Threads REQUIRED)

# The build tree has the layout of an install, so the command finds the library the same way in both.
set(TUTTI_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
set(TUTTI_LIB_DIR ${PROJECT_BINARY_DIR}/lib/tutti)

install(DIRECTORY include/tutti DESTINATION include)
add_subdirectory(src)
add_subdirectory(python)
if(TUTTI_COMMAND)
    add_subdirectory(cli)
endif()
add_subdirectory(packaging) # after all else that installs, since it finishes the wheel
if(TUTTI_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
if(TUTTI_BENCHMARKS)
    add_subdirectory(bench)
endif()
