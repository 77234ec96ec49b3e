#!/bin/bash
# One instance, with a real sshd and a real cron: aws_machine.sh ID PRIVATE_ADDRESS PUBLIC_ADDRESS.
set -eu
until ip link show eth0 &>/dev/null; do sleep 0.1; done
ip addr add "$2/16" dev eth0
ip addr add "$3/24" dev eth0
ip link set eth0 up
ip link set lo up
hostname "$1"

# What it writes to these folders is its own. The bed's folder stays shared, as /run/bed.
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/{bed,ray,sshd,bin,ubuntu}
mount --bind "$BED" /run/bed
mount --bind "$BED/$1" /run/ray # every node takes the head's path for Ray's files, and must have its own
cd /
for folder in /etc /tmp /usr/sbin; do
  mkdir -p "/run/upper$folder" "/run/work$folder"
  mount -t overlay none -o "lowerdir=$folder,upperdir=/run/upper$folder,workdir=/run/work$folder" "$folder"
done
rm -rf /etc/hosts /etc/resolv.conf /etc/crontab /etc/cron.d/* /etc/profile.d/* /usr/sbin/poweroff
printf '127.0.0.1 localhost\n%s %s\n' "$2" "$1" >/etc/hosts
echo "nameserver 127.0.0.1" >/etc/resolv.conf
echo "ubuntu:*:0:0::/run/ubuntu:/bin/bash" >>/etc/passwd
printf '#!/bin/sh\nkill 1\n' >/usr/sbin/poweroff
chmod +x /usr/sbin/poweroff
trap exit TERM

install "$(dirname "$0")/docker" /run/bin
echo "export PATH=/run/bin:$PATH" >/run/ubuntu/.bashrc
cat >/run/container.env <<VARIABLES
export HOME=/run/container PATH=$(dirname "$PYTHON"):/usr/bin:/bin PYTHONPATH=/run/bed/site LANG=C.UTF-8
export AWS_ENDPOINT_URL=$AWS_ENDPOINT_URL AWS_ACCESS_KEY_ID=$1 AWS_SECRET_ACCESS_KEY=test AWS_EC2_METADATA_DISABLED=true
export RAY_TMPDIR=/run/ray RAY_USAGE_STATS_REPORT_URL= RAY_worker_niceness=0 AUTOSCALER_UPDATE_INTERVAL_S=2
export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1 HF_HUB_OFFLINE=1 DISTCL_DOWN_DELAY=15
VARIABLES

sh "/run/bed/$1/user-data"
cron
for key in "$HOME"/.ssh/*.pem; do ssh-keygen -y -f "$key"; done >/run/authorized_keys
ssh-keygen -q -N '' -t ed25519 -f /run/host_key
/usr/sbin/sshd -D -e -f /dev/null -h /run/host_key -o PermitRootLogin=yes -o UsePAM=no -o StrictModes=no \
  -o AuthorizedKeysFile=/run/authorized_keys -o "SetEnv=PATH=/run/bin:/usr/bin:/bin" &
wait $!
