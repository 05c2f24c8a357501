/* RDMA ports, live or pasted from ibstat. Most servers have ports that were never cabled, so a port
 * is judged by its peers: those of the same adapter type and link layer. */
#include "base/parse.h"
#include "rules/checks.h"

#include <string.h>

struct peers {
    long long active, down, at_this_rate;
    double best_rate, total_rate;
};

static bool is_active(const json_t *port)
{
    return tutti_is(port, "state", "Active");
}

static bool same_kind(const json_t *a, const json_t *b)
{
    return tutti_is(a, "type", tutti_str(b, "type")) && tutti_is(a, "layer", tutti_str(b, "layer"));
}

static struct peers peers_of(const struct tutti_case *c, const json_t *port)
{
    struct peers peers = {0};
    for (TUTTI_EACH(other, c->facts, "rdma.ports")) {
        double rate = tutti_real(other, "rate");
        if (!same_kind(port, other))
            continue;
        peers.down += !is_active(other);
        if (!is_active(other))
            continue;
        peers.active++;
        peers.at_this_rate += rate == tutti_real(port, "rate");
        peers.total_rate += rate;
        peers.best_rate = rate > peers.best_rate ? rate : peers.best_rate;
    }

    return peers;
}

/* A port of the kind that carries the most, which is taken for the compute fabric. Or NULL. */
static const json_t *fabric_port(const struct tutti_case *c)
{
    const json_t *best = NULL;
    double most = 0;
    for (TUTTI_EACH(port, c->facts, "rdma.ports")) {
        double total = is_active(port) ? peers_of(c, port).total_rate : 0;
        if (is_active(port) && (!best || total > most)) {
            best = port;
            most = total;
        }
    }

    return best;
}

static const char *name_of(const json_t *port)
{
    long long number = tutti_int(port, "port");
    return number > 1 ? tutti_text("%s:%lld", tutti_str(port, "device"), number)
                      : tutti_str(port, "device");
}

static void judge_count(const struct tutti_case *c, json_t *f)
{
    const json_t *fabric = fabric_port(c);
    long long active = tutti_case_active_ports(c), all = tutti_len(c->facts, "rdma.ports");
    long long counted = fabric ? peers_of(c, fabric).active : 0;
    if (!tutti_get(c->facts, "rdma.ports"))
        return;

    if (!active)
        tutti_note(f, c->expect_ib ? TUTTI_FAIL : TUTTI_INFO, "%s",
                   all ? "no RDMA port is active"
                       : "no RDMA adapter found; traffic between machines goes over TCP");
    else if (counted < c->expect_ib)
        tutti_note(f, TUTTI_FAIL, "%s active on the main fabric, %lld expected",
                   tutti_plural(counted, "RDMA port"), c->expect_ib);
    else
        tutti_note(f, TUTTI_PASS, "%s active at %g Gbit/s%s",
                   tutti_plural(counted, tutti_text("%s port", tutti_str(fabric, "layer"))),
                   peers_of(c, fabric).best_rate,
                   active > counted ? tutti_text(", and %lld of another kind", active - counted)
                                    : "");
}

static void note_down(const struct tutti_case *c, const json_t *port, const json_t *fabric,
                      json_t *f)
{
    const char *physical = tutti_str(port, "physical");
    const char *seen = tutti_text("%s (%s) is %s, %s", name_of(port), tutti_str(port, "layer"),
                                  tutti_str(port, "state"), physical);
    struct peers peers = peers_of(c, port);

    if (tutti_same(physical, "LinkUp") && tutti_is(port, "layer", "InfiniBand")) {
        tutti_note(f, TUTTI_FAIL,
                   "%s: the cable is fine, but no subnet manager has brought the port up", seen);
        tutti_fix(
            f, "sudo sminfo    # if none answers, start one: sudo systemctl enable --now opensm");
        tutti_fix(f, "A virtual function also needs its GUIDs set on the host, and virtualization "
                     "enabled in the subnet manager.");
    } else if (fabric && same_kind(port, fabric) && peers.active > peers.down) {
        bool polling = tutti_same(physical, "Polling");
        tutti_note(f, TUTTI_FAIL, "%s%s, while %lld like it are active", seen,
                   polling ? " (no link partner)" : "", peers.active);
        tutti_fix(f, "sudo mlxlink -d %s    # %s", tutti_shell_word(tutti_str(port, "device")),
                  polling ? "check the cable and the switch port"
                          : "check the transceiver, and that the port is enabled");
    } else {
        tutti_note(f, TUTTI_INFO, "%s: %s", seen,
                   fabric ? "taken for a spare port" : "nothing is connected");
    }
}

