# shellcheck shell=bash
# kuryr-libnetwork, OpenStack's own Docker driver: the peer that kuryr-docker is measured beside
# and takes over from. It is only installed here. Tests and benchmarks start it themselves.

component peer extra "kuryr-libnetwork, for the hand-over test and the Docker benchmark"

readonly PEER_VENV=$LAB_DIR/peer

peer_install() {
    [[ ! -x $PEER_VENV/bin/kuryr-server ]] || return 0
    [[ -x $VENV/bin/uv ]] || die "install the openstack component first"
    logged install "$VENV/bin/uv" venv --allow-existing --python /usr/bin/python3 "$PEER_VENV"
    logged install "$VENV/bin/uv" pip install --system-certs --python "$PEER_VENV/bin/python" \
        --cache-dir "$LAB_DIR/cache" --compile-bytecode kuryr-libnetwork==18.0.0 kuryr-lib==3.5.0
}
