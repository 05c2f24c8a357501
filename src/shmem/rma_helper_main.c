/* tutti-porter, the program of rma_helper.h. */
#include "shmem/rma_helper.h"

#include "shmem/submit.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static struct shmem_rma_helper_control *control;
static cu_module module;
static struct shmem_outlet outlet; /* its answer is the control block's data */

static cu_result helper_load_kernel(void)
{
    cu_result result = tutti_cu.module_load(&module, tutti_shmem_service);
    if (!result)
        result = tutti_cu.module_function(&outlet.service, module, SHMEM_SERVICE_KERNEL);
    if (!result)
        result = tutti_cu.stream_create(&outlet.stream, TUTTI_CU_STREAM_NON_BLOCKING);
    if (!result)
        result =
            tutti_cu.host_register(control, sizeof(*control), TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);
    return result ? result : tutti_cu.host_address(&outlet.answer, control->data, 0);
}

static cu_result helper_map(void)
{
    cu_address address = 0;
    cu_result result =
        tutti_cu.ipc_open(&address, control->handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    control->at = (char *)(uintptr_t)address;
    return result;
}

static cu_result helper_queue(const struct shmem_rma_request *request)
{
    char *data = (char *)(uintptr_t)outlet.answer;
    const bool gets = request->verb == SHMEM_GET;
    if (request->verb == SHMEM_UPDATE)
        return shmem_submit_atomic(&outlet, control->at,
                                   &(struct shmem_atomic){request->op, request->size,
                                                          request->value, request->expected, true});
    const struct shmem_shape shape = shmem_rma_request_shape(request, request->stride, gets);
    return shmem_submit_copy(&outlet, gets ? data : control->at, gets ? control->at : data, &shape);
}

static cu_result helper_serve(void)
{
    cu_result result = helper_queue(&control->request);
    return result ? result : tutti_cu.stream_synchronize(outlet.stream);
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
            tutti_cu_check(control->maps ? helper_map() : helper_serve(), "reach the heap",
                           &outcome);
        control->outcome = outcome;
        send(STDIN_FILENO, &byte, 1, MSG_NOSIGNAL);
    }
    return 0;
}
