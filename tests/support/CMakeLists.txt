foreach(is_nvidia 0 1)
    set(name fake_nccl)
    if(is_nvidia)
        set(name fake_nvidia_nccl)
    endif()
    add_library(${name} SHARED fake_arithmetic.c fake_faults.c fake_nccl.c)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include/tutti)
    target_compile_definitions(${name} PRIVATE TUTTI_NO_CUDA_HEADERS FAKE_NVIDIA=${is_nvidia})
    target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
    set_target_properties(${name} PROPERTIES OUTPUT_NAME nccl SOVERSION 2
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
    # Its signatures are NCCL's, and its calls to itself must not reach a library that is preloaded.
    target_compile_options(${name} PRIVATE -Wno-unused-parameter)
    target_link_options(${name} PRIVATE LINKER:-Bsymbolic)
    # It is loaded into programs that have no sanitizer's runtime.
    target_compile_options(${name} PRIVATE -fno-sanitize=all)
    target_link_options(${name} PRIVATE -fno-sanitize=all)
endforeach()
