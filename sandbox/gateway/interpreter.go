package gateway

import (
	"encoding/base64"
	"encoding/json"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

// envHeader gives the interpreter the sandbox's variables. It has no other way to know them, because it
// was started before the sandbox was: in the template's snapshot, or in the parent of a fork.
const envHeader = "Edera-Env"

// interpreterEnv returns the value of envHeader for a sandbox that has started.
func interpreterEnv(s *api.Sandbox) string {
	text, _ := json.Marshal(engine.Env(s, nil)) // A map of strings cannot fail.
	return base64.StdEncoding.EncodeToString(text)
}
