#!/bin/bash
# SLURM with two nodes, each with its own address, host name and /tmp. n1 has one GPU and n2 has four.
# SLURM counts the GPUs and hands them out, but there is nothing behind them.
set -eu
ip link set lo up
hostname login
mount -t tmpfs -o mode=755 none /run
printf '%s\n' "127.0.0.1 localhost" "10.78.0.254 login" "10.78.0.1 n1" "10.78.0.2 n2" >/run/hosts
mount --bind /run/hosts /etc/hosts
mkdir -p /run/munge /run/state /run/shared
mount --bind "$BED" /run/shared
head -c 1024 /dev/urandom >/run/munge/key
chmod 600 /run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed

cat >"$SLURM_CONF" <<CONF
ClusterName=bed
SlurmctldHost=login
SlurmUser=root
AuthInfo=cred_expire=10
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmctldLogFile=/run/shared/slurmctld.log
SlurmdLogFile=/run/shared/%n.log
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=n1 CPUs=8 RealMemory=64000 Gres=gpu:l4:1
NodeName=n2 CPUs=32 RealMemory=256000 Gres=gpu:l4:4
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
for gpu in 0 1 2 3; do mknod /run/gpu$gpu c 1 3; done
printf '%s\n' "NodeName=n1 Name=gpu Type=l4 File=/run/gpu0" "NodeName=n2 Name=gpu Type=l4 File=/run/gpu[0-3]" >gres.conf
echo CgroupPlugin=cgroup/v1 >cgroup.conf # which loads without touching any cgroup

ip link add switch up type bridge
ip addr add 10.78.0.254/24 dev switch
slurmctld
for number in 1 2; do
  node=n$number
  ip netns add $node
  ip link add to-$node master switch up type veth peer name eth0 netns $node
  ip -n $node addr add 10.78.0.$number/24 dev eth0
  ip -n $node link set eth0 up
  ip -n $node link set lo up
  mkdir /run/upper-$node /run/work-$node
  nsenter --net=/run/netns/$node unshare --uts --mount bash -ec "hostname $node; cd /
    mount -t overlay none -o lowerdir=/tmp,upperdir=/run/upper-$node,workdir=/run/work-$node /tmp
    mount --bind /run/shared '$BED'
    slurmd -N $node"
done
until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do sleep 0.5; done
touch ready
while :; do sleep 9999; done
