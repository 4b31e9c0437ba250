# Prints each package's share of covered statements from a profile of "go test".
# The profile lists a block once for each test program, and any of them may cover it.
NR > 1 {
	package = $1
	sub(/\/[^\/]*$/, "", package)
	if (!listed[$1]++) total[package] += $2
	if ($3 > 0 && !reached[$1]++) covered[package] += $2
}

END {
	for (package in total) printf "coverage  %s: %.1f%% of statements\n", package, 100 * covered[package] / total[package]
}
