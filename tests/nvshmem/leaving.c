/* A program with no kernels, whose PE 0 returns with no nvshmem_finalize. The argument says what
 * the others do then: go on among themselves, or need it in a barrier, a wait, a get or a team.
 * With "fork", a child calls the library. */
#include <nvshmem.h>
#include <nvshmemx.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int call_in_child(int *flag)
{
    int status;

    if (fork() == 0) {
        nvshmem_finalize();
        nvshmem_int_p(flag, 1, 0);
        _exit(EXIT_SUCCESS);
    }
    wait(&status);
    printf("the child ended with %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
    nvshmem_finalize();
    return EXIT_SUCCESS;
}

static void go_on(int *flag)
{
    if (nvshmem_my_pe() == 1) {
        sleep(2);
        nvshmem_int_p(flag, 1, 2);
    } else {
        nvshmem_int_wait_until(flag, NVSHMEM_CMP_EQ, 1);
    }
    puts("done");
}

static void make_team(void)
{
    nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;
    nvshmem_team_t team;

    nvshmemx_team_get_uniqueid(&config.uniqueid);
    nvshmemx_team_init(&team, &config, NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, nvshmem_n_pes(), 0);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";

    nvshmem_init();
    int *flag = nvshmem_calloc(1, sizeof(*flag));
    if (!strcmp(name, "fork"))
        return call_in_child(flag);
    if (nvshmem_my_pe() == 0)
        return EXIT_SUCCESS;

    if (!strcmp(name, "go_on"))
        go_on(flag);
    if (!strcmp(name, "barrier"))
        nvshmem_barrier_all();
    if (!strcmp(name, "team"))
        make_team();
    if (!strcmp(name, "wait"))
        nvshmem_int_wait_until(flag, NVSHMEM_CMP_EQ, 1);
    for (int tries = 0; !strcmp(name, "get") && tries < 10000; tries++)
        usleep(1000 + nvshmem_int_g(flag, 0));
    return EXIT_SUCCESS;
}
