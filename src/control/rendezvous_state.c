#include "control/rendezvous_state.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct tutti_reply) + TUTTI_MAX_WORLD * sizeof(struct tutti_peer_address) <=
                   TUTTI_MESSAGE_BYTES,
               "the last reply is one message");

tutti_status tutti_rendezvous_state_open(struct tutti_rendezvous_state *state, tutti_error *err)
{
    state->reply.maker = -1;
    state->reply.agreed_config.uses_gpu = true;
    state->reply.agreed_config.uses_ucx = true;
    return tutti_sys_random(&state->reply.key, sizeof(state->reply.key), err);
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
    const struct tutti_rank_name rank = tutti_rank_name(hello->rank);

    if (strcmp(hello->release, TUTTI_VERSION) != 0)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "%s runs Tutti %s, but the unique id came from Tutti " TUTTI_VERSION,
                          rank.text, hello->release);
    if (hello->rank < 0 || hello->rank >= hello->size || hello->size > TUTTI_MAX_WORLD)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there is no %s of %d", rank.text, hello->size);
    if (hello->size != first->size)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "%s says that there are %d %ss; %s says %d",
                          rank.text, hello->size, tutti_rank_noun,
                          tutti_rank_name(first->rank).text, first->size);
    if (hello->build != first->build)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "%ss %d and %d run different builds of Tutti",
                          tutti_rank_noun, first->rank, hello->rank);
    if (state->identities &&
        (state->reply.stage != TUTTI_ADMITTED || !state->reply.awaited[hello->rank]))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "two callers claim to be %s", rank.text);
    return TUTTI_OK;
}

static tutti_status state_make_tables(struct tutti_rendezvous_state *state, tutti_error *err)
{
    const size_t size = state->first.size;
    const size_t each = sizeof(uint64_t) + sizeof(struct tutti_peer_address) + 2 * sizeof(uint16_t);

    state->identities = tutti_sys_alloc(size * each, err);
    if (!state->identities)
        return TUTTI_E_SYSTEM;

    state->peer_addresses = (struct tutti_peer_address *)(state->identities + size);
    state->host_of = (uint16_t *)(state->peer_addresses + size);
    state->first_rank = state->host_of + size;
    memset(state->reply.awaited, true, size);
    return TUTTI_OK;
}

static void state_number_hosts(struct tutti_rendezvous_state *state)
{
    int hosts = 0;

    for (int rank = 0; rank < state->first.size; rank++) {
        int host = 0;
        while (host < hosts &&
               state->identities[state->first_rank[host]] != state->identities[rank])
            host++;

        if (host == hosts)
            state->first_rank[hosts++] = rank;
        state->host_of[rank] = host;
        state->reply.awaited[rank] = true;
    }
    state->reply.stage = TUTTI_COUNTED;
}

void tutti_rendezvous_state_on_hello(struct tutti_rendezvous_state *state,
                                     struct tutti_hello *hello)
{
    struct tutti_reply *reply = &state->reply;

    tutti_text_make_printable(hello->release, sizeof(hello->release));
    if (!state->greeted++)
        state->first = *hello;
    if (reply->verdict.status || state_check_hello(state, hello, &reply->verdict) ||
        (!state->identities && state_make_tables(state, &reply->verdict)))
        return;

    reply->awaited[hello->rank] = false;
    state->identities[hello->rank] = hello->host;
    state->peer_addresses[hello->rank] = hello->peer_address;
    reply->agreed_config.uses_gpu &= hello->agreed_config.uses_gpu;
    reply->agreed_config.uses_ucx &= hello->agreed_config.uses_ucx;
    if (reply->agreed_config.signals_per_context < hello->agreed_config.signals_per_context)
        reply->agreed_config.signals_per_context = hello->agreed_config.signals_per_context;
    if (hello->rank == 0)
        reply->agreed_config.settings = hello->agreed_config.settings;
    if (hello->made_the_id && reply->maker < 0)
        reply->maker = hello->rank;

    if (state->greeted == hello->size)
        state_number_hosts(state);
}

void tutti_rendezvous_state_on_report(struct tutti_rendezvous_state *state, int rank,
                                      struct tutti_report *report)
{
    tutti_error *verdict = &state->reply.verdict;

    if (verdict->status)
        return;
    tutti_text_make_printable(report->verdict.text, sizeof(report->verdict.text));

    if (report->verdict.status == TUTTI_E_TIMEOUT) {
        tutti_rendezvous_state_fail(state, &report->verdict);
    } else if (report->verdict.status) {
        tutti_error_set(verdict, TUTTI_E_REMOTE, 0, "%s failed during init: %s",
                        tutti_rank_name(rank).text, report->verdict.text);
    } else if (!state->reply.awaited[rank]) {
        tutti_error_set(verdict, TUTTI_E_REMOTE, 0, "%s spoke out of turn during init",
                        tutti_rank_name(rank).text);
    } else {
        state->reply.awaited[rank] = false;
        state->peer_addresses[rank].endpoint = report->endpoint;
        if (++state->reported == state->first.size)
            state->reply.stage = TUTTI_FORMED;
    }
}

const void *tutti_rendezvous_state_table(const struct tutti_rendezvous_state *state, size_t *size)
{
    if (state->reply.stage == TUTTI_FORMED) {
        *size = state->first.size * sizeof(*state->peer_addresses);
        return state->peer_addresses;
    }

    *size = state->first.size * sizeof(*state->host_of);
    return state->host_of;
}
