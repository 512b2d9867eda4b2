# Sourced by the steps that may need a system package.
apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "error: this base lacks $*, and has no apt-get; use a base that has it" >&2
        exit 1
    fi
    # One unreachable source, such as NVIDIA's behind a firewall, must not stop the rest.
    apt-get update -qq || true
    apt-get install -y -qq --no-install-recommends "$@"
    rm -rf /var/lib/apt/lists/*
}
