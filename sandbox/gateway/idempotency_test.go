package gateway

import (
	"strings"
	"testing"
	"time"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func TestARepeatedCreateGetsTheSameSandbox(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.key = r.tenant("small", func(k *api.APIKeySpec) { k.MaxSandboxes = 1 })
		once := []string{keyHeader, r.key, idempotencyHeader, "once"}
		r.timed.bootTime.Store(int64(10 * time.Second))
		first := r.meanwhile("POST /v2/sandboxes", `{"name": "task", "timeout": 60}`, once...)
		second := r.expect(201, "", "POST /sandboxes", `{"timeout":60,"name":"task"}`, once...)
		r.equal("the first response", first().text, second.text)
		s := decoded[sandboxView](r.rig, second)
		r.expect(201, s.SandboxID, "POST /sandboxes", `{"name": "task", "timeout": 60}`, once...)
		r.expect(409, `"idempotency_request_mismatch"`, "POST /sandboxes", `{"name": "task", "timeout": 61}`, once...)
		r.expect(429, "may have 1", "POST /sandboxes", "", keyHeader, r.key, idempotencyHeader, "twice")
		r.expect(400, "255", "POST /sandboxes", "", keyHeader, r.key, idempotencyHeader, strings.Repeat("a", 256))
		r.awaitContents(1, 0)

		r.expect(204, "", "DELETE /sandboxes/task", "")
		r.expect(409, "it was killed", "POST /sandboxes", `{"name": "task", "timeout": 60}`, once...)
		// A request that was refused has not used its key up.
		r.expect(201, "", "POST /sandboxes", "", keyHeader, r.key, idempotencyHeader, "twice")
		other := r.tenant("other", func(*api.APIKeySpec) {})
		r.expect(201, "", "POST /sandboxes", "", keyHeader, other, idempotencyHeader, "once")
	})
}

func TestReplicasAgreeOnARepeatedCreate(t *testing.T) {
	timed(t, "", func(r timedRig) {
		responses := r.race(3, `{"name": "task"}`, keyHeader, r.key, idempotencyHeader, "once")
		r.equal("the status", responses[0].status, 201)
		r.equal("the last response", responses[2].text, responses[0].text)
		r.awaitContents(1, 0)
	})
}

func TestARepeatedCreateLearnsWhyTheFirstHasFailed(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.failing("create", "")
		r.expect(429, "no room", "POST /sandboxes", "", keyHeader, r.key, idempotencyHeader, "once")
		r.expect(409, "could not start: no room", "POST /sandboxes", "", keyHeader, r.key, idempotencyHeader, "once")
	})
}
