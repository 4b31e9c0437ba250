#!/bin/bash
# What dom0 serves to the example template: an index with one wheel, packed from Debian's files.
. "$(dirname "$0")/../../node/lib.sh"

debian=$OUT/debian
unpack "$debian" python3-tabulate python3-wheel
mkdir -p "$debian/tree" "$OUT"/srv/{index/simple/tabulate,github}
cp -r "$debian"/usr/lib/python3/dist-packages/tabulate{,-*.dist-info} "$debian/tree"
chroot "$debian" /usr/bin/python3 -m wheel pack --dest-dir / /tree
mv "$debian"/*.whl "$OUT/srv/index/simple/tabulate"
rm -r "$debian"
cd "$OUT/srv/index/simple/tabulate"
wheel=$(echo *.whl)
echo "<a href=\"$wheel\">$wheel</a>" >index.html
echo "This is the dev node, standing in." >"$OUT/srv/github/zen"
