/* nvidia-smi for a job with virtual GPUs. The real program can't be shown them, since it uses more
 * of NVML than the public calls. So this asks it about the cards, and rewrites the answers. */
#ifndef TUTTI_CLI_SMI_SMI_H
#define TUTTI_CLI_SMI_SMI_H

/* Takes nvidia-smi's arguments after its name, and returns its exit status. */
int tutti_smi(char **argv);

#endif
