package e2e

import (
	"context"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// stuckProbe has a plain child, one in a session of its own, and a daemon that has lost its parent.
// It also gives its output to a process that is none of its own.
const stuckProbe = `sleep 1001 & setsid sleep 1002 & (setsid sleep 1003 >/dev/null 2>&1 &)
	echo $$ >/tmp/probe; until [ -e /tmp/taken ]; do sleep 1; done
	touch /tmp/started; sleep 1004`

const takesOutput = `until [ -s /tmp/probe ]; do sleep 1; done
	exec 3>/proc/$(cat /tmp/probe)/fd/1; touch /tmp/taken; exec sleep 2001`

func TestAnExecThatTimesOutEndsWithItsChildren(t *testing.T) {
	long(t)
	leavesNothing(t)
	c := runPod(t).start(t, takesOutput)
	c.sh(t, "setsid sleep 2002 >/dev/null 2>&1 &")
	sleepers := func() string { return c.sh(t, `ps -o args | sed -n 's/^sleep \([0-9]\{4\}\)$/\1/p' | sort | xargs`) }

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	probe := &cri.ExecSyncRequest{ContainerId: c.id, Cmd: []string{"sh", "-c", stuckProbe}, Timeout: 30}
	_, err := runtime.ExecSync(ctx, probe)
	fails(t, err, "timeout 30s exceeded")
	c.sh(t, "test -e /tmp/started")
	eventually(t, "only the others to be left", func() bool { return sleepers() == "2001 2002" })
}