static void judge_states(const struct tutti_case *c, json_t *f)
{
    const json_t *fabric = fabric_port(c);
    tutti_note(f, TUTTI_SKIP, "no RDMA port");

    for (TUTTI_EACH(port, c->facts, "rdma.ports")) {
        if (is_active(port))
            tutti_note(f, TUTTI_PASS, "every RDMA port is active");
        else if (tutti_get(port, "state"))
            note_down(c, port, fabric, f);
    }
}

static void judge_rates(const struct tutti_case *c, json_t *f)
{
    tutti_note(f, TUTTI_SKIP, "no active RDMA port");
    for (TUTTI_EACH(port, c->facts, "rdma.ports")) {
        double rate = tutti_real(port, "rate");
        if (!is_active(port) || rate <= 0)
            continue;

        struct peers peers = peers_of(c, port);
        /* Several ports at one lower rate are usually a storage or management network. */
        if (rate < peers.best_rate)
            tutti_note(f, peers.at_this_rate == 1 && peers.active > 2 ? TUTTI_WARN : TUTTI_INFO,
                       "%s runs at %g Gbit/s, and others like it at %g", name_of(port), rate,
                       peers.best_rate);
        else if (tutti_int(port, "lanes") == 1 && tutti_is(port, "layer", "InfiniBand"))
            tutti_note(f, TUTTI_WARN, "%s came up with one lane, at %g Gbit/s", name_of(port),
                       rate);
        else
            tutti_note(f, TUTTI_PASS, "ports of one kind run at one rate");
    }
}

static void judge_layers(const struct tutti_case *c, json_t *f)
{
    const json_t *fabric = fabric_port(c);
    const char *filter = tutti_case_setting(c, "NCCL_IB_HCA"), *others = "", *wanted = "";
    tutti_note(f, TUTTI_SKIP, "no active RDMA port");

    for (TUTTI_EACH(port, fabric ? c->facts : NULL, "rdma.ports")) {
        if (!is_active(port) || !tutti_get(port, "layer") ||
            !tutti_name_passes_filter(filter, tutti_str(port, "device"), tutti_int(port, "port")))
            continue;
        if (!tutti_is(port, "layer", tutti_str(fabric, "layer")))
            others = tutti_join(others, name_of(port));
        else if (strlen(wanted) < 1000)
            wanted = tutti_text("%s%s%s", wanted, *wanted ? "," : "=", name_of(port));
    }

    if (*others && *wanted) {
        tutti_note(f, TUTTI_INFO,
                   "%s is not on %s like the main fabric; leave it out of NCCL_IB_HCA", others,
                   tutti_str(fabric, "layer"));
        tutti_fix(f, "export NCCL_IB_HCA=%s", tutti_shell_word(wanted));
    } else if (*others || *wanted) {
        tutti_note(f, TUTTI_PASS, "the ports that NCCL will use have one link layer");
    }
}

const struct tutti_check tutti_port_checks[] = {
    {"port-state", judge_states,
     "NCCL passes over a port that is not active, so this node is slower than the rest or can't "
     "reach them.",
     NULL},
    {"rdma-ports", judge_count,
     "With fewer ports than it should have, this node holds back every job that spans machines.",
     "ibstat; lspci -d 15b3:    # on the host. A container needs --device /dev/infiniband"},
    {"port-rate", judge_rates, "A collective goes at the pace of its slowest link.",
     "sudo mlxlink -d DEVICE -m -c    # then reseat or replace the cable"},
    {"link-layer", judge_layers, NULL, NULL},
    {0},
};
