# What the library and the command both use.
file(GLOB base_sources CONFIGURE_DEPENDS base/*.c runtime/*.c)
add_library(tutti_base STATIC ${base_sources} cuda/driver.c cuda/program_device.c)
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
file(GLOB core_sources CONFIGURE_DEPENDS mem/*.c control/*.c engine/*.c engine/host/*.c
    engine/network/*.c comm/*.c)
add_library(tutti_core OBJECT ${core_sources})
target_link_libraries(tutti_core PUBLIC tutti_reduce tutti_ucx tutti_base PRIVATE tutti_fast)
include(cuda/cuda.cmake)

add_subdirectory(launcher)
add_subdirectory(api/nccl)
add_subdirectory(api/nvshmem)
add_subdirectory(virtual)
