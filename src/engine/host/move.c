/* Moving and reducing bytes, whichever route brought them within reach. */
#include "engine/host/host.h"

void host_copy(const struct host_engine *self, char *to, const char *from, size_t bytes,
               bool streaming)
{
    if (to == from)
        return;
    if (streaming)
        self->loops->copy(
            &(struct tutti_reduce_args){&from, &to, 1, 1, .streamed = 1, .bytes = bytes});
    else
        memmove(to, from, bytes);
}

void host_deliver(struct host_engine *self, const struct tutti_op *op, size_t offset, size_t bytes)
{
    const struct host_collective *now = &self->now;
    char *to = op->recv + offset;
    if (now->loop) {
        tutti_reduce_run(now->loop,
                         &(struct tutti_reduce_args){self->source, &to, self->size, 1,
                                                     now->streaming, bytes, self->scalar});
    } else if (now->shape->join) {
        /* Its own block first, while that is still in the cache from being published. */
        for (int i = 0, rank = self->rank; i < self->size; i++, rank = (rank + 1) % self->size)
            host_copy(self, to + rank * now->bytes, self->source[rank], bytes, now->streaming);
    } else {
        host_copy(self, to, self->source[op->call.root], bytes, now->streaming);
    }
}
