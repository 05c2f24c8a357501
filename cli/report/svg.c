/* The PCIe tree from left to right, with a row for each device, and NVLink at the right of the
 * GPUs. */
#include "machine/topology.h"
#include "report/report.h"
#include "report/tree.h"

#include <string.h>

enum {
    MARGIN = 16,
    ROW = 46,
    BOX = 38,
    COLUMN = 166,
    BRANCH_WIDTH = 140,
    DEVICE_WIDTH = 330,
    NVLINK_WIDTH = 190,
    CHARACTER = 6,
};

struct picture {
    FILE *out;
    const json_t *topology;
    int device_x, rows;
    struct {
        const json_t *gpu;
        int y;
    } gpus[TUTTI_MOST_DEVICES];
    int gpu_count;
};

static int depth_of(const struct tutti_branch *branch)
{
    int deepest = 0;
    for (const struct tutti_branch *below = branch->first; below; below = below->next) {
        int depth = 1 + depth_of(below);
        deepest = depth > deepest ? depth : deepest;
    }
    return deepest;
}

static int rows_of(const struct tutti_branch *branch)
{
    int rows = 0;
    for (const struct tutti_branch *below = branch->first; below; below = below->next)
        rows += rows_of(below);
    return rows ? rows : 1;
}

static const char *svg_fitted(const char *text, int width)
{
    int most = (width - MARGIN) / CHARACTER;
    return tutti_markup((int)strlen(text) > most ? tutti_text("%.*s...", most - 3, text) : text);
}

static void draw_box(FILE *out, int x, int y, int width, const char *fill, const char *title,
                     const char *details)
{
    fprintf(out,
            "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"5\" fill=\"%s\" "
            "stroke=\"#667\"/>\n"
            "<text x=\"%d\" y=\"%d\" font-weight=\"bold\">%s</text>\n",
            x, y - BOX / 2, width, BOX, fill, x + 8, y + (*details ? -3 : 4),
            svg_fitted(title, width));
    if (*details)
        fprintf(out, "<text x=\"%d\" y=\"%d\" font-size=\"11\">%s</text>\n", x + 8, y + 12,
                svg_fitted(details, width));
}

static void draw_branch_box(struct picture *p, const struct tutti_branch *branch, int x, int y)
{
    const json_t *facts = branch->facts;
    const char *cpus = tutti_str(facts, "cpus"), *bus_id = tutti_str(facts, "bus_id"),
               *name = tutti_str(facts, "name");
    bool gpu = tutti_same(branch->kind, "gpus");
    const char *device_color = *name ? "#cfe3fb" : "#fff";

    if (tutti_same(branch->kind, "numa"))
        draw_box(p->out, x, y, BRANCH_WIDTH, "#ffe9b8",
                 facts ? tutti_text("NUMA %lld", tutti_int(facts, "id")) : "Host",
                 *cpus ? tutti_text("CPUs %s", cpus) : "");
    else if (branch->first)
        draw_box(p->out, x, y, BRANCH_WIDTH, "#e8e8ee", "PCIe switch",
                 *bus_id == '#' ? "" : bus_id);
    else
        draw_box(p->out, x, y, DEVICE_WIDTH, gpu ? "#d4efc4" : device_color,
                 *name ? name : "Device", tutti_device_details(facts));

    if (gpu && p->gpu_count < TUTTI_MOST_DEVICES) {
        p->gpus[p->gpu_count].gpu = facts;
        p->gpus[p->gpu_count++].y = y;
    }
}

static void draw_branch(struct picture *p, const struct tutti_branch *branch, int level,
                        int parent_y)
{
    int y = MARGIN + p->rows * ROW + rows_of(branch) * ROW / 2;
    int column = MARGIN + level * COLUMN, x = branch->first || !level ? column : p->device_x;
    if (level)
        fprintf(p->out, "<path d=\"M%d %dh%dV%dH%d\" fill=\"none\" stroke=\"#667\"/>\n",
                column - COLUMN + BRANCH_WIDTH, parent_y, (COLUMN - BRANCH_WIDTH) / 2, y, x);
    draw_branch_box(p, branch, x, y);
    p->rows += !branch->first;

    for (const struct tutti_branch *below = branch->first; below; below = below->next)
        draw_branch(p, below, level + 1, y);
}

