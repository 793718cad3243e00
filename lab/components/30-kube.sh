# shellcheck shell=bash
# A Kubernetes cluster of one node: etcd, the control plane, the kubelet and containerd. There is
# no kube-proxy and no DNS, and pods have one locally made image, lab.invalid/busybox:1.
#
# Its only CNI plugin is kuryr-cni, so pods start only while a test runs kuryr-node. The addresses
# here match the Neutron subnets that lab/support/src/kube makes.

component kube extra "Kubernetes, with the image lab.invalid/busybox:1" \
    containerd etcd kube-apiserver kube-controllers kube-scheduler kubelet

readonly KUBE_VERSION=1.34.3
readonly KUBE_TOOLS=$LAB_DIR/tools/kubernetes-$KUBE_VERSION KUBE_STATE=$LAB_DIR/kube
readonly KUBE_PKI=$KUBE_STATE/pki KUBE_CGROUP=$LAB_NETNS-kube KUBE_CRI=$KUBE_STATE/containerd.sock
readonly KUBE_NODE=lab-node KUBE_NODE_IP=10.250.0.10 KUBE_API_VIP=10.252.0.1
readonly KUBE_SERVICES=10.252.0.0/24,fd00:252::/112
readonly KUBE_IMAGE=lab.invalid/busybox:1 KUBE_PAUSE_IMAGE=lab.invalid/pause:1

# Also keeps a test from finding some other cluster in ~/.kube.
export KUBECONFIG=$KUBE_STATE/kubeconfig KUBECACHEDIR=$KUBE_STATE/cache
PATH=$KUBE_TOOLS/bin:$PATH

kube_install() {
    apt_install busybox-static containerd containernetworking-plugins etcd-server iproute2 \
        iptables openssl runc
    if [[ -x $KUBE_TOOLS/bin/kubelet ]]; then return; fi
    command -v micromamba >/dev/null ||
        die "Kubernetes comes from conda-forge: install micromamba, and put it on root's PATH"
    logged install micromamba create -y -p "$KUBE_TOOLS" -c conda-forge \
        "kubernetes-server=$KUBE_VERSION" "kubernetes-client=$KUBE_VERSION"
}

# --- The control plane ----------------------------------------------------------------------

# certify NAME SUBJECT [OPENSSL_OPTION...]
certify() {
    logged kube-pki openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj "$2" \
        -keyout "$KUBE_PKI/$1.key" -out "$KUBE_PKI/$1.crt" "${@:3}"
}

# Every daemon acts as the same administrator. RBAC still applies to service accounts.
write_kube_credentials() {
    local signed=(-CA "$KUBE_PKI/ca.crt" -CAkey "$KUBE_PKI/ca.key" -addext basicConstraints=CA:FALSE)
    if [[ -e $KUBECONFIG ]]; then return; fi
    certify ca /CN=lab-ca
    certify server /CN=lab-server "${signed[@]}" \
        -addext "subjectAltName=IP:$KUBE_NODE_IP,IP:$KUBE_API_VIP,DNS:kubernetes.default.svc"
    certify admin /O=system:masters/CN=admin "${signed[@]}"
    certify tokens /CN=service-account-tokens
    cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts:
- {name: lab, context: {cluster: lab, user: admin}}
clusters:
- {name: lab, cluster: {server: "https://$KUBE_NODE_IP:6443", certificate-authority: $KUBE_PKI/ca.crt}}
users:
- {name: admin, user: {client-certificate: $KUBE_PKI/admin.crt, client-key: $KUBE_PKI/admin.key}}
YAML
}

run_etcd() {
    local clients=http://127.0.0.1:23790 peers=http://127.0.0.1:23800
    spawn etcd etcd --data-dir "$KUBE_STATE/etcd" --initial-cluster "default=$peers" \
        --listen-client-urls "$clients" --advertise-client-urls "$clients" \
        --listen-peer-urls "$peers" --initial-advertise-peer-urls "$peers"
}

run_kube-apiserver() {
    spawn kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:23790 \
        --bind-address "$KUBE_NODE_IP" --advertise-address "$KUBE_NODE_IP" \
        --service-cluster-ip-range "$KUBE_SERVICES" --authorization-mode RBAC --allow-privileged \
        --tls-cert-file "$KUBE_PKI/server.crt" --tls-private-key-file "$KUBE_PKI/server.key" \
        --client-ca-file "$KUBE_PKI/ca.crt" --kubelet-preferred-address-types InternalIP \
        --kubelet-client-certificate "$KUBE_PKI/admin.crt" \
        --kubelet-client-key "$KUBE_PKI/admin.key" \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$KUBE_PKI/tokens.crt" \
        --service-account-signing-key-file "$KUBE_PKI/tokens.key"
}

lab_kubectl() { in_lab env no_proxy='*' NO_PROXY='*' kubectl --request-timeout 20s "$@"; }

ready_kube-apiserver() { lab_kubectl get --raw /readyz; }

run_kube-controllers() {
    spawn kube-controllers kube-controller-manager --kubeconfig "$KUBECONFIG" \
        --leader-elect=false --secure-port 0 --root-ca-file "$KUBE_PKI/ca.crt" \
        --service-account-private-key-file "$KUBE_PKI/tokens.key" \
        --flex-volume-plugin-dir "$KUBE_STATE/volume-plugins"
}

ready_kube-controllers() { lab_kubectl get serviceaccount default; }

run_kube-scheduler() {
    spawn kube-scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false \
        --secure-port 0
}

# --- The node -------------------------------------------------------------------------------

lab_ctr() { ctr --address "$KUBE_CRI" --namespace k8s.io --connect-timeout 5s "$@"; }

