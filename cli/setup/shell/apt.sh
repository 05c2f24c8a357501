# shellcheck shell=sh disable=SC2154
has() {
    for package; do
        case $(dpkg-query -W -f '${db:Status-Status} ${Package}=${Version} ' \
            "${package%%=*}" 2>/dev/null) in
        "installed $package"[\ =]*) ;;
        *) return 1 ;;
        esac
    done
}
if ! has "$@"; then
    if ! has cuda-keyring; then
        step "Adding NVIDIA's repository and its key"
        fetch "$keyring"
        as_root dpkg -i "$download"
    fi
    step 'Installing with apt'
    as_root apt-get update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-remove \
        --no-install-recommends --allow-downgrades --allow-change-held-packages "$@"
    # An upgrade would take NCCL's build for the newest CUDA, whatever the driver.
    case $* in *libnccl2=*) as_root apt-mark hold libnccl2 libnccl-dev ;; esac
fi
