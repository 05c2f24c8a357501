# The small programs go into the command as text, so that an install needs no other file for them.
set(arrays "")
foreach(name rank.h nccl.cu nvshmem.cu all_reduce.py)
    set(path ${CMAKE_CURRENT_SOURCE_DIR}/programs/${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(MAKE_C_IDENTIFIER verify_${name} symbol)
    string(APPEND arrays "const char ${symbol}[] = \"${bytes}\";\n")
endforeach()
file(CONFIGURE OUTPUT program_texts.c CONTENT "@arrays@" @ONLY)

add_library(tutti_verify STATIC benchmark.c blame.c copies.c doctor.c programs.c speed.c steps.c
    sweep.c target.c task.c virtual.c virtual_probe.c ${CMAKE_CURRENT_BINARY_DIR}/program_texts.c)
target_link_libraries(tutti_verify PUBLIC tutti_setup tutti_report tutti_bench tutti_virtual_table)
set_source_files_properties(target.c PROPERTIES COMPILE_DEFINITIONS
    TUTTI_HAVE_KERNELS=$<AND:$<BOOL:${TUTTI_KERNELS}>,$<BOOL:${TUTTI_NVCC}>>)
