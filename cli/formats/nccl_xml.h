/* The XML of NCCL_TOPO_FILE and NCCL_TOPO_DUMP_FILE. */
#ifndef TUTTI_CLI_FORMATS_NCCL_XML_H
#define TUTTI_CLI_FORMATS_NCCL_XML_H

#include "base/error.h"
#include "base/facts.h"

/* The caller owns `*topology`, which is not finished. Its "defects" are what NCCL would refuse. */
tutti_status tutti_nccl_xml_read(const char *text, json_t **topology, tutti_error *err);

#endif
