#include "engine/gpu/common/share.h"

#include "cuda/memory.h"
#include "mem/cuda_ipc.h"

#include <stdlib.h>

static void share_retire(struct cuda_export_table *export_table, unsigned index)
{
    atomic_store(&export_table->ids[index], 0);
    atomic_fetch_add(&export_table->retirements, 1);
}

static void retire_freed(struct cuda_exports *exports)
{
    struct cuda_export_table *export_table = exports->export_table;
    for (unsigned i = 0; i < exports->used; i++) {
        if (atomic_load(&export_table->ids[i]) &&
            tutti_cuda_allocation(exports->entries[i].base).id !=
                atomic_load(&export_table->ids[i]))
            share_retire(export_table, i);
    }
}

void cuda_exports_open(struct cuda_exports *exports, struct cuda_export_table *export_table)
{
    exports->export_table = export_table;
    pthread_mutex_init(&exports->lock, NULL);
}

void cuda_exports_close(struct cuda_exports *exports)
{
    for (unsigned i = 0; i < exports->used; i++)
        share_retire(exports->export_table, i);
    pthread_mutex_destroy(&exports->lock);
}

void cuda_exports_retire_freed(struct cuda_exports *exports)
{
    pthread_mutex_lock(&exports->lock);
    retire_freed(exports);
    pthread_mutex_unlock(&exports->lock);
}

/* Returns exports->used if there is none. */
static unsigned find_export(const struct cuda_exports *exports, uint64_t id)
{
    unsigned i = 0;
    while (i < exports->used &&
           atomic_load_explicit(&exports->export_table->ids[i], memory_order_relaxed) != id)
        i++;
    return i;
}

static bool share_evict(struct cuda_exports *exports, unsigned *index)
{
    for (int tried = 0; tried < CUDA_EXPORTS; tried++) {
        *index = exports->next_eviction++ % CUDA_EXPORTS;
        if (!exports->entries[*index].lasting) {
            share_retire(exports->export_table, *index);
            return true;
        }
    }

    return false;
}

static bool add_export(struct cuda_exports *exports, const struct tutti_allocation *allocation,
                       unsigned *index)
{
    struct cuda_export made = {.base = allocation->base};
    tutti_error ignored;

    if (tutti_ipc_export(made.base, &made.handle, &ignored))
        return false;
    retire_freed(exports); /* a new allocation often follows the end of an old one */
    *index = find_export(exports, 0);
    if (*index == CUDA_EXPORTS && !share_evict(exports, index))
        return false;
    exports->used += *index == exports->used;
    exports->entries[*index] = made;
    atomic_store(&exports->export_table->ids[*index], allocation->id);
    return true;
}

bool cuda_export(struct cuda_exports *exports, cu_address address, bool lasting,
                 struct cuda_buffer *buffer)
{
    struct tutti_allocation allocation = tutti_cuda_allocation(address);
    if (!allocation.exportable || !allocation.id)
        return false;

    pthread_mutex_lock(&exports->lock);
    unsigned index = find_export(exports, allocation.id);
    bool exported = index < exports->used || add_export(exports, &allocation, &index);
    if (exported) {
        exports->entries[index].lasting |= lasting;
        *buffer = (struct cuda_buffer){address,
                                       allocation.base,
                                       allocation.id,
                                       index,
                                       allocation.size % TUTTI_CUDA_LARGE_PAGE != 0,
                                       exports->entries[index].handle};
    }

    pthread_mutex_unlock(&exports->lock);
    return exported;
}

static tutti_status open_import(struct cuda_imports *imports, int owner,
                                const struct cuda_buffer *buffer, struct cuda_import **out,
                                tutti_error *err)
{
    struct cuda_import *import = tutti_sys_alloc(sizeof(*import), err);
    if (!import)
        return TUTTI_E_SYSTEM;

    const tutti_status status = tutti_ipc_import(&buffer->handle, &import->base, err);
    if (status) {
        free(import);
        tutti_error_prefix(err, "map a buffer of %s", tutti_rank_name(owner).text);
        return status;
    }
    import->id = buffer->id;
    import->owner = owner;
    import->export_index = (int)buffer->export_index;
    import->next = imports->all;
    *out = imports->all = import;
    imports->from[owner].retirements_seen = 0; /* it may have been retired already */
    return TUTTI_OK;
}

tutti_status cuda_import(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer,
                         bool lasting, cu_address *address, tutti_error *err)
{
    struct cuda_imports_from *from = &imports->from[owner];
    if (!from->by_index)
        from->by_index = tutti_sys_alloc(CUDA_EXPORTS * sizeof(struct cuda_import *), err);
    if (!from->by_index)
        return TUTTI_E_SYSTEM;

    struct cuda_import **import = &from->by_index[buffer->export_index];
    if (!*import || (*import)->id != buffer->id) {
        tutti_status status = open_import(imports, owner, buffer, import, err);
        if (status)
            return status;
    }

    (*import)->lasting |= lasting;
    *address = (*import)->base + (buffer->address - buffer->base);
    return TUTTI_OK;
}

void cuda_import_keep(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer)
{
    imports->from[owner].by_index[buffer->export_index]->kept = true;
}

bool cuda_imports_have_changed(const struct cuda_imports *imports)
{
    for (int rank = 0; rank < imports->ranks; rank++) {
        if (imports->from[rank].by_index &&
            imports->from[rank].retirements_seen !=
                atomic_load(&imports->export_tables[rank].retirements))
            return true;
    }
    return false;
}

static void close_first(struct cuda_import **link)
{
    struct cuda_import *import = *link;
    *link = import->next;
    tutti_ipc_unmap(import->base);
    free(import);
}

void cuda_imports_close(struct cuda_imports *imports, bool live_too)
{
    for (int rank = 0; rank < imports->ranks; rank++)
        imports->from[rank].retirements_seen =
            atomic_load(&imports->export_tables[rank].retirements);

    struct cuda_import **link = &imports->all;
    while (*link) {
        struct cuda_import *import = *link;
        struct cuda_import **indexed = &imports->from[import->owner].by_index[import->export_index];
        bool live = atomic_load(&imports->export_tables[import->owner].ids[import->export_index]) ==
                    import->id;
        if (import->kept || (live && (import->lasting || (!live_too && *indexed == import)))) {
            link = &import->next;
            continue;
        }
        if (*indexed == import)
            *indexed = NULL;
        close_first(link);
    }
}

void cuda_imports_destroy(struct cuda_imports *imports)
{
    while (imports->all)
        close_first(&imports->all);
    for (int rank = 0; rank < imports->ranks; rank++)
        free(imports->from[rank].by_index);
}