run_containerd() {
    ln -sf /usr/lib/cni/loopback "$KUBE_STATE/cni/bin/"
    cat >"$KUBE_STATE/cni/conf/10-kuryr.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "kuryr", "plugins": [
  {"type": "kuryr-cni", "socket": "$KUBE_STATE/kuryr.sock", "capabilities": {"bandwidth": true}}]}
JSON
    # restrict_oom_score_adj: lowering the score takes CAP_SYS_RESOURCE, which root may lack.
    cat >"$KUBE_STATE/containerd.toml" <<TOML
version = 2
root = "$KUBE_STATE/containerd/data"
state = "$KUBE_STATE/containerd/run"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "$KUBE_CRI"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$KUBE_PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
netns_mounts_under_state_dir = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$KUBE_STATE/cni/bin"
conf_dir = "$KUBE_STATE/cni/conf"
TOML
    spawn containerd containerd --config "$KUBE_STATE/containerd.toml"
}

ready_containerd() { lab_ctr version; }

# import_image NAME COMMAND_AS_JSON: busybox, in the archive format of `docker save`.
import_image() {
    local dir=$KUBE_STATE/image digest
    if [[ ! -e $dir/layer.tar ]]; then
        busybox_rootfs "$dir/rootfs"
        tar -C "$dir/rootfs" -cf "$dir/layer.tar" .
    fi
    read -r digest _ < <(sha256sum "$dir/layer.tar")
    cat >"$dir/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": $2},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
JSON
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" \
        >"$dir/manifest.json"
    tar -C "$dir" -c manifest.json config.json layer.tar | lab_ctr images import - >/dev/null
}

write_kubelet_config() {
    cat >"$KUBE_STATE/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $KUBE_NODE_IP
authentication: {x509: {clientCAFile: $KUBE_PKI/ca.crt}}
containerRuntimeEndpoint: unix://$KUBE_CRI
cgroupDriver: cgroupfs
cgroupRoot: /$KUBE_CGROUP
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
podLogsDir: $KUBE_STATE/pod-logs
volumePluginDir: $KUBE_STATE/volume-plugins
# The images cannot be fetched again, and a full disk is not the pods' doing.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
YAML
    # The kubelet sets machine-wide sysctls (reboot on oops, always overcommit). To spare the
    # host, it runs in a mount namespace where plain files stand in for them.
    cat >"$KUBE_STATE/launch-kubelet" <<'SH'
set -e
mount --make-rprivate /proc
for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=${0%/*}/sysctl/$name
    mkdir -p "${copy%/*}"
    cat "/proc/sys/$name" >"$copy"
    mount --bind "$copy" "/proc/sys/$name"
done
exec kubelet "$@"
SH
}

run_kubelet() {
    local dir root=$KUBE_STATE/kubelet
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        mkdir -p "/sys/fs/cgroup/$KUBE_CGROUP"
    else
        for dir in /sys/fs/cgroup/*/; do mkdir -p "$dir$KUBE_CGROUP"; done
    fi
    # A shared mount, so that containerd sees the volumes that the kubelet mounts.
    mountpoint -q "$root" || mount --bind --make-shared "$root" "$root"
    write_kubelet_config
    spawn kubelet unshare --mount --propagation unchanged sh "$KUBE_STATE/launch-kubelet" \
        --config "$KUBE_STATE/kubelet.yaml" --kubeconfig "$KUBECONFIG" --root-dir "$root" \
        --cert-dir "$KUBE_PKI/kubelet" --hostname-override "$KUBE_NODE" --node-ip "$KUBE_NODE_IP"
}

ready_kubelet() { lab_kubectl wait --for condition=Ready "node/$KUBE_NODE" --timeout 5s; }

# --- The verbs ------------------------------------------------------------------------------

kube_up() {
    [[ -x $KUBE_TOOLS/bin/kubelet ]] || die "run 'lab install kube' first"
    mkdir -p "$KUBE_PKI" "$KUBE_STATE"/{cni/bin,cni/conf,kubelet}
    # The API server needs its address before kuryr-node can make the Neutron port that has it.
    in_lab ip link show kube-node &>/dev/null || in_lab ip link add kube-node up type bridge
    in_lab ip address replace "$KUBE_NODE_IP/32" dev kube-node
    write_kube_credentials
    start containerd etcd kube-apiserver
    import_image "$KUBE_PAUSE_IMAGE" '["sh", "-c", "trap exit TERM INT; sleep inf & wait"]'
    import_image "$KUBE_IMAGE" '["sh"]'
    start kube-controllers kube-scheduler kubelet
}

# Pods are killed without a CNI DEL. The next kuryr-node collects their ports.
kube_down() {
    stop kubelet
    if running containerd; then
        lab_ctr tasks list -q | while read -r task; do
            lab_ctr tasks delete --force "$task" &>/dev/null || true
        done
    fi
    stop kube-scheduler kube-controllers kube-apiserver etcd containerd
    end_shims "$KUBE_STATE"
    if owns_netns; then in_lab ip link delete kube-node 2>/dev/null || true; fi
    if [[ -d /var/log/containers ]]; then find /var/log/containers -lname "$KUBE_STATE/*" -delete; fi
    remove_cgroup "$KUBE_CGROUP"
    remove_tree "$KUBE_STATE"
}

kube_smoke() {
    local name=smoke-$$ status=0
    lab_kubectl run "$name" --image "$KUBE_IMAGE" --restart Never \
        --overrides '{"spec": {"hostNetwork": true}}' -- true >/dev/null
    lab_kubectl wait --request-timeout 0 --for 'jsonpath={.status.phase}=Succeeded' "pod/$name" \
        --timeout 120s >/dev/null || status=$?
    lab_kubectl delete pod "$name" >/dev/null
    ((status == 0)) || die "a pod on the host's network does not run"
    echo "ok  a pod on the host's network runs"
}
