/* tutti-porter, the program of porter.h. */
#include "shmem/porter.h"

#include "shmem/submit.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static struct shmem_porter_desk *desk;
static cu_module module;
static struct shmem_outlet outlet; /* its answer is the desk's data */

static cu_result equip(void)
{
    cu_result result = tutti_cu.module_load(&module, tutti_shmem_service);
    if (!result)
        result = tutti_cu.module_function(&outlet.service, module, SHMEM_SERVICE_KERNEL);
    if (!result)
        result = tutti_cu.stream_create(&outlet.stream, TUTTI_CU_STREAM_NON_BLOCKING);
    if (!result)
        result = tutti_cu.host_register(desk, sizeof(*desk), TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);
    return result ? result : tutti_cu.host_address(&outlet.answer, desk->data, 0);
}

static cu_result map(void)
{
    cu_address address = 0;
    cu_result result =
        tutti_cu.ipc_open(&address, desk->handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    desk->at = (char *)(uintptr_t)address;
    return result;
}

static cu_result queue(const struct shmem_order *order)
{
    char *data = (char *)(uintptr_t)outlet.answer;
    const bool gets = order->verb == SHMEM_GET;
    if (order->verb == SHMEM_UPDATE)
        return shmem_submit_atomic(
            &outlet, desk->at,
            &(struct shmem_atomic){order->op, order->size, order->value, order->expected, true});
    const struct shmem_shape shape = shmem_order_shape(order, order->stride, gets);
    return shmem_submit_copy(&outlet, gets ? data : desk->at, gets ? desk->at : data, &shape);
}

static cu_result serve(void)
{
    cu_result result = queue(&desk->order);
    return result ? result : tutti_cu.stream_synchronize(outlet.stream);
}

int main(int argc, char **argv)
{
    tutti_error outcome = {TUTTI_OK, ""};
    sigset_t all;
    char byte;
    sigfillset(&all); /* one for the whole job is the program's, which may handle it and go on */
    sigprocmask(SIG_BLOCK, &all, NULL);
    desk = mmap(NULL, sizeof(*desk), PROT_READ | PROT_WRITE, MAP_SHARED, TUTTI_HELPER_FILE_FD, 0);
    if (argc != 2 || desk == MAP_FAILED)
        return 2;
    prctl(PR_SET_NAME, argv[0]); /* or it would go by a descriptor's number */
    if (!tutti_helper_enter(argv[1], &desk->gpu, &outcome))
        tutti_cu_check(equip(), "load its kernel", &outcome);
    while (recv(STDIN_FILENO, &byte, 1, 0) == 1) {
        if (!outcome.status)
            tutti_cu_check(desk->maps ? map() : serve(), "reach the heap", &outcome);
        desk->outcome = outcome;
        send(STDIN_FILENO, &byte, 1, MSG_NOSIGNAL);
    }
    return 0;
}
