# shellcheck shell=bash
# Shared by the build stages. Each stage is a script that fills the empty
# directory $OUT. It finds the output of a stage it needs in $STAGE_<NAME>.

set -euo pipefail
umask 022
: "${OUT:?set OUT to the directory that this stage fills}"

suite=trixie

# The Makefile has the same settings, and says why.
export GOFLAGS="${GOFLAGS:-} -trimpath -tags=netgo,osusergo -gcflags=all=-dwarf=false"
export GOGC=400 GOMEMLIMIT=4GiB

# mirror LABEL prints the mirror that this machine's apt uses for an archive.
mirror() {
	# shellcheck disable=SC2016 # The field is apt's, not the shell's.
	apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sed -n 1p
}

# bootstrap VARIANT DIR PACKAGE... installs Debian into DIR, without manuals,
# and leaves no trace of this machine's mirrors, proxies or name in it.
bootstrap() {
	local variant=$1 dir=$2 main security line
	shift 2
	main=$(mirror Debian)
	security=$(mirror Debian-Security)
	if [ -z "$main" ]; then
		echo "apt knows no Debian mirror: check its sources and run apt-get update" >&2
		return 1
	fi
	local key='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
	local sources=("deb $key $main $suite main") options=()
	[ -z "$security" ] || sources+=("deb $key $security $suite-security main")
	while read -r line; do
		options+=(--aptopt="$line")
	done < <(apt-config dump | grep -iE '^Acquire::https?::Proxy' || true)

	# A private mount namespace takes the chroot's /proc and /dev with it if
	# the build is killed. INITRD=No: each image makes the initrd it needs.
	INITRD=No unshare --mount mmdebstrap --mode=root --variant="$variant" \
		--architectures=amd64 --include="$*" "${options[@]}" \
		--aptopt='Acquire::Retries "3"' \
		--dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-include=/usr/share/doc/*/copyright' \
		"$suite" "$dir" "${sources[@]}"
	rm -f "$dir"/etc/{hostname,resolv.conf,apt/sources.list} \
		"$dir"/etc/{apt/apt.conf.d,dpkg/dpkg.cfg.d}/99mmdebstrap
}

# unpack DIR PACKAGE... unpacks packages and their dependencies into DIR without
# installing them, which is enough to run or copy their programs.
unpack() {
	local dir
	bootstrap extract "$@" busybox
	for dir in bin sbin lib lib64; do ln -sfn "usr/$dir" "$1/$dir"; done
}

# copy_program ROOT PATH DEST copies a program and its libraries out of ROOT.
copy_program() {
	local root=$1 path=$2 dest=$3 file
	mkdir -p "$dest"/usr/{bin,lib,lib64}
	for file in bin lib lib64; do ln -sfn "usr/$file" "$dest/$file"; done
	for file in "$path" $(chroot "$root" /lib64/ld-linux-x86-64.so.2 --list "$path" | grep -oE '/[^ ]+'); do
		install -D "$root$(chroot "$root" /usr/bin/busybox realpath "$file")" "$dest$file"
	done
}

# copy_modules ROOT DEST MODULE... unpacks modules of ROOT's kernel, and those
# they depend on, into DEST/modules. Their names sort in the order of loading.
copy_modules() {
	local root=$1 dest=$2 n=10 file
	shift 2
	mkdir -p "$dest/modules"
	chroot "$root" modprobe -S "$(ls "$root/usr/lib/modules")" --show-depends -a "$@" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r file; do
			n=$((n + 1))
			xz -dc "$root$file" >"$dest/modules/$n-$(basename "$file" .xz)"
		done
}

# pack_cpio DIR writes DIR to standard output as an initramfs.
pack_cpio() {
	(cd "$1" && find . -mindepth 1 | LC_ALL=C sort | cpio --quiet --reproducible -o -H newc -R 0:0)
}

# extract_vmlinux BZIMAGE writes the kernel's ELF image to standard output, so
# that libxl need not decompress it for every domain. The offsets are those of
# Linux's x86 boot protocol; the payload ends with four bytes of length.
extract_vmlinux() {
	local sectors offset length
	sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "$1")
	offset=$(($(od -An -tu4 -j $((0x248)) -N4 "$1") + (sectors + 1) * 512))
	length=$(($(od -An -tu4 -j $((0x24c)) -N4 "$1") - 4))
	local decompress=xz
	[ "$(od -An -tx4 -j "$offset" -N4 "$1")" != " fd2fb528" ] || decompress=zstd
	dd if="$1" bs=1M iflag=skip_bytes,count_bytes skip="$offset" count="$length" status=none | "$decompress" -dc
}
