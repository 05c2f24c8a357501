# Compiles src/engine/gpu/kernels.cu to a fat binary and has image.S embed it. Without nvcc the
# library is built with none, and says so when it meets GPU memory.
set(architectures 70 75 80 90 100 120)
# Each takes a third of a minute. A build for testing is for an H100 and this machine's own GPUs.
if(TUTTI_TESTS AND NOT TUTTI_CUDA_ARCHITECTURES)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
        OUTPUT_VARIABLE present ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" architectures "9.0 ${present}")
    string(REPLACE . "" architectures "${architectures}")
    list(REMOVE_DUPLICATES architectures)
    list(SORT architectures COMPARE NATURAL)
endif()
set(TUTTI_CUDA_ARCHITECTURES "${architectures}" CACHE STRING
    "Compute capabilities to compile for; those that nvcc lacks are left out")

if(TUTTI_KERNELS)
    find_program(TUTTI_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
        PATH_SUFFIXES bin)
endif()
if(NOT TUTTI_KERNELS OR NOT TUTTI_NVCC)
    message(STATUS "Tutti: building without nvcc, so for host memory only")
    return()
endif()

execute_process(COMMAND ${TUTTI_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
set(gencode)
foreach(architecture IN LISTS TUTTI_CUDA_ARCHITECTURES)
    if(known MATCHES "sm_${architecture}\n")
        list(APPEND gencode -gencode=arch=compute_${architecture},code=sm_${architecture})
        list(APPEND built ${architecture})
    endif()
endforeach()
if(NOT gencode)
    message(FATAL_ERROR "${TUTTI_NVCC} compiles for none of ${TUTTI_CUDA_ARCHITECTURES}")
endif()
list(GET built 0 oldest)
list(GET built -1 newest)
message(STATUS "Tutti: building the GPU kernels with ${TUTTI_NVCC}, for ${built}")

# For the message that says why the kernels don't load.
execute_process(COMMAND ${TUTTI_NVCC} --version OUTPUT_VARIABLE version)
string(REGEX MATCH "release ([0-9]+)" version "${version}")
set_source_files_properties(cuda/device.c PROPERTIES COMPILE_DEFINITIONS
    "TUTTI_KERNELS_CUDA=${CMAKE_MATCH_1};TUTTI_KERNELS_OLDEST=${oldest}")

# The driver compiles PTX for a GPU that has no code here: the newest that is no newer than the GPU.
set(portable ${oldest} ${newest})
list(REMOVE_DUPLICATES portable)
list(TRANSFORM portable REPLACE ".+" "-gencode=arch=compute_\\0,code=compute_\\0")

set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin}
    COMMAND ${TUTTI_NVCC} --fatbin -std=c++17 --threads 0 -Wno-deprecated-gpu-targets ${gencode}
        ${portable} -I${CMAKE_CURRENT_SOURCE_DIR}
        -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/engine/gpu/kernels.cu
    DEPENDS engine/gpu/kernels.cu engine/gpu/relay/copy_list.h engine/gpu/peer/fast_path.h
        engine/gpu/peer/kernel.h engine/gpu/peer/plan.h engine/gpu/peer/protocol.h
        engine/gpu/peer/rounds.h cuda/plan.h cuda/vectors.h base/types.h
    COMMENT "Compiling the GPU kernels")
set_source_files_properties(cuda/image.S PROPERTIES
    COMPILE_DEFINITIONS TUTTI_KERNELS_FILE="${fatbin}" OBJECT_DEPENDS ${fatbin})
