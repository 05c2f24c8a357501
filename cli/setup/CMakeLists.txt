add_library(tutti_setup STATIC advice.c apply.c build_flags.c build_variables.c catalog.c
    installs.c packages.c remarks.c resolve.c script.c steps.c targets.c)
embed_texts(tutti_setup setup shell apt.sh begin.sh conda.sh conda_nccl.sh conda_toolkit.sh dnf.sh
    finish.sh system.sh)
target_link_libraries(tutti_setup PUBLIC tutti_rules)

# Other projects' builds want a folder with include/ and lib/ under it. Ours is lib/tutti/home. Its
# libraries are relative links to single files: those survive a move, and a wheel copies them.
set(home ${TUTTI_LIB_DIR}/home)
set(headers ${PROJECT_SOURCE_DIR}/include/tutti)
file(MAKE_DIRECTORY ${home}/lib ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${headers} ${home}/include SYMBOLIC)
if(NOT EXISTS ${PROJECT_BINARY_DIR}/include/tutti) # as it does in a build inside the source
    file(CREATE_LINK ${headers} ${PROJECT_BINARY_DIR}/include/tutti SYMBOLIC)
endif()
install(DIRECTORY ${headers}/ DESTINATION lib/tutti/home/include)

foreach(name libnccl.so libnccl.so.2 libnvshmem_host.so libtutti_shmem.so.0 libnvshmem_device.a
        libnvshmem.a)
    file(CREATE_LINK ../../${name} ${home}/lib/${name} SYMBOLIC)
    install(FILES ${home}/lib/${name} DESTINATION lib/tutti/home/lib)
endforeach()
