#!/bin/sh
# Starts the node, inside the virtual machine. If this ends, the kernel panics and QEMU exits.
set -e
[ $$ = 1 ] || { echo 'this is the init of a virtual machine' >&2; exit 1; }
export PATH=/usr/sbin:/usr/bin:/bin

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts pts /dev/pts
mount -t tmpfs run /run
mount --make-rshared /
modprobe -a virtio_net overlay veth br_netfilter nf_conntrack nf_tables

hostname node
ip link set lo up
ip link set eth0 up
ip address add 192.0.2.2/24 dev eth0
ip route add default via 192.0.2.1
sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.eth0.send_redirects=0

# Services must follow their endpoints promptly, so kube-proxy stays in the root cgroup.
kube-proxy --kubeconfig /etc/kubernetes/kubeconfig --proxy-mode nftables --cluster-cidr 198.51.100.0/24 &

# As systemd would, keep the other daemons in a cgroup of their own. In the root one, each of their threads would get
# more CPU than all Pods together.
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/daemons
echo 50 >/sys/fs/cgroup/daemons/cpu.weight
echo $$ >/sys/fs/cgroup/daemons/cgroup.procs

containerd --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done

# The tests send image archives here.
nc -ll -p 5000 -e sh -c 'ctr --namespace k8s.io images import - 2>&1 && echo imported' &

kubelet --kubeconfig /etc/kubernetes/kubeconfig --config /etc/kubernetes/kubelet.yaml --node-ip 192.0.2.2 \
	--housekeeping-interval 1m &
wait $!
