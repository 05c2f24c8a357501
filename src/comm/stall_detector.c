#include "comm/stall_detector.h"

#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    PEERS_TOLD = 3, /* in one report */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_stall_detector *detectors;

void tutti_stall_detector_open(struct tutti_stall_detector *detector,
                               const struct tutti_op_counts *op_counts, char *shared,
                               const struct tutti_id *id, const char *name)
{
    detector->node = op_counts->node;
    tutti_peer_status_open(&detector->peer_status, op_counts, shared);
    snprintf(detector->title, sizeof(detector->title), "communicator %04x%s%s%s",
             (unsigned)(id->address.name[0] & 0xffff), *name ? " (" : "", name, *name ? ")" : "");
    pthread_mutex_lock(&lock);
    detector->next = detectors;
    detectors = detector;
    pthread_mutex_unlock(&lock);
}

void tutti_stall_detector_close(struct tutti_stall_detector *detector)
{
    tutti_peer_status_close(&detector->peer_status);
    pthread_mutex_lock(&lock);
    for (struct tutti_stall_detector **link = &detectors; *link; link = &(*link)->next) {
        if (*link == detector) {
            *link = detector->next;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

void tutti_stall_detector_block(struct tutti_stall_detector *detector, const struct tutti_op *op)
{
    pthread_mutex_lock(&lock);
    detector->is_blocked = op;
    if (op)
        detector->blocked = (struct tutti_stall){op->call, .peer = op->peer};
    pthread_mutex_unlock(&lock);
}

bool tutti_stall_detector_blocked_call(struct tutti_stall_detector *detector,
                                       struct tutti_stall *stall)
{
    pthread_mutex_lock(&lock);
    bool is_blocked = detector->is_blocked;
    *stall = detector->blocked;
    pthread_mutex_unlock(&lock);
    return is_blocked;
}

/* "in operation 5 (all_reduce) of communicator 1a2b for ranks 2-3" */
static void put_into_words(const struct tutti_stall_detector *detector,
                           const struct tutti_stall *stall, tutti_error *words)
{
    const struct tutti_call *call = &stall->call;
    tutti_error_set(words, TUTTI_E_TIMEOUT, 0, "in %s%s %" PRIu32 " (%s) of %s for ",
                    stall->replayed ? "a replay of " : "",
                    call->kind < TUTTI_SEND ? "operation" : "message", call->number,
                    tutti_shapes[call->kind].name, detector->title);
    if (memchr(stall->missing, true, detector->node->rank_map.size))
        tutti_error_append_ranks(words, stall->missing, detector->node->rank_map.size);
    else if (call->kind >= TUTTI_SEND)
        tutti_error_append(words, "rank %d", stall->peer);
    else
        tutti_error_append(words, "its peers");
}

/* Needs the lock. The other ranks of this communicator that live here speak for themselves. */
static void post_wait_record(struct tutti_stall_detector *own)
{
    tutti_error all = {TUTTI_OK, ""};
    for (const struct tutti_stall_detector *detector = detectors; detector;
         detector = detector->next) {
        if (detector->words.status && (detector == own || detector->peer_status.wait_records !=
                                                              own->peer_status.wait_records))
            tutti_error_append(&all, "%s%s", *all.text ? " and " : "", detector->words.text);
    }
    tutti_peer_status_post(&own->peer_status, all.text);
}

static void append_peer(const struct tutti_stall_detector *detector, int rank, tutti_error *report)
{
    struct tutti_rank_status status;
    tutti_peer_status_read(&detector->peer_status, rank, &status);
    if (!status.pid)
        tutti_error_append(report, "; rank %d does not answer, and may be stopped", rank);
    else
        tutti_error_append(report, "; rank %d (process %d) %s%s", rank, (int)status.pid,
                           *status.wait_record ? "waits " : "is not waiting in any call",
                           status.wait_record);
}

static bool is_past(const struct tutti_stall_detector *detector, tutti_setting_id limit,
                    int64_t waited)
{
    const int64_t seconds = (int64_t)detector->node->settings.value[limit];
    return seconds && waited >= seconds * TUTTI_SECOND;
}

static void detector_report(struct tutti_stall_detector *detector, const struct tutti_stall *stall,
                            int64_t waited)
{
    struct tutti_node *node = detector->node;
    const bool timed_out = is_past(detector, TUTTI_SET_TIMEOUT, waited);
    tutti_error report;
    if (!timed_out && (detector->reported || !is_past(detector, TUTTI_SET_STALL_SECONDS, waited)))
        return;
    tutti_error_set(&report, TUTTI_E_TIMEOUT, 0, "rank %d has waited %d s%s %s",
                    node->rank_map.rank, (int)(waited / TUTTI_SECOND),
                    timed_out ? " (TUTTI_TIMEOUT)" : "", detector->words.text);
    for (int rank = 0, told = 0; rank < node->rank_map.size && told < PEERS_TOLD; rank++) {
        if (stall->missing[rank]) {
            append_peer(detector, rank, &report);
            told++;
        }
    }
    if (timed_out)
        tutti_node_fail(node, &report);
    else
        tutti_log_problem("stall", report.text);
    detector->reported = true;
}

/* All ranks asking all hosts would be dear, and waiting for a slow one is common. So in a
 * collective only rank 0 asks, until a report is near. */
static bool should_ask(const struct tutti_stall_detector *detector, const struct tutti_stall *stall,
                       int64_t waited)
{
    const int64_t soon = waited + TUTTI_SECOND;
    return stall->call.kind >= TUTTI_SEND || !detector->node->rank_map.rank ||
           is_past(detector, TUTTI_SET_TIMEOUT, soon) ||
           (!detector->reported && is_past(detector, TUTTI_SET_STALL_SECONDS, soon));
}

static bool goes_on(const struct tutti_stall_detector *detector, const struct tutti_stall *stall)
{
    return detector->since && tutti_calls_agree(&stall->call, &detector->current.call) &&
           (stall->call.kind < TUTTI_SEND || stall->peer == detector->current.peer);
}

void tutti_stall_detector_update(struct tutti_stall_detector *detector, struct tutti_stall *stall)
{
    const bool is_old = stall && goes_on(detector, stall);
    const int64_t waited = tutti_now() - detector->since;
    bool has_asked = is_old && should_ask(detector, stall, waited) &&
                     tutti_peer_status_advance(&detector->peer_status, stall);
    if (!is_old) {
        tutti_peer_status_forget(&detector->peer_status);
        detector->since = stall ? tutti_now() : 0;
        detector->reported = false;
    }
    if (stall && !stall->replayed && !memchr(stall->missing, true, detector->node->rank_map.size))
        tutti_peer_status_find_missing(&detector->peer_status, stall);
    pthread_mutex_lock(&lock);
    detector->words.status = TUTTI_OK;
    if (stall)
        put_into_words(detector, stall, &detector->words);
    post_wait_record(detector);
    pthread_mutex_unlock(&lock);
    if (has_asked)
        detector_report(detector, stall, waited);
    else if (stall)
        detector->current = *stall;
}
