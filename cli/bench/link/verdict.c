#include "bench/link/verdict.h"

#include <math.h>

/* Shares of the nominal rate. Headers take up to 6% of a port, so a good link shows about 0.9. */
#define HEALTHY 0.8
#define BROKEN 0.5

/* One core can't be expected to carry more through one TCP connection. */
#define TCP_GBPS 10.0

static bool uses_rdma(const json_t *report)
{
    return tutti_yes(report, "client.uses_rdma") && tutti_yes(report, "server.uses_rdma");
}

static void judge_rate(json_t *f, const json_t *report)
{
    double nominal = tutti_real(report, "nominal_gbps");
    double slower =
        fmin(tutti_real(report, "client.sent_gbps"), tutti_real(report, "server.sent_gbps"));
    double expected = uses_rdma(report) ? nominal : fmin(nominal, TCP_GBPS);
    if (nominal <= 0) {
        tutti_note(f, TUTTI_INFO,
                   "the link carries %.3g Gbit/s, and has no known nominal rate to "
                   "judge that by; --gbps gives one",
                   slower);
        return;
    }

    tutti_verdict verdict = TUTTI_FAIL;
    if (slower >= HEALTHY * nominal)
        verdict = TUTTI_PASS;
    else if (slower >= BROKEN * expected)
        verdict = TUTTI_WARN;

    tutti_note(f, verdict, "the slower direction carries %.3g Gbit/s, %.0f%% of the nominal %g",
               slower, 100 * slower / nominal, nominal);
    if (verdict == TUTTI_PASS)
        return;

    if (expected < nominal)
        tutti_why(f, "One TCP connection is bound by a core before it fills a port this fast.");
    tutti_fix(f, "Run it again on idle hosts. Then look for a slower hop, lost packets or unequal "
                 "MTUs, and run `tutti doctor` on both.");
}

static void judge_transport(json_t *f, const json_t *report)
{
    bool missed = !uses_rdma(report) && tutti_yes(report, "client.has_rdma") &&
                  tutti_yes(report, "server.has_rdma");
    if (!missed) {
        tutti_note(f, TUTTI_PASS, "the data went over %s", tutti_str(report, "client.transport"));
        return;
    }

    tutti_note(f, TUTTI_WARN, "both hosts have an active RDMA port, but the data went over %s",
               tutti_str(report, "client.transport"));
    tutti_fix(f, "Check NCCL_IB_DISABLE, NCCL_IB_HCA and UCX_TLS, and that `ucx_info -d` lists the "
                 "port.");
}

static void judge_data(json_t *f, const json_t *report)
{
    long long wrong =
        tutti_int(report, "client.wrong_bytes") + tutti_int(report, "server.wrong_bytes");
    if (wrong)
        tutti_note(f, TUTTI_FAIL, "%s arrived wrong", tutti_plural(wrong, "byte"));
    else
        tutti_note(f, TUTTI_PASS, "the last messages of each stream arrived intact");
}

void link_judge(json_t *report)
{
    json_t *findings = tutti_get(report, "findings");
    judge_rate(tutti_finding_new(findings, "link-rate"), report);
    judge_transport(tutti_finding_new(findings, "link-transport"), report);
    judge_data(tutti_finding_new(findings, "link-data"), report);
}
