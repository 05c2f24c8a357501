#include "api/nvshmem/mpi.h"

#include <dlfcn.h>

enum {
    MPICH_COMM_WORLD = 0x44000000,
    MPICH_BYTE = 0x4c00010d,
};

/* An interpreter may have loaded it outside the global scope, and has it open for good. */
static void *find_library(void)
{
    static const char *const names[] = {NULL, "libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        void *library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
        if (!library)
            continue;
        bool is_mpi = dlsym(library, "MPI_Initialized") && dlsym(library, "MPI_Finalized") &&
                      dlsym(library, "MPI_Comm_rank") && dlsym(library, "MPI_Comm_size") &&
                      dlsym(library, "MPI_Bcast");
        dlclose(library);
        if (is_mpi)
            return library;
    }

    return NULL;
}

static bool ask_whether(void *library, const char *function)
{
    int (*ask)(int *) = (int (*)(int *))dlsym(library, function), answer = 0;
    return !ask(&answer) && answer;
}

static bool is_running(void *library)
{
    return library && ask_whether(library, "MPI_Initialized") &&
           !ask_whether(library, "MPI_Finalized");
}

bool tutti_mpi_is_running(void)
{
    return is_running(find_library());
}

static tutti_status mpi_check(const char *function, int result, tutti_error *err)
{
    return result ? tutti_fail(err, TUTTI_E_SYSTEM, 0, "%s failed with error %d", function, result)
                  : TUTTI_OK;
}

static tutti_status ask_comm(const struct tutti_mpi *mpi, const char *function, int *answer,
                             tutti_error *err)
{
    int (*ask)(uintptr_t, int *) = (int (*)(uintptr_t, int *))dlsym(mpi->library, function);
    return mpi_check(function, ask(mpi->comm, answer), err);
}

tutti_status tutti_mpi_open(struct tutti_mpi *mpi, const void *comm, tutti_error *err)
{
    mpi->library = find_library();
    if (!mpi->library)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "the program has loaded no shared library of Open MPI or MPICH");
    if (!is_running(mpi->library))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "MPI is not running: call MPI_Init first");

    void *open_mpi_world = dlsym(mpi->library, "ompi_mpi_comm_world");
    if (open_mpi_world) {
        mpi->comm = (uintptr_t)(comm ? *(void *const *)comm : open_mpi_world);
        mpi->byte = (uintptr_t)dlsym(mpi->library, "ompi_mpi_byte");
    } else {
        mpi->comm = comm ? (uintptr_t) * (const int *)comm : MPICH_COMM_WORLD;
        mpi->byte = MPICH_BYTE;
    }

    tutti_status status = ask_comm(mpi, "MPI_Comm_rank", &mpi->rank, err);
    return status ? status : ask_comm(mpi, "MPI_Comm_size", &mpi->size, err);
}

tutti_status tutti_mpi_broadcast(const struct tutti_mpi *mpi, void *bytes, int size,
                                 tutti_error *err)
{
    typedef int broadcast(void *bytes, int count, uintptr_t type, int root, uintptr_t comm);
    broadcast *call = (broadcast *)dlsym(mpi->library, "MPI_Bcast");
    return mpi_check("MPI_Bcast", call(bytes, size, mpi->byte, 0, mpi->comm), err);
}
