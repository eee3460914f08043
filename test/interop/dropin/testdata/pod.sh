#!/bin/bash
# Stands in for a container runtime and an MPI image. It must be process 1 of new network, mount, UTS, IPC
# and PID namespaces. Its arguments are run in the container. Descriptor 3 is the network that has the bridge.
#
# DIR holds "files" to copy in, and an empty "root". HOSTS is the pod's /etc/hosts.
set -euo pipefail
[[ $$ == 1 ]] || { echo 'not in namespaces of its own' >&2; exit 1; }
mount --make-rprivate /
mount -t proc proc /proc

hostname "$POD_HOSTNAME"
ip link set lo up
ip link add name eth0 type veth peer name "pod$NUMBER" netns /proc/1/fd/3
nsenter --net=/proc/1/fd/3 ip link set dev "pod$NUMBER" master bridge0 up
ip address add "$ADDRESS/24" dev eth0
ip link set dev eth0 up
exec 3<&-

# The image is this machine's /usr and /etc, under a layer that takes the changes.
mount -t tmpfs -o mode=755 root "$DIR/root"
cd "$DIR/root"
mkdir -p dev proc sys root home run/sshd var/tmp tmp
chmod 1777 tmp var/tmp
for top in usr etc; do
  mkdir -p "$top" ".layer/$top" ".layer/$top.work"
  mount -t overlay image -o "lowerdir=/$top,upperdir=.layer/$top,workdir=.layer/$top.work" "$top"
done
cp -P /bin /sbin /lib* .
mount --rbind /dev dev
mount -t tmpfs shm dev/shm
mount -t proc proc proc
mount -t sysfs -o ro sys sys
if [[ $PREFIX ]]; then
  mkdir -p ".$PREFIX"
  mount --bind -o ro "$PREFIX" ".$PREFIX"
  ln -sf "$PREFIX"/bin/{prted,hydra_pmi_proxy} usr/bin
fi
ln -sf "$MPIRUN" usr/bin/mpirun

rm -rf etc/ssh etc/passwd etc/group etc/shadow etc/hosts etc/resolv.conf etc/nsswitch.conf
mkdir etc/ssh home/mpiuser
printf '%s\n' root:*:0:0::/root:/bin/sh mpiuser:*:1000:1000::/home/mpiuser:/bin/sh sshd:*:99:99::/run/sshd:/bin/false >etc/passwd
printf '%s\n' root:*:0: mpiuser:*:1000: >etc/group
echo 'hosts: files' >etc/nsswitch.conf
touch etc/hosts
mount --bind "$HOSTS" etc/hosts

# SSH is set up as MPI images do it: any host key is accepted, and so are the modes of a Secret volume.
printf '%s\n' 'Port 2222' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'BatchMode yes' >etc/ssh/ssh_config
printf '%s\n' 'Port 2222' 'StrictModes no' >etc/ssh/sshd_config
ssh-keygen -q -t ed25519 -N '' -f etc/ssh/ssh_host_ed25519_key
printf '%s\n' 'HostKey /home/mpiuser/.ssh/id_rsa' 'PidFile none' | cat etc/ssh/sshd_config - >home/mpiuser/.sshd_config
chown 1000:1000 home/mpiuser
tar -C "$DIR/files" -c . | tar -x --no-overwrite-dir

exec chroot . setpriv --reuid="$RUN_AS" --regid="$RUN_AS" --groups="$FS_GROUP" --pdeathsig=KILL \
  env -i PATH=/usr/bin:/usr/sbin "HOME=$(chroot . getent passwd "$RUN_AS" | cut -d: -f6)" "$@"
