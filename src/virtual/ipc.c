/* IPC handles for the blocks of shareable.h, which CUDA makes only for memory of cudaMalloc(). Such
 * a handle names a socket of the owner's and has a random key, for which a thread there hands out
 * the block's descriptor. The socket has no name in the file system, and serves only its own user.
 */
#include "base/clock.h"
#include "base/sys.h"
#include "virtual/handlers.h"
#include "virtual/real.h"
#include "virtual/shareable.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char magic[8] = "TuttiIpc";

/* Neither side waits longer for the other. */
static const struct timeval timeout = {.tv_sec = 10};

struct ipc_handle {
    char magic[sizeof(magic)];
    uint64_t socket_name, key[2];
    uint64_t size;
};

_Static_assert(sizeof(struct ipc_handle) <= VIRTUAL_CU_IPC_HANDLE_SIZE, "it fits in CUDA's");

/* Under the lock of the blocks. */
static struct {
    uint64_t socket_name; /* 0 until it runs */
    int socket;
} server;

/* If a child kept the socket, those who ask its dead parent would wait for an answer. */
static void server_forget_in_child(void)
{
    if (server.socket_name)
        close(server.socket);
    server.socket_name = 0;
}

__attribute__((constructor)) static void ipc_prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, server_forget_in_child);
}

static struct sockaddr_un socket_address(uint64_t name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "tutti-ipc-%016llx",
             (unsigned long long)name);
    return address;
}

/* Returns whether the other end is this user's. */
static bool socket_prepare(int fd)
{
    struct ucred peer;

    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) &&
           peer.uid == geteuid() &&
           !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
}

/* ---- The owner ---- */

static int block_export(const uint64_t key[2])
{
    int file = -1;

    virtual_blocks_lock();
    const struct virtual_block *block = virtual_block_with_key(key);
    if (block && !block->opens &&
        virtual_driver.physical_export(&file, block->physical,
                                       VIRTUAL_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0))
        file = -1;
    virtual_blocks_unlock();
    return file;
}

static void server_answer(int client)
{
    uint64_t key[2];

    if (!socket_prepare(client) || recv(client, key, sizeof(key), 0) != sizeof(key))
        return;
    const int file = block_export(key);
    if (file < 0)
        return;

    tutti_sys_send_file(client, "", 1, file, 0);
    close(file);
}

static void *server_run(void *unused)
{
    for (;;) {
        const int client = accept4(server.socket, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0) {
            tutti_sys_sleep(10 * TUTTI_MS); /* the process may be out of descriptors */
            continue;
        }
        server_answer(client);
        close(client);
    }
    return unused;
}

static bool server_start(void)
{
    tutti_error ignored;
    uint64_t name;

    if (tutti_sys_random(&name, sizeof(name), &ignored))
        return false;
    const struct sockaddr_un address = socket_address(name);

    server.socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (server.socket < 0)
        return false;
    if (bind(server.socket, (const struct sockaddr *)&address, sizeof(address)) ||
        listen(server.socket, SOMAXCONN) ||
        tutti_sys_thread(NULL, "tutti-ipc", server_run, NULL, &ignored)) {
        close(server.socket);
        return false;
    }

    server.socket_name = name;
    return true;
}

static int block_describe(struct virtual_block *block, void *out)
{
    struct ipc_handle handle = {.size = block->size};
    tutti_error ignored;

    if (!out || block->opens)
        return VIRTUAL_CUDA_ERROR_INVALID_VALUE;
    if ((!server.socket_name && !server_start()) ||
        (!block->key[0] && !block->key[1] &&
         tutti_sys_random(block->key, sizeof(block->key), &ignored)))
        return VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY;

    memcpy(handle.magic, magic, sizeof(magic));
    memcpy(handle.key, block->key, sizeof(handle.key));
    handle.socket_name = server.socket_name;
    memset(out, 0, VIRTUAL_CU_IPC_HANDLE_SIZE);
    memcpy(out, &handle, sizeof(handle));
    return 0;
}

