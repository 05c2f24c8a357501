# shellcheck shell=sh disable=SC2154
if ! rpm --query --quiet "$@"; then
    if ! dnf repolist --enabled | grep -q '^cuda'; then
        step "Adding NVIDIA's repository, which names its key"
        fetch "$repository"
        as_root install -m 644 "$download" "/etc/yum.repos.d/${repository##*/}"
    fi
    # Keep libnccl out of upgrades: they take the build for the newest CUDA.
    step 'Installing with dnf'
    as_root dnf install -y --setopt=install_weak_deps=False "$@"
fi
