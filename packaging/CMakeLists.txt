# What an install holds besides the programs, and the two ways to wrap it up.
install(FILES ../LICENSE DESTINATION share/doc/tutti)

function(add_pkg_config name interface libraries)
    configure_file(library.pc.in tutti-${name}.pc @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tutti-${name}.pc DESTINATION lib/pkgconfig)
endfunction()
add_pkg_config(nccl NCCL -lnccl)
add_pkg_config(nvshmem NVSHMEM "-lnvshmem_host -lnvshmem_device")

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES tutti-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/tutti-config-version.cmake
    DESTINATION lib/cmake/tutti)

if(NOT TUTTI_COMMAND)
    return()
endif()

find_package(Python3 3.9 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "Tutti: building without Python, so without the man page and completions")
elseif(NOT CMAKE_CROSSCOMPILING AND NOT TUTTI_SANITIZE)
    set(share ${PROJECT_BINARY_DIR}/share)
    add_custom_command(OUTPUT ${share}/man/man1/tutti.1
        COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/manual/generate.py
            $<TARGET_FILE:tutti> ${share}
        DEPENDS tutti manual/generate.py manual/man.py manual/pages.py manual/shells.py
        COMMENT "Writing the man page and the completions" VERBATIM)
    add_custom_target(manual ALL DEPENDS ${share}/man/man1/tutti.1)
    install(DIRECTORY ${share}/ DESTINATION share OPTIONAL)
endif()

if(SKBUILD)
    # Unlike a RUNPATH, an RPATH also serves the bundled libraries' own needs.
    set_target_properties(tutti PROPERTIES INSTALL_RPATH $ORIGIN/../lib/tutti/bundled)
    set_property(TARGET tutti APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
    find_file(MAGIC_DATABASE magic.mgc PATH_SUFFIXES share/misc share/file share/file/misc REQUIRED)
    target_compile_definitions(tutti_formats PRIVATE TUTTI_BUNDLED_MAGIC="bundled/magic.mgc")
    install(CODE "execute_process(COMMAND \"${Python3_EXECUTABLE}\" -B
        \"${CMAKE_CURRENT_SOURCE_DIR}/finish_wheel.py\" \"\${CMAKE_INSTALL_PREFIX}\"
        \"$<TARGET_FILE:tutti>\" \"${MAGIC_DATABASE}\" COMMAND_ERROR_IS_FATAL ANY)")
    return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Tutti project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
set(CPACK_PACKAGE_DESCRIPTION "Libraries with the interfaces of NCCL and NVSHMEM that need no GPU, a
torch.distributed backend for CPU tensors, and a command that checks, installs,
measures and tunes a machine's GPU communication stack.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/finish_deb.cmake)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/prerm)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Opened at run time, or used by `tutti verify`.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libucx0, libpmix2t64 | libpmix2, gcc, libc6-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
include(CPack)
