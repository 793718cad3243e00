#!/bin/bash
# Starts a Docker engine in the guest, with the image "busybox".
set -euo pipefail

mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /run/engine
echo '{"deprecated-key-path": "/run/engine/key.json"}' >/run/engine/daemon.json
dockerd --config-file /run/engine/daemon.json --data-root /run/engine/data --storage-driver vfs \
    --bridge none --iptables=false --ip-forward=false --ip-masq=false &>/run/dockerd.log &
until /usr/bin/docker version &>/dev/null; do
    kill -0 $!
    sleep 1
done
tar -C / -c bin/busybox | /usr/bin/docker import - busybox