/* The most links from that GPU to any other. `*peers` counts those that it has so many to. */
static long long widest_path(const struct picture *p, int from, int *peers)
{
    long long widest = 0;
    *peers = 0;

    for (int to = 0; to < p->gpu_count; to++) {
        long long links =
            tutti_path_nvlinks(tutti_topology_path(p->gpus[from].gpu, p->gpus[to].gpu));
        *peers = links > widest ? 1 : *peers + (links && links == widest);
        widest = links > widest ? links : widest;
    }

    return widest;
}

static void draw_link(FILE *out, const char *path, int x, int y, long long links)
{
    fprintf(out,
            "<path d=\"%s\" fill=\"none\" stroke=\"#3c8a14\" stroke-width=\"2\"/>\n"
            "<text x=\"%d\" y=\"%d\" font-size=\"11\" fill=\"#2c6a0c\" stroke=\"#fff\" "
            "stroke-width=\"3\" paint-order=\"stroke\">NV%lld</text>\n",
            path, x, y, links);
}

static void draw_fabric(const struct picture *p, int x)
{
    int top = 0, bottom = 0, peers, bar = x + 70;
    for (int i = 0; i < p->gpu_count; i++) {
        long long links = widest_path(p, i, &peers);
        if (!links)
            continue;
        top = top ? top : p->gpus[i].y;
        bottom = p->gpus[i].y;
        draw_link(p->out, tutti_text("M%d %dH%d", x, bottom, bar), x + 18, bottom - 5, links);
    }

    long long switches = tutti_len(p->topology, "nvswitches");
    if (top)
        fprintf(p->out,
                "<rect x=\"%d\" y=\"%d\" width=\"104\" height=\"%d\" rx=\"5\" fill=\"#eaf7e1\" "
                "stroke=\"#3c8a14\"/>\n"
                "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\" font-weight=\"bold\">%s</text>\n",
                bar, top - BOX / 2, bottom - top + BOX, bar + 52, (top + bottom) / 2 + 4,
                switches ? tutti_text("%lld NVSwitch", switches) : "NVLink");
}

/* One bar where the linked GPUs all reach each other, and otherwise an arc for each pair. */
static void draw_nvlinks(const struct picture *p, int x)
{
    int linked = 0, pairs = 0, peers, height = p->rows * ROW;
    for (int a = 0; a < p->gpu_count; a++) {
        linked += widest_path(p, a, &peers) > 0;
        for (int b = 0; b < a; b++)
            pairs += tutti_path_nvlinks(tutti_topology_path(p->gpus[a].gpu, p->gpus[b].gpu)) > 0;
    }

    if (tutti_len(p->topology, "nvswitches") ||
        (linked > 2 && pairs == linked * (linked - 1) / 2)) {
        draw_fabric(p, x);
        return;
    }

    for (int a = 0; a < p->gpu_count; a++) {
        for (int b = a + 1; b < p->gpu_count; b++) {
            long long links =
                tutti_path_nvlinks(tutti_topology_path(p->gpus[a].gpu, p->gpus[b].gpu));
            int top = p->gpus[a].y, span = p->gpus[b].y - top,
                reach = 16 + (NVLINK_WIDTH - 60) * span / height;
            if (links)
                draw_link(p->out,
                          tutti_text("M%d %dq%d %d 0 %d", x, top, 2 * reach, span / 2, span),
                          x + reach + 3, top + span / 2 + 4, links);
        }
    }
}

void tutti_write_svg(FILE *out, const json_t *topology)
{
    const struct tutti_branch *root = tutti_topology_tree(topology);
    int columns = depth_of(root) > 1 ? depth_of(root) - 1 : 1;
    struct picture p = {out, topology, .device_x = MARGIN + columns * COLUMN};
    int width = p.device_x + DEVICE_WIDTH + NVLINK_WIDTH, height = 2 * MARGIN + rows_of(root) * ROW;

    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
            "%d\" "
            "font-family=\"sans-serif\" font-size=\"13\" fill=\"#111\" role=\"img\">\n"
            "<title>GPUs, NICs, PCIe switches and NUMA nodes</title>\n<rect width=\"100%%\" "
            "height=\"100%%\" fill=\"#fff\"/>\n",
            width, height, width, height);

    for (const struct tutti_branch *node = root->first; node; node = node->next)
        draw_branch(&p, node, 0, 0);

    draw_nvlinks(&p, p.device_x + DEVICE_WIDTH);
    fputs("</svg>\n", out);
}
