# shellcheck shell=bash
# The kernel for Bash. Its argument is the descriptor of its socket, on which each command ends with a zero byte.
eval "exec 250<&$1 $1<&-"
set --
shopt -s expand_aliases
trap 'return 130 2>/dev/null' INT

while builtin echo >&250 && IFS= builtin read -r -d '' -u 250 __command; do
	builtin eval "$__command"
	__status=$?
	# Otherwise the first failure of any later cell would end the kernel.
	set +e
	if ((__status != 0)); then
		__value="the last command exited with status $__status"
		builtin printf '{"type": "error", "name": "ExitStatus", "value": "%s", "traceback": "ExitStatus: %s"}\n' \
			"$__value" "$__value" >&250
	fi
done
