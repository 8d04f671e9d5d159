#!/usr/bin/env bash
# A one-node cluster. Runs as PID 1 of new namespaces, so its end is the end of everything in it.
# It stops when its standard input closes, which also happens if the tests are killed.
#
# From cluster.py: STATE, BIN, CONFIG, NODE, NODE_IP, CGROUPS and IMAGES (one path a line).
set -euo pipefail
[[ $$ == 1 ]] || { echo "refusing to run outside a PID namespace of its own" >&2; exit 1; }
export PATH=$BIN:/usr/sbin:/usr/bin:/sbin:/bin
POD_RANGE=10.244.0.0/24 SERVICE_RANGE=10.96.0.0/16 PKI=$STATE/pki

if [[ ${1-} != joined ]]; then
  while read -r cgroup; do echo 0 >"$cgroup/cgroup.procs"; done <<<"$CGROUPS"
  exec unshare --cgroup bash "$0" joined
fi

make_network() {
  hostname "$NODE"
  ip link set lo up
  # There is no default route, so nothing in here can reach anything outside.
  ip link add node0 type bridge
  ip address add "$NODE_IP/24" dev node0
  ip link set node0 up
  ip route add "$SERVICE_RANGE" dev node0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  if [[ -d /proc/sys/net/bridge ]]; then echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables; fi
}

# The kubelet's standard paths, and so the chart's hostPaths, lead to folders under STATE.
make_folders() {
  mount -t tmpfs tmpfs /run
  for folder in /var/lib /var/log; do
    mkdir -p "$STATE$folder"
    mount --bind "$STATE$folder" $folder
  done
  mkdir /run/config /run/cni-config
  cp "$CONFIG"/* /run/config
  mv /run/config/*.conflist /run/cni-config
  echo "nameserver $NODE_IP" >/run/config/resolv.conf
}

# The kubelet sees only the cgroups that were made for it.
mount_cgroups() {
  local hierarchies
  hierarchies=$(awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup" {print $2, $3, $4}' /proc/mounts)
  mount -t sysfs -o ro sysfs /sys
  if [[ $hierarchies != "/sys/fs/cgroup cgroup2 "* ]]; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
  fi
  while read -r path type options; do
    mkdir -p "$path"
    mount -t "$type" -o "$options" cgroup "$path"
  done <<<"$hierarchies"
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # In version 2, a cgroup that passes controllers on may hold no process itself.
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[a-z]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  fi
}

# The kubelet insists on these machine-wide settings. It is shown files, and can change nothing.
shield_kernel_settings() {
  for folder in kernel vm fs; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local file
    file=$(mktemp /run/setting.XXXXXX)
    echo "${setting#*=}" >"$file"
    mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
  done
}

start() {
  "$@" </dev/null >"$STATE/logs/$1.log" 2>&1 &
}

wait_for() {
  until "$@" </dev/null >/dev/null 2>&1; do sleep 0.5; done
}

start_control_plane() {
  sed -i "s|@PKI@|$PKI|; s|@NODE@|$NODE|; s|@NODE_IP@|$NODE_IP|" /run/config/*.yaml
  kubeadm init phase certs all --config /run/config/kubeadm.yaml >&2
  kubeadm init phase kubeconfig all --config /run/config/kubeadm.yaml --kubeconfig-dir "$STATE" >&2
  start etcd --data-dir /var/lib/etcd --unsafe-no-fsync \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" \
    --service-cluster-ip-range $SERVICE_RANGE --authorization-mode Node,RBAC --allow-privileged \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --client-ca-file "$PKI/ca.crt" --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$PKI/sa.pub" --service-account-signing-key-file "$PKI/sa.key" \
    --requestheader-client-ca-file "$PKI/front-proxy-ca.crt" \
    --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra- \
    --proxy-client-cert-file "$PKI/front-proxy-client.crt" \
    --proxy-client-key-file "$PKI/front-proxy-client.key" \
    --kubelet-client-certificate "$PKI/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$PKI/apiserver-kubelet-client.key" \
    --kubelet-preferred-address-types InternalIP
  local kubectl=(kubectl --kubeconfig "$STATE/super-admin.conf" --cache-dir /run/kubectl)
  wait_for "${kubectl[@]}" get --raw /readyz
  "${kubectl[@]}" create clusterrolebinding logs-and-exec \
    --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client >&2
  start kube-controller-manager --kubeconfig "$STATE/controller-manager.conf" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/sa.key" \
    --flex-volume-plugin-dir /var/lib/volume-plugins \
    --horizontal-pod-autoscaler-sync-period 3s --horizontal-pod-autoscaler-downscale-stabilization 6s
  start kube-scheduler --kubeconfig "$STATE/scheduler.conf" --leader-elect=false --secure-port 0
}

import_images() {
  local ctr=(ctr --address /run/containerd/containerd.sock --namespace k8s.io)
  wait_for "${ctr[@]}" version
  while read -r archive; do "${ctr[@]}" images import "$archive" >&2; done <<<"$IMAGES"
}

start_node() {
  start kubelet --kubeconfig "$STATE/kubelet.conf" --config /run/config/kubelet.yaml \
    --node-ip "$NODE_IP" --hostname-override "$NODE" --node-labels nvidia.com/gpu.present=true
  start kube-proxy --kubeconfig "$STATE/super-admin.conf" --hostname-override "$NODE" \
    --cluster-cidr $POD_RANGE --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

run() {
  make_network
  make_folders
  mount_cgroups
  shield_kernel_settings
  mount --make-rshared /
  start containerd --config /run/config/containerd.toml
  import_images &
  local importing=$!
  start_control_plane
  wait $importing
  start_node
  echo started
}

# A step that fails ends the namespace; one that hangs does not outlive the tests.
(
  trap '(($? == 0)) || kill -TERM 1' EXIT
  run
) </dev/null &
trap 'exit 1' TERM
cat <&0 >/dev/null &
wait $!
