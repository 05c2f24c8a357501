/* tutti-fill, the program of fill_helper.h. */
#include "cuda/fill_helper.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static tutti_status helper_fill(const struct tutti_fill_request *request, tutti_error *err)
{
    cu_address base;
    cu_result result =
        tutti_cu.ipc_open(&base, request->handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result)
        return tutti_cu_fail(result, "open the IPC handle", err);
    result = tutti_cu.fill_async(base + request->offset, 0xff, request->bytes, NULL);
    if (!result)
        result = tutti_cu.stream_synchronize(NULL);
    tutti_cu.ipc_close(base);
    return tutti_cu_check(result, "fill the buffer", err);
}

int main(int argc, char **argv)
{
    struct tutti_fill_request request;
    tutti_error answer = {TUTTI_OK, ""};
    bool entered = false;
    if (argc != 2) {
        fputs("tutti-fill is started by Tutti's library, and is of no use by itself\n", stderr);
        return 2;
    }
    while (recv(STDIN_FILENO, &request, sizeof(request), 0) == sizeof(request)) {
        if (strncmp(request.version, TUTTI_VERSION, sizeof(request.version)) != 0)
            tutti_error_set(&answer, TUTTI_E_USAGE, 0, "tutti-fill is of another release");
        if (!answer.status && !entered)
            entered = !tutti_gpu_helper_enter(argv[1], &request.gpu, &answer);
        if (!request.bytes)
            continue;
        if (!answer.status)
            helper_fill(&request, &answer);
        send(STDIN_FILENO, &answer, sizeof(answer), MSG_NOSIGNAL);
    }
    return 0;
}
