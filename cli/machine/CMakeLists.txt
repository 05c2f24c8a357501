find_package(PkgConfig REQUIRED)
pkg_check_modules(MACHINE REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.1 libelf jansson>=2.14 libpcre2-8)

add_library(tutti_machine STATIC binary.c child.c cuda.c driver.c facts.c families.c files.c
    hwloc.c libraries.c loader.c machine.c network.c nvml.c pci.c programs.c rdma.c settings.c
    system.c text.c topology.c variables.c)
target_compile_definitions(tutti_machine PUBLIC PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(tutti_machine PUBLIC tutti_cli_base PkgConfig::MACHINE m)
