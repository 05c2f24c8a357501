/* What nvidia-smi prints for people. Both fail if the real program does. */
#ifndef TUTTI_CLI_SMI_OVERVIEW_H
#define TUTTI_CLI_SMI_OVERVIEW_H

#include "smi/query.h"

/* A line for each GPU, as with -L. */
bool smi_print_list(struct smi_request request);

/* The table, in the columns that scripts look for. */
bool smi_print_table(struct smi_request request);

#endif
