#!/bin/bash
# Kubernetes' own API server and scheduler, with KubeRay's definition of a RayJob. There is no operator or kubelet.
set -eu
ip link set lo up
openssl genrsa -out account.key 2048
echo "token,admin,1,system:masters" >tokens
etcd --data-dir etcd --unsafe-no-fsync &>etcd.log &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates --bind-address=127.0.0.1 \
  --advertise-address=10.79.0.1 --service-cluster-ip-range=10.96.0.0/24 --token-auth-file=tokens \
  --service-account-issuer=bed --service-account-key-file=account.key --service-account-signing-key-file=account.key \
  --disable-admission-plugins=ServiceAccount,TaintNodesByCondition &>apiserver.log &
kubectl config set-cluster bed --server=https://127.0.0.1:6443 --certificate-authority="$BED/certificates/apiserver.crt"
kubectl config set-credentials bed --token=token
kubectl config set-context bed --cluster=bed --user=bed
kubectl config use-context bed
until kubectl get --raw /readyz &>/dev/null; do sleep 0.5; done
kube-scheduler --kubeconfig="$HOME/.kube/config" --leader-elect=false --secure-port=0 &>scheduler.log &
zcat "$CRD" | kubectl create --filename -
until kubectl get rayjobs &>/dev/null; do sleep 0.5; done
touch ready
wait
