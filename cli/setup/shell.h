/* The fixed parts of a plan's script, from the files of the same names in shell/. */
#ifndef TUTTI_CLI_SETUP_SHELL_H
#define TUTTI_CLI_SETUP_SHELL_H

extern const char setup_begin_sh[];  /* needs $prefix and $stack */
extern const char setup_finish_sh[]; /* needs the function `settings` */
extern const char setup_system_sh[];
extern const char setup_apt_sh[]; /* needs $keyring, and the packages as arguments */
extern const char setup_dnf_sh[]; /* needs $repository, and the packages as arguments */
extern const char setup_conda_sh[];
extern const char setup_conda_toolkit_sh[]; /* needs $target and $processor */
extern const char setup_conda_nccl_sh[];

#endif
