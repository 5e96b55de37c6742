# The first process of a node's namespaces. When its input closes it ends, and the kernel ends all the others.
set -euo pipefail
for path in /run /var/lib /var/log; do
  mkdir -p "$NODE/root$path"
  mount --bind "$NODE/root$path" "$path"
done
for path in $(findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET); do
  mount -o remount,bind,ro "$path"
done
mount --make-rshared /
hostname "$NAME"
ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward # Of this network namespace alone.
echo ready
read -r _ || true