/* (handle *out, address) */
int virtual_ipc_get_handle(const struct virtual_call *call, const union virtual_argument *arguments)
{
    virtual_blocks_lock();
    struct virtual_block *block = virtual_block_holding(arguments[1].word);
    const int result = block ? block_describe(block, arguments[0].pointer) : 0;
    virtual_blocks_unlock();

    return block ? result : virtual_invoke(call->real, arguments);
}

/* ---- The other process ---- */

/* The block's descriptor, or -1. */
static int handle_fetch(const struct ipc_handle *handle)
{
    const struct sockaddr_un address = socket_address(handle->socket_name);
    int file = -1;
    char byte;

    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;

    if (!TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)&address, sizeof(address))) &&
        socket_prepare(fd) && send(fd, handle->key, sizeof(handle->key), MSG_NOSIGNAL) > 0)
        TEMP_FAILURE_RETRY(tutti_sys_receive_file(fd, &byte, 1, &file, 0));
    close(fd);
    return file;
}

static int handle_map(const struct ipc_handle *handle, uint64_t *out)
{
    struct virtual_block block = {
        .size = handle->size, .key = {handle->key[0], handle->key[1]}, .opens = 1};

    const int file = handle_fetch(handle);
    if (file < 0)
        return VIRTUAL_CUDA_ERROR_INVALID_HANDLE;

    int result = virtual_driver.mem_alloc(&block.anchor, 1);
    if (!result)
        result = virtual_driver.physical_import(&block.physical, (void *)(intptr_t)file,
                                                VIRTUAL_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(file);
    if (!result)
        result = virtual_block_add(&block);

    if (!result)
        *out = block.base;
    else if (block.anchor)
        virtual_driver.mem_free(block.anchor);
    return result;
}

/* The handle is passed by value. AArch64 passes the address of a copy. x86-64 puts it on the stack,
 * where the seventh of a function's words and those after it are. */
static struct ipc_handle arguments_handle(const union virtual_argument *arguments)
{
    struct ipc_handle handle;

#ifdef __aarch64__
    memcpy(&handle, arguments[1].pointer, sizeof(handle));
#else
    memcpy(&handle, arguments + 6, sizeof(handle));
#endif
    return handle;
}

/* (address *out, handle, flags). As CUDA does, it maps a handle once, and refuses its owner. */
int virtual_ipc_open(const struct virtual_call *call, const union virtual_argument *arguments)
{
    const struct ipc_handle handle = arguments_handle(arguments);
    uint64_t *out = arguments[0].pointer;

    if (!out || memcmp(handle.magic, magic, sizeof(magic)) != 0 || !virtual_driver_bind())
        return virtual_invoke(call->real, arguments);

    virtual_blocks_lock();
    struct virtual_block *block = virtual_block_with_key(handle.key);
    const bool is_own = block && !block->opens;
    if (block && !is_own) {
        block->opens++;
        *out = block->base;
    }
    virtual_blocks_unlock();
    if (block)
        return is_own ? VIRTUAL_CUDA_ERROR_INVALID_CONTEXT : 0;

    /* Freeing NULL has a runtime make its context. */
    const int result =
        virtual_call_is_runtime(call) ? VIRTUAL_CALL_SIBLING(call, "cudaFree", {0}) : 0;
    return result ? result : handle_map(&handle, out);
}

/* (address) */
int virtual_ipc_close(const struct virtual_call *call, const union virtual_argument *arguments)
{
    virtual_blocks_lock();
    struct virtual_block *block = virtual_block_holding(arguments[0].word);
    const int opens = block && block->base == arguments[0].word ? block->opens : 0;
    if (opens > 1)
        block->opens--;
    else if (opens)
        block->key[0] = block->key[1] = 0; /* an open during the free must make its own mapping */
    virtual_blocks_unlock();

    if (!opens)
        return virtual_invoke(call->real, arguments);
    return opens > 1 ? 0 : virtual_memory_free(arguments[0].word);
}
