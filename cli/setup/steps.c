#include "setup/steps.h"

#include "setup/packages.h"
#include "setup/shell.h"

#define REPOSITORIES "https://developer.download.nvidia.com/compute/cuda/repos"
#define WHEELS "wheels/nvidia"

enum {
    MOST_VARIABLES = 8
};

/* One on each line, after a command that has not ended its own. */
static void write_packages(FILE *out, int indent, const char *packages)
{
    for (TUTTI_WORDS(package, tutti_split(packages, " ")))
        fprintf(out, " \\\n%*s%s", indent, "", package);
    fputc('\n', out);
}

void tutti_write_system_steps(FILE *out, const struct tutti_set *set)
{
    if (!set->distribution)
        return;

    const char *name = set->distribution->repository;
    const char *repository = tutti_text(REPOSITORIES "/%s/%s", name, set->processor->nvidia);

    fprintf(out, "%sset --", setup_system_sh);
    write_packages(out, 4, tutti_packages(set, set->method));
    if (set->method == TUTTI_APT)
        fprintf(out, "keyring=%s/cuda-keyring_1.1-1_all.deb\n%s", repository, setup_apt_sh);
    else
        fprintf(out, "repository=%s/cuda-%s.repo\n%s", repository, name, setup_dnf_sh);
}

static void write_conda(FILE *out, const struct tutti_set *set)
{
    fprintf(out, "%s    create \"$stack/conda\"", setup_conda_sh);
    write_packages(out, 8, tutti_packages(set, TUTTI_CONDA));

    fprintf(out, "    target=conda/targets/%s-linux processor=%s\n%s", set->processor->nvidia,
            set->processor->name, setup_conda_toolkit_sh);
    if (set->libraries[0].version && set->libraries[0].source == TUTTI_CONDA_FORGE)
        fputs(setup_conda_nccl_sh, out);
}

static void write_wheels(FILE *out, const struct tutti_set *set, const char *packages)
{
    bool conda = set->method == TUTTI_CONDA;
    fputs("    step 'Installing wheels'\n", out);
    fputs(conda ? "    create \"$stack/python\" python=3.12 pip # only to run pip\n"
                : "    python3 -m pip --version >/dev/null || fail 'this needs python3 with pip'\n",
          out);
    fprintf(out,
            "    run env TMPDIR=\"$stack\" %s -m pip install --target wheels --no-user \\\n"
            "        --no-deps --no-compile --only-binary :all:",
            conda ? "python/bin/python" : "python3");
    write_packages(out, 8, packages);
    if (conda)
        fputs("    rm -rf python\n", out);
}

/* Wheels can hold no links, so most lack the name that -l looks for. */
static void write_link_name(FILE *out, const char *folder, const char *stem, const char *soname)
{
    fprintf(out, "    need %s/lib/%s\n    ln -sf %s %s/lib/lib%s.so\n", folder, soname, soname,
            folder, stem);
}

static const char *cuda_home(const struct tutti_set *set)
{
    if (set->toolkit)
        return set->toolkit;
    if (set->distribution)
        return tutti_text("/usr/local/cuda-%s", set->cuda->version);
    if (set->method == TUTTI_CONDA)
        return "cuda";

    return tutti_set_has_nvcc(set)
               ? tutti_text(WHEELS "/cu%s", tutti_version_cut(set->cuda->version, 1))
               : WHEELS "/cuda_runtime";
}

static void write_toolkit_of_wheels(FILE *out, const struct tutti_set *set)
{
    const char *home = cuda_home(set);
    write_link_name(out, home, "cudart",
                    tutti_starts(set->cuda->version, "11.")
                        ? "libcudart.so.11.0"
                        : tutti_text("libcudart.so.%s", tutti_version_cut(set->cuda->version, 1)));
    fprintf(out, "    ln -s lib %s/lib64\n", home);
    if (!tutti_set_has_nvcc(set))
        fprintf(out, "    cp -R " WHEELS "/cuda_nvcc/include " WHEELS "/cuda_cccl/include %s\n",
                home);
}

static void write_split_nvshmem(FILE *out, const struct tutti_set *set, const char *major)
{
    const char *lib =
        set->method == TUTTI_APT ? tutti_text("lib/%s-linux-gnu", set->processor->name) : "lib64";
    fprintf(out,
            "    # Builds expect NVSHMEM's parts under one folder.\n"
            "    mkdir nvshmem\n"
            "    ln -s /usr/include/nvshmem_%s nvshmem/include\n"
            "    ln -s /usr/%s/nvshmem/%s nvshmem/lib\n",
            major, lib, major);
}

static const char *library_home(const struct tutti_set *set, int i)
{
    if (set->libraries[i].source == TUTTI_PYPI)
        return tutti_text(WHEELS "/%s", tutti_families[i]->key);
    if (set->libraries[i].source == TUTTI_CONDA_FORGE)
        return "conda";
    return tutti_families[i] == &tutti_nccl_family ? "/usr" : "nvshmem";
}

void tutti_write_stack_steps(FILE *out, const struct tutti_set *set)
{
    const char *wheels = tutti_packages(set, TUTTI_PIP);
    if (set->method == TUTTI_CONDA)
        write_conda(out, set);
    if (*wheels) {
        write_wheels(out, set, wheels);
        fputs("    # Wheels lack the names that linkers and builds look for.\n", out);
    }

    if (set->method == TUTTI_PIP && !set->toolkit)
        write_toolkit_of_wheels(out, set);

    for (int i = 0; i < TUTTI_FAMILIES; i++) {
        const struct tutti_pick *pick = &set->libraries[i];
        const struct tutti_family *family = tutti_families[i];
        if (pick->version && pick->source == TUTTI_PYPI)
            write_link_name(out, library_home(set, i), family->stem, family->soname);
        else if (pick->version && family == &tutti_nvshmem_family)
            write_split_nvshmem(out, set, pick->cuda);
    }
}

/* A later folder of a search path comes before an earlier one: a toolkit may hold another NCCL. */
const struct tutti_variable *tutti_stack_variables(const struct tutti_set *set)
{
    struct tutti_variable *list = tutti_pool(MOST_VARIABLES * sizeof(*list)), *next = list;
    const char *cuda = cuda_home(set);
    *next++ = (struct tutti_variable){"CUDA_HOME", cuda, false};
    if (tutti_set_has_nvcc(set) && !tutti_same(cuda, "/usr"))
        *next++ = (struct tutti_variable){"PATH", tutti_text("%s/bin", cuda), true};
    if (*cuda != '/')
        *next++ = (struct tutti_variable){"LD_LIBRARY_PATH", tutti_text("%s/lib64", cuda), true};

    for (int i = 0; i < TUTTI_FAMILIES; i++) {
        const char *home = library_home(set, i);
        if (!set->libraries[i].version)
            continue;
        *next++ =
            (struct tutti_variable){tutti_text("%s_HOME", tutti_families[i]->name), home, false};
        if (*home != '/')
            *next++ = (struct tutti_variable){
                "LD_LIBRARY_PATH", tutti_same(home, "conda") ? "lib" : tutti_text("%s/lib", home),
                true};
    }

    return list;
}
