/* tutti-porter, the program of helper.h. */
#include "rma/helper.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static struct tutti_rma_helper_control *control;
static cu_module module;
static struct tutti_access_queue queue; /* `fetched` is the control block's data */

static cu_result helper_load_kernel(void)
{
    cu_result result = tutti_access_load(&module, &queue.kernel);
    if (!result)
        result = tutti_cu.stream_create(&queue.stream, TUTTI_CU_STREAM_NON_BLOCKING);
    if (!result)
        result =
            tutti_cu.host_register(control, sizeof(*control), TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);
    return result ? result : tutti_cu.host_address(&queue.fetched, control->data, 0);
}

static cu_result helper_map(void)
{
    cu_address address = 0;
    cu_result result =
        tutti_cu.ipc_open(&address, control->handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    control->at = (char *)(uintptr_t)address;
    return result;
}

static cu_result helper_queue(void)
{
    char *data = (char *)(uintptr_t)queue.fetched;
    if (control->request == TUTTI_RMA_HELPER_ATOMIC)
        return tutti_access_atomic(&queue, control->at, &control->atomic);
    if (control->request == TUTTI_RMA_HELPER_GET)
        return tutti_access_copy(&queue, data, control->at, &control->shape);
    return tutti_access_copy(&queue, control->at, data, &control->shape);
}

static cu_result helper_serve(void)
{
    cu_result result = helper_queue();
    return result ? result : tutti_cu.stream_synchronize(queue.stream);
}

int main(int argc, char **argv)
{
    tutti_error outcome = {TUTTI_OK, ""};
    sigset_t all;
    char byte;
    sigfillset(&all); /* one for the whole job is the program's, which may handle it and go on */
    sigprocmask(SIG_BLOCK, &all, NULL);
    control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED,
                   TUTTI_GPU_HELPER_FILE_FD, 0);
    if (argc != 2 || control == MAP_FAILED)
        return 2;
    prctl(PR_SET_NAME, argv[0]); /* or it would go by a descriptor's number */
    if (!tutti_gpu_helper_enter(argv[1], &control->gpu, &outcome))
        tutti_cu_check(helper_load_kernel(), "load its kernel", &outcome);
    while (recv(STDIN_FILENO, &byte, 1, 0) == 1) {
        if (!outcome.status)
            tutti_cu_check(control->request == TUTTI_RMA_HELPER_MAP ? helper_map() : helper_serve(),
                           "reach the heap", &outcome);
        control->outcome = outcome;
        send(STDIN_FILENO, &byte, 1, MSG_NOSIGNAL);
    }
    return 0;
}
