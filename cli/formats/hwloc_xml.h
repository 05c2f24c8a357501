#ifndef TUTTI_CLI_FORMATS_HWLOC_XML_H
#define TUTTI_CLI_FORMATS_HWLOC_XML_H

#include "base/error.h"
#include "base/facts.h"

/* The caller owns `*topology`, which is not finished. */
tutti_status tutti_hwloc_xml_read(const char *text, json_t **topology, tutti_error *err);

#endif
