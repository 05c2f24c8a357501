#include "engine/gpu/common/imports.h"

#include <stdlib.h>

struct cuda_import {
    uint64_t id;
    int owner;
    unsigned export_index;
    bool kept; /* by a graph, even after its owner has retired it */
    struct tutti_mem_import import;
    struct cuda_import *next;
};

static _Atomic uint32_t *import_count(const struct cuda_imports *imports,
                                      const struct cuda_import *import)
{
    return &imports->export_tables[import->owner].mappings[import->export_index];
}

static struct cuda_import *imports_find_or_add(struct cuda_imports *imports, int owner,
                                               const struct cuda_buffer *buffer, tutti_error *err)
{
    struct cuda_imports_from *from = &imports->from[owner];

    if (!from->by_index)
        from->by_index = tutti_sys_alloc(CUDA_EXPORTS * sizeof(struct cuda_import *), err);
    if (!from->by_index)
        return NULL;

    struct cuda_import *import = from->by_index[buffer->export_index];
    if (import && import->id == buffer->id)
        return import;

    import = tutti_sys_alloc(sizeof(*import), err);
    if (!import)
        return NULL;
    import->id = buffer->id;
    import->owner = owner;
    import->export_index = buffer->export_index;
    import->next = imports->all;
    from->by_index[buffer->export_index] = imports->all = import;

    atomic_fetch_add(import_count(imports, import), 1);
    imports->has_stale = true; /* it may have been retired already */
    return import;
}

tutti_status cuda_import(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer,
                         cu_address *address, tutti_error *err)
{
    struct cuda_import *import = imports_find_or_add(imports, owner, buffer, err);
    if (!import)
        return TUTTI_E_SYSTEM;

    const tutti_status status =
        import->import.address ? TUTTI_OK : tutti_mem_import(&import->import, &buffer->handle, err);
    if (status == TUTTI_IN_PROGRESS)
        return status;
    if (status)
        return tutti_error_prefix(err, "map a buffer of %s", tutti_rank_name(owner).text);

    *address = (uintptr_t)import->import.address + (buffer->address - buffer->base);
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
    return imports->has_stale;
}

static void imports_close_one(struct cuda_imports *imports, struct cuda_import **link)
{
    struct cuda_import *import = *link;
    struct cuda_import **indexed = &imports->from[import->owner].by_index[import->export_index];

    *link = import->next;
    if (*indexed == import)
        *indexed = NULL;

    tutti_mem_import_close(&import->import);
    atomic_fetch_sub(import_count(imports, import), 1);
    free(import);
}

void cuda_imports_close_stale(struct cuda_imports *imports, const _Atomic uint32_t *failed_by,
                              bool is_idle, bool has_graphs)
{
    struct cuda_import **link = &imports->all;

    for (int rank = 0; rank < imports->ranks; rank++)
        imports->from[rank].retirements_seen =
            atomic_load(&imports->export_tables[rank].retirements);
    imports->has_stale = false;

    while (*link) {
        const struct cuda_import *import = *link;
        const struct cuda_export_table *table = &imports->export_tables[import->owner];
        const bool is_stale =
            !import->kept && atomic_load(&table->ids[import->export_index]) != import->id;

        /* Looked at after the id, since an owner fails or closes first, and then retires. */
        const bool may_be_in_use =
            import->export_index == CUDA_OWN_EXPORT || atomic_load(failed_by);
        const bool may_be_replayed = has_graphs && atomic_load(&table->is_closed);

        if (is_stale && !may_be_replayed && (is_idle || !may_be_in_use)) {
            imports_close_one(imports, link);
        } else {
            imports->has_stale |= is_stale;
            link = &(*link)->next;
        }
    }
}

void cuda_imports_destroy(struct cuda_imports *imports)
{
    while (imports->all)
        imports_close_one(imports, &imports->all);
    for (int rank = 0; rank < imports->ranks; rank++)
        free(imports->from[rank].by_index);
}
