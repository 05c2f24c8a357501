add_library(tutti_smi STATIC overview.c query.c smi.c)
target_link_libraries(tutti_smi PUBLIC tutti_machine tutti_virtual_table)

configure_file(nvidia-smi.sh ${TUTTI_LIB_DIR}/virtual/nvidia-smi COPYONLY)
install(PROGRAMS nvidia-smi.sh DESTINATION lib/tutti/virtual RENAME nvidia-smi)
