/* The operating system. A low limit is trouble only for hardware that would run into it. */
#include "rules/checks.h"

enum {
    ENOUGH_SHM = 512 << 20,
    ENOUGH_MEMLOCK = 1 << 30,
    ENOUGH_FILES = 4096,
};

static void judge_probes(const struct tutti_case *c, json_t *f)
{
    for (TUTTI_EACH(probe, c->facts, "probes")) {
        const char *name = tutti_str(probe, "name"), *trouble = tutti_str(probe, "trouble");
        if (!*trouble) {
            tutti_note(f, TUTTI_PASS, "every probe answered");
            continue;
        }
        bool driver = tutti_among(name, TUTTI_LIST("nvml", "cuda_driver"));
        tutti_note(f, driver ? TUTTI_FAIL : TUTTI_WARN, "the %s probe %s", name, trouble);
        if (driver) {
            tutti_why(f, "The GPU driver hangs or crashes when it is started, and every job will "
                         "meet the same.");
            tutti_fix(f, "sudo dmesg | grep -E 'NVRM|Xid'    # names the GPU; then reboot");
        }
    }
}

static void judge_identity(const struct tutti_case *c, json_t *f)
{
    const json_t *s = tutti_get(c->facts, "system");
    const char *container = tutti_str(s, "container"), *name = tutti_str(s, "distribution");
    if (!*tutti_str(s, "kernel"))
        return;

    tutti_note(f, TUTTI_PASS, "%s, kernel %s, %s%s%s", *name ? name : "Linux",
               tutti_str(s, "kernel"), tutti_str(s, "arch"),
               tutti_yes(s, "virtual") ? ", virtual machine" : "",
               *container ? tutti_text(", %s container", container) : "");
    if (!tutti_yes(s, "wsl"))
        return;

    bool wsl1 = tutti_match(tutti_str(s, "kernel"), "-Microsoft$");
    tutti_note(f, wsl1 && c->expect_gpus ? TUTTI_FAIL : TUTTI_INFO, "WSL %s",
               wsl1 ? "1, which can't reach a GPU"
                    : "2: the GPU driver is Windows', so install none in Linux");
}

static void judge_glibc(const struct tutti_case *c, json_t *f)
{
    const char *version = tutti_str(c->facts, "system.glibc");
    if (!*version)
        return;

    tutti_note(f, TUTTI_PASS, "glibc %s", version);
    if (tutti_version_compare(version, "2.28") < 0)
        tutti_note(f, tutti_version_compare(version, "2.17") < 0 ? TUTTI_WARN : TUTTI_INFO,
                   "glibc %s is older than the 2.28 that current PyTorch wheels are built for",
                   version);
}

static void shared_memory(const struct tutti_case *c, json_t *f)
{
    double size = tutti_real(c->facts, "system.shm_bytes");
    double room = tutti_real(c->facts, "system.shm_free");
    if (size < 0 || room < 0)
        return;

    const char *seen =
        tutti_text("/dev/shm has %s free of %s", tutti_size_text(room), tutti_size_text(size));
    if (room >= ENOUGH_SHM || (!tutti_case_has_several_gpus(c) && c->expect_gpus < 2)) {
        tutti_note(f, TUTTI_PASS, "%s%s", seen,
                   room < ENOUGH_SHM ? "; NCCL needs it only between GPUs" : "");
        return;
    }

    tutti_note(f, TUTTI_WARN, "%s", seen);
    if (size >= ENOUGH_SHM)
        tutti_fix(f, "ls -lS /dev/shm    # and remove what dead jobs have left");
    else if (tutti_is(c->facts, "system.container", "Kubernetes"))
        tutti_fix(f, "Mount an emptyDir volume with `medium: Memory` at /dev/shm.");
    else if (tutti_get(c->facts, "system.container"))
        tutti_fix(f, "docker run --shm-size=1g --ulimit memlock=-1 ...");
}

