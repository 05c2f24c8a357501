# shellcheck shell=sh disable=SC2154
    step 'Installing from conda-forge'
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        conda=${MAMBA_EXE:-${CONDA_EXE:-}}
    [ "$conda" ] || fail 'this needs micromamba, mamba or conda'
    create() {
        run "$conda" create --yes --override-channels --channel conda-forge --prefix "$@"
    }
