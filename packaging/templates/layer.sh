# shellcheck shell=bash
# Shared by the stages that add a layer to the image of the template base.

# begin_layer ROOT unpacks that image into ROOT.
begin_layer() {
	mkdir "$1"
	tar -C "$1" --numeric-owner -xf "$STAGE_BASE/layer.tar"
	# The pause keeps the times of all that is unpacked before the mark, however coarse they are.
	sleep 1
	touch "$OUT/mark"
	sleep 1
}

# end_layer ROOT packs what has been added to ROOT or changed in it since, as $OUT/layer.tar.
end_layer() {
	(cd "$1" && find . -cnewer "$OUT/mark" -print0) |
		# A layer needs the parents of its files, for their owners and modes.
		awk 'BEGIN { RS = ORS = "\0" } { do print; while (sub("/[^/]*$", "")) }' |
		LC_ALL=C sort --zero-terminated --unique |
		tar -C "$1" --numeric-owner --no-recursion --null --files-from - -cf "$OUT/layer.tar"
	rm "$OUT/mark"
}
