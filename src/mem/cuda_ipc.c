#include "mem/cuda_ipc.h"

tutti_status tutti_ipc_export(cu_address base, cu_ipc_handle *handle, tutti_error *err)
{
    return tutti_cu_check(tutti_cu.ipc_export(handle, base), "make an IPC handle", err);
}

tutti_status tutti_ipc_import(const cu_ipc_handle *handle, cu_address *base, tutti_error *err)
{
    const cu_result result =
        tutti_cu.ipc_open(base, *handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

    if (!result)
        return TUTTI_OK;
    tutti_cu_fail(result, "open its IPC handle", err);
    return result == TUTTI_CUDA_ERROR_ALREADY_MAPPED ? TUTTI_E_USAGE : TUTTI_E_CUDA;
}

void tutti_ipc_unmap(cu_address base)
{
    tutti_cu.ipc_close(base);
}