static void judge_memlock(const struct tutti_case *c, json_t *f)
{
    long long limit = tutti_int(c->facts, "system.memlock");
    if (limit < 0)
        return;

    const char *size = limit == TUTTI_UNLIMITED ? "unlimited" : tutti_size_text(limit);
    if (limit >= ENOUGH_MEMLOCK)
        tutti_note(f, TUTTI_PASS, "locked memory is %s", size);
    else if (tutti_yes(c->facts, "system.may_lock"))
        tutti_note(f, TUTTI_PASS, "the locked-memory limit of %s does not bind this user", size);
    else if (!tutti_case_uses_rdma(c))
        tutti_note(f, TUTTI_PASS, "locked memory is limited to %s, which only RDMA minds", size);
    else
        tutti_note(f, TUTTI_FAIL, "locked memory is limited to %s", size);
}

static void open_files(const struct tutti_case *c, json_t *f)
{
    long long limit = tutti_int(c->facts, "system.open_files");
    bool many = tutti_case_has_several_gpus(c) || tutti_case_uses_rdma(c);
    if (limit >= 0)
        tutti_note(f, many && limit < ENOUGH_FILES ? TUTTI_WARN : TUTTI_PASS,
                   "a process may open %lld files", limit);
}

static void judge_devices(const struct tutti_case *c, json_t *f)
{
    long long count = tutti_len(c->facts, "system.devices");
    tutti_note(f, count ? TUTTI_PASS : TUTTI_SKIP, "%s",
               count ? "this user can open the GPU and RDMA device files"
                     : "no GPU or RDMA device files");

    for (TUTTI_EACH(device, c->facts, "system.devices")) {
        const char *path = tutti_str(device, "path");
        bool gpu = tutti_match(path, "/nvidia\\d+$"), rdma = tutti_match(path, "/infiniband/");
        if (!tutti_no(device, "usable") || (rdma && !tutti_case_uses_rdma(c)))
            continue;
        /* A scheduler denies a job the GPUs that it was not given. */
        bool withheld = gpu && tutti_case_gpus(c) && tutti_case_gpus(c) >= c->expect_gpus;
        tutti_note(f, withheld ? TUTTI_INFO : TUTTI_FAIL, "this user can't open %s", path);
        if (!withheld)
            tutti_fix(f, "sudo chmod a+rw %s    # or join its group", tutti_shell_word(path));
    }
}

const struct tutti_check tutti_system_checks[] = {
    {"probes", judge_probes,
     "What that probe would have told is unknown, and its checks were skipped.",
     "tutti doctor --timeout 120    # if the machine or a network file system is only slow"},
    {"system", judge_identity, "CUDA needs WSL 2.",
     "wsl --set-version DISTRIBUTION 2    # in Windows"},
    {"glibc", judge_glibc, "NVIDIA's libraries need glibc 2.17 or later, and won't load.",
     "Run in a container with a newer distribution. Don't replace the system's glibc."},
    {"shared-memory", shared_memory,
     "NCCL puts buffers between GPUs there, unless it can use cuMem host memory. When it fills up, "
     "set-up fails or a rank dies of a bus error.",
     "sudo mount -o remount,size=8g /dev/shm"},
    {"memlock", judge_memlock,
     "RDMA locks every buffer that it registers, so ibv_reg_mr or ibv_create_qp will fail.",
     "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf    # then log in "
     "again\n"
     "In a container pass --ulimit memlock=-1. Under Slurm give slurmd LimitMEMLOCK=infinity."},
    {"open-files", open_files,
     "NCCL holds a socket or a handle for each peer and channel, and set-up fails when they run "
     "out.",
     "echo '* - nofile 131072' | sudo tee /etc/security/limits.d/nofile.conf    # then log in "
     "again"},
    {"device-files", judge_devices,
     "Without the device file, CUDA or the verbs library finds no device.", NULL},
    {0},
};
