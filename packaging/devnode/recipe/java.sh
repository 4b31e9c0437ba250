#!/bin/bash
# The layer that edera.test/java has above busybox: a small runtime, and a program for the tests.
here=$(dirname "$0")
. "$here/../../node/lib.sh"

jdk=$OUT/debian tree=$OUT/tree
unpack "$jdk" openjdk-21-jdk-headless
mkdir -p "$jdk"/{proc,tmp}
cp "$here/Keep.java" "$jdk/tmp"
# shellcheck disable=SC2016 # The inner shell expands it.
unshare --mount --pid --fork sh -ec 'mount -t proc none "$0/proc"; bin=/usr/lib/jvm/java-21-openjdk-amd64/bin
	chroot "$0" $bin/jlink --add-modules java.base --strip-java-debug-attributes --generate-cds-archive --output /opt/java
	chroot "$0" $bin/javac -d /opt/java /tmp/Keep.java' "$jdk"
mkdir -p "$tree"/{opt,usr/bin,usr/lib/x86_64-linux-gnu}
cp -a "$jdk/opt/java" "$tree/opt"
cp -a "$jdk"/usr/lib/x86_64-linux-gnu/lib{stdc++,gcc_s,m,z}.so* "$tree/usr/lib/x86_64-linux-gnu"
ln -s /opt/java/bin/java "$tree/usr/bin/java"
tar -C "$tree" --sort=name --numeric-owner -cf "$OUT/layer.tar" .
rm -r "$tree" "$jdk"
