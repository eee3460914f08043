#!/bin/sh
# The virtual machine's first process. It mounts the disk and switches to it.
set -e
for module in $(cat /modules/order); do insmod "/modules/$module.ko"; done
mount -t devtmpfs dev /dev
until [ -e /dev/vda ]; do sleep 0.1; done
mount -t ext4 -o noinit_itable /dev/vda /disk
exec switch_root /disk /init
