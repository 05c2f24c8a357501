find_package(EXPAT REQUIRED)
pkg_check_modules(MAGIC REQUIRED IMPORTED_TARGET GLOBAL libmagic)

add_library(tutti_formats STATIC hwloc_xml.c ibstat.c lines.c nccl_tests.c nccl_xml.c string_set.c
    paste.c reader.c results.c smi.c snapshot.c xml.c xml_reader.c)
target_link_libraries(tutti_formats PUBLIC tutti_machine PRIVATE EXPAT::EXPAT PkgConfig::MAGIC)
