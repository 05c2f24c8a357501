/* How the members of a team find each other by an id. It names the PE that made it, whose service
 * thread keeps a roster for it. Each member asks that PE again and again, until all have. */
#include "shmem/job.h"

#include "control/backoff.h"
#include "runtime/control_lock.h"

#include <stdlib.h>

/* An id is a serial number from 1, above a byte for its PE. */
enum {
    ID_PE_BITS = 8
};

struct question {
    uint64_t id;
    int32_t size, own;
    uint8_t used[TUTTI_SHMEM_MAX_TEAMS / 8]; /* a bit for each handle */
};

enum roster_state {
    ROSTER_OPEN,
    ROSTER_FULL,
    ROSTER_UNKNOWN,
    ROSTER_CONFLICT,
};

struct answer {
    uint32_t state;
    uint8_t members[TUTTI_SHMEM_MAX_PES];
    uint8_t used[TUTTI_SHMEM_MAX_TEAMS];
};

struct roster {
    struct roster *next;
    uint64_t id;
    int size, arrived, told;
    bool is_taken[TUTTI_SHMEM_MAX_PES];
    struct answer answer;
};

/* Under the control lock. */
static struct {
    struct tutti_rpc_handler handler;
    struct roster *rosters;
    uint64_t serial;
} ids;

static void roster_enter(struct roster *roster, const struct question *question, int pe)
{
    struct answer *answer = &roster->answer;
    const int own = question->own;

    if (!roster->size)
        roster->size = question->size;
    if (roster->size != question->size || (roster->is_taken[own] && answer->members[own] != pe))
        answer->state = ROSTER_CONFLICT;
    if (answer->state != ROSTER_OPEN || roster->is_taken[own])
        return;

    roster->is_taken[own] = true;
    answer->members[own] = pe;
    for (int handle = 0; handle < TUTTI_SHMEM_MAX_TEAMS; handle++)
        answer->used[handle] |= question->used[handle / 8] >> handle % 8 & 1;
    if (++roster->arrived == roster->size)
        answer->state = ROSTER_FULL;
}

static void ids_on_request(struct tutti_rpc_handler *handler,
                           const struct tutti_rpc_request *request)
{
    static const struct answer unknown = {.state = ROSTER_UNKNOWN};
    const struct question *question = request->question;
    struct roster **link = &ids.rosters;

    (void)handler;
    if (request->size != sizeof(*question) || (uint32_t)question->own >= TUTTI_SHMEM_MAX_PES)
        return;

    while (*link && (*link)->id != question->id)
        link = &(*link)->next;
    struct roster *roster = *link;
    if (!roster) {
        tutti_session_answer(request->session, &unknown, sizeof(unknown));
        return;
    }

    roster_enter(roster, question, request->from);
    tutti_session_answer(request->session, &roster->answer, sizeof(roster->answer));
    if (roster->answer.state == ROSTER_FULL && ++roster->told == roster->size) {
        *link = roster->next;
        free(roster);
    }
}

void shmem_team_ids_open(void)
{
    ids.handler =
        (struct tutti_rpc_handler){.on_request = ids_on_request, .number = TUTTI_RPC_TEAM_ID};
    tutti_rpc_register(&shmem_world_node()->rpc, &ids.handler);
}

void shmem_team_ids_close(void)
{
    tutti_rpc_unregister(&shmem_world_node()->rpc, &ids.handler);
    while (ids.rosters) {
        struct roster *roster = ids.rosters;
        ids.rosters = roster->next;
        free(roster);
    }
}

uint64_t tutti_shmem_make_team_id(const char *call)
{
    shmem_require_init(call);

    struct roster *roster = calloc(1, sizeof(*roster));
    if (!roster)
        tutti_shmem_fail(call, "out of host memory");

    tutti_control_lock();
    const uint64_t id = ++ids.serial << ID_PE_BITS | tutti_shmem_job.view.pe;
    roster->id = id;
    roster->next = ids.rosters;
    ids.rosters = roster;
    tutti_control_unlock();
    return id;
}

static void id_pause(const char *call, struct tutti_peer_wait *wait)
{
    const struct tutti_wait_call wait_call = {.name = call, .object = "the team's other PEs"};
    struct tutti_node *node = shmem_world_node();
    tutti_error err;

    if (tutti_node_status(node, &err) || tutti_peer_wait_pause(wait, node, &wait_call, &err))
        shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, &err);
}

static struct answer id_ask(const char *call, const struct question *question,
                            struct tutti_peer_wait *wait)
{
    const int pe = (int)(question->id % (1 << ID_PE_BITS));
    struct answer answer = {.state = ROSTER_UNKNOWN};
    tutti_error err;

    if (pe >= tutti_shmem_job.view.pes)
        return answer;

    struct tutti_rpc_call *asked = tutti_rpc_call_start(
        &shmem_world_node()->rpc, pe, TUTTI_RPC_TEAM_ID, question, sizeof(*question), &err);
    if (!asked)
        tutti_shmem_fail(call, "%s", err.text);
    while (tutti_rpc_call_poll(asked) == TUTTI_RPC_CALL_PENDING)
        id_pause(call, wait);
    if (tutti_rpc_call_poll(asked) != TUTTI_RPC_CALL_ANSWERED)
        shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, &asked->failure);

    if (asked->answer_size == sizeof(answer))
        memcpy(&answer, asked->answer, sizeof(answer));
    tutti_rpc_call_free(&asked);
    return answer;
}

/* Nobody knows yet which PEs the team needs, only how many. */
static bool too_few_are_left(int size, struct tutti_failure *departure)
{
    int present = 0;

    /* Pairs with the monitor's store. */
    for (int pe = 0; pe < tutti_shmem_job.view.pes; pe++)
        present += !__atomic_load_n(&shmem_device_error()->has_departed[pe], __ATOMIC_ACQUIRE);
    return present < size && tutti_node_departure(shmem_world_node(), departure);
}

void shmem_team_id_meet(const char *call, uint64_t id, struct tutti_shmem_team *team, uint8_t *used)
{
    struct question question = {.id = id, .size = team->size, .own = team->own};
    struct tutti_peer_wait wait;
    struct answer answer;

    for (int handle = 0; handle < TUTTI_SHMEM_MAX_TEAMS; handle++)
        question.used[handle / 8] |= used[handle] << handle % 8;

    tutti_peer_wait_init(&wait);
    for (;;) {
        /* Looked at first: a member may complete the team and then go. */
        struct tutti_failure departure;
        const bool lacks_pes = too_few_are_left(team->size, &departure);

        answer = id_ask(call, &question, &wait);
        if (answer.state != ROSTER_OPEN)
            break;
        if (lacks_pes)
            tutti_shmem_fail(call, "%s, and too few PEs are left for a team of %d",
                             departure.error.text, team->size);
        id_pause(call, &wait);
    }
    tutti_peer_wait_end(&wait);

    if (answer.state == ROSTER_UNKNOWN)
        tutti_shmem_fail(
            call,
            "the id did not come from nvshmemx_team_get_uniqueid, or has already made a team");
    if (answer.state == ROSTER_CONFLICT)
        tutti_shmem_fail(call, "the PEs with this id give different sizes, or the same index");

    memcpy(team->members, answer.members, sizeof(team->members));
    memcpy(used, answer.used, sizeof(answer.used));
}
