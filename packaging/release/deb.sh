#!/bin/bash
# The Debian package, of the runtime in $RUNTIME.
here=$(dirname "$0")
. "$here/../node/lib.sh"

tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
chmod 755 "$tree"
cp -r "$here/deb/." "$tree"
install -D -t "$tree/usr/bin" "$RUNTIME"/usr/bin/{containerd-shim-edera-v2,edera,edera-node,edera-gateway}
mkdir -p "$tree"/{etc/edera,usr/share/doc/edera}
cp -r "$RUNTIME"/usr/lib/{edera,modprobe.d} "$tree/usr/lib"
cp -r "$RUNTIME/usr/share/edera" "$tree/usr/share"
install -D -m644 -t "$tree/usr/share/edera/templates" "$here"/../../templates/*.yaml
sed -i "s/:dev\$/:$VERSION/" "$tree"/usr/share/edera/templates/*.yaml
cp -r "$here/../../docs/." "$tree/usr/share/doc/edera"

# configure-containerd copies it to where containerd reads it, if that release of containerd can.
cp "$here/../node/containerd.toml" "$tree/usr/share/edera"

for completion in bash:bash-completion/completions/edera zsh:zsh/vendor-completions/_edera fish:fish/vendor_completions.d/edera.fish; do
	EDERA_CONFIG=/dev/null "$tree/usr/bin/edera" completion "${completion%:*}" | install -D -m644 /dev/stdin "$tree/usr/share/${completion#*:}"
done

# To dpkg, a tilde is what marks a pre-release.
printf 'Version: %s\nInstalled-Size: %s\n' "${VERSION/-/\~}" "$(du -sk "$tree" | cut -f1)" >>"$tree/DEBIAN/control"
(cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zzstd --build "$tree" "$OUT/edera_${VERSION}_amd64.deb"
