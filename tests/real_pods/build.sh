# Runs in private user, mount and PID namespaces. It keeps the machine's network, for pip.
set -euo pipefail
cd "$FOLDER/build"
mkdir home run lib tmp
mount --bind lib /var/lib
# buildah starts itself again without LD_LIBRARY_PATH.
ldconfig -X -i -C "$PWD/ld.so.cache" ${LD_LIBRARY_PATH//:/ }
mount --bind ld.so.cache /etc/ld.so.cache
export HOME=$PWD/home TMPDIR=$PWD/tmp XDG_RUNTIME_DIR=$PWD/run BUILDAH_ISOLATION=chroot
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json

build() { buildah --root "$PWD/storage" --runroot "$PWD/run" --storage-driver vfs "$@"; }
image() { build bud --signature-policy policy.json --pull-never "$@"; }

printf 'FROM scratch\nCOPY . /\nENV PATH=/usr/bin:/bin\n' >base.file
image --file "$PWD/base.file" --tag localhost/base ../base

mkdir -p busybox/bin
cp ../tools/bin/busybox busybox/bin
for name in sh sleep cat; do ln -s busybox "busybox/bin/$name"; done
printf 'FROM scratch\nCOPY . /\nENV PATH=/bin\nENTRYPOINT ["sleep", "2147483647"]\n' >busybox/Dockerfile
image --tag "$BUSYBOX" busybox

image --build-arg BASE=localhost/base --tag "$BERTH" source
build push --signature-policy policy.json "$BUSYBOX" "docker-archive:busybox.tar:$BUSYBOX"
build push --signature-policy policy.json "$BERTH" "docker-archive:berth.tar:$BERTH"
rm -rf storage
