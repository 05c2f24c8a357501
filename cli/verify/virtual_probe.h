/* The part of the step virtual-gpus that runs inside the job, as a hidden command. */
#ifndef TUTTI_CLI_VERIFY_VIRTUAL_PROBE_H
#define TUTTI_CLI_VERIFY_VIRTUAL_PROBE_H

#define VERIFY_PROBE_COMMAND "probe-virtual-gpus"

/* The job that the probe expects to be in. */
enum {
    VERIFY_VIRTUAL_GPUS = 4,
    VERIFY_VIRTUAL_BYTES = 256 << 20,
};

/* Checks the GPUs' identities and memory limits, and returns the exit status. It prints a line
 * "error: ..." for a failure, and "nvml: absent" if there was no NVML to compare with. */
int verify_virtual_probe(void);

#endif
