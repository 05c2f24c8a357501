#include "control/rendezvous_state.h"

#include "base/sys.h"
#include "base/types.h"

#include <stdlib.h>
#include <string.h>

tutti_status tutti_rendezvous_state_open(struct tutti_rendezvous_state *state, tutti_error *err)
{
    state->reply.maker = -1;
    state->reply.agreed_config.uses_gpu = true;
    return tutti_sys_random(state->reply.name, sizeof(state->reply.name), err);
}

void tutti_rendezvous_state_close(struct tutti_rendezvous_state *state)
{
    free(state->identities);
}

void tutti_rendezvous_state_fail(struct tutti_rendezvous_state *state, const tutti_error *cause)
{
    if (!state->reply.verdict.status)
        tutti_error_set(&state->reply.verdict, cause->status, 0, "%s", cause->text);
}

static tutti_status state_check_hello(const struct tutti_rendezvous_state *state,
                                      const struct tutti_hello *hello, tutti_error *err)
{
    const struct tutti_hello *first = &state->first;
    if (strcmp(hello->release, TUTTI_VERSION) != 0)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "rank %d runs Tutti %s, but the unique id came from Tutti " TUTTI_VERSION,
                          hello->rank, hello->release);
    if (hello->rank < 0 || hello->rank >= hello->size || hello->size > TUTTI_MAX_WORLD)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there is no rank %d of %d", hello->rank,
                          hello->size);
    if (hello->size != first->size)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "rank %d says that there are %d ranks; rank %d says %d", hello->rank,
                          hello->size, first->rank, first->size);
    if (hello->build != first->build)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "ranks %d and %d run different builds of Tutti",
                          first->rank, hello->rank);
    if (state->awaited && (state->reply.stage != TUTTI_ADMITTED || !state->awaited[hello->rank]))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "two callers claim to be rank %d", hello->rank);
    return TUTTI_OK;
}

static tutti_status make_tables(struct tutti_rendezvous_state *state, tutti_error *err)
{
    const size_t size = state->first.size;
    state->identities =
        tutti_sys_alloc(size * (sizeof(uint64_t) + sizeof(struct tutti_peer_address) +
                                sizeof(uint16_t) + sizeof(bool)),
                        err);
    if (!state->identities)
        return TUTTI_E_SYSTEM;
    state->peer_addresses = (struct tutti_peer_address *)(state->identities + size);
    state->host_of = (uint16_t *)(state->peer_addresses + size);
    state->awaited = memset(state->host_of + size, true, size);
    return TUTTI_OK;
}

/* The identities of the hosts found so far take the place of the ranks' that have been read. */
static void number_hosts(struct tutti_rendezvous_state *state)
{
    for (int rank = 0; rank < state->first.size; rank++) {
        uint64_t identity = state->identities[rank];
        int host = 0;
        while (host < state->reply.hosts && state->identities[host] != identity)
            host++;
        state->identities[host] = identity;
        state->reply.hosts += host == state->reply.hosts;
        state->host_of[rank] = host;
        state->awaited[rank] = true;
    }
    state->reply.stage = TUTTI_COUNTED;
}

void tutti_rendezvous_state_on_hello(struct tutti_rendezvous_state *state,
                                     struct tutti_hello *hello)
{
    tutti_error *verdict = &state->reply.verdict;
    tutti_text_make_printable(hello->release, sizeof(hello->release));
    state->greeted++;
    if (!state->first.magic)
        state->first = *hello;
    if (verdict->status || state_check_hello(state, hello, verdict) ||
        (!state->awaited && make_tables(state, verdict)))
        return;
    state->awaited[hello->rank] = false;
    state->identities[hello->rank] = hello->host;
    if (hello->made_the_id && state->reply.maker < 0)
        state->reply.maker = hello->rank;
    if (state->greeted == hello->size)
        number_hosts(state);
}

void tutti_rendezvous_state_on_report(struct tutti_rendezvous_state *state, int rank,
                                      struct tutti_report *report)
{
    tutti_error *verdict = &state->reply.verdict;
    if (verdict->status)
        return;
    tutti_text_make_printable(report->verdict.text, sizeof(report->verdict.text));
    if (!state->awaited[rank]) {
        tutti_error_set(verdict, TUTTI_E_REMOTE, 0, "rank %d spoke out of turn during init", rank);
    } else if (report->verdict.status) {
        tutti_error_set(verdict, TUTTI_E_REMOTE, 0, "rank %d failed during init: %s", rank,
                        report->verdict.text);
    } else {
        state->awaited[rank] = false;
        state->peer_addresses[rank] = report->peer_address;
        state->reply.agreed_config.uses_gpu &= report->agreed_config.uses_gpu;
        if (!rank)
            state->reply.agreed_config.settings = report->agreed_config.settings;
        if (++state->reported == state->first.size)
            state->reply.stage = TUTTI_FORMED;
    }
}

const void *tutti_rendezvous_state_table(const struct tutti_rendezvous_state *state, size_t *size)
{
    const bool formed = state->reply.stage == TUTTI_FORMED;
    if (state->reply.verdict.status || state->reply.hosts < 2)
        return NULL;
    *size = state->first.size * (formed ? sizeof(*state->peer_addresses) : sizeof(*state->host_of));
    return formed ? (void *)state->peer_addresses : state->host_of;
}
