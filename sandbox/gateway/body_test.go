package gateway

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/problem"
)

func TestUnknownFieldsAreIgnoredUnlessTheyMatter(t *testing.T) {
	for body, want := range map[string]string{
		` `:                                     "[] <nil>",
		`{"colour": "red", "templateId": "a"}`:  "[colour] <nil>",
		`{"autoResume": {"hint": 1}}`:           "[autoResume.hint] <nil>",
		`{"metadata": {"allow": "me"}}`:         "[] <nil>",
		`{"gpu": null, "network": {"a": null}}`: "[] <nil>",
		`{"network": {"colour": false}}`:        `the field "network.colour" is not supported`,
		`{"denyOut": ["0.0.0.0/0"]}`:            `the field "denyOut" is not supported`,
		`{"readOnly": true}`:                    `the field "readOnly" is not supported`,
		`{"memoryMB": 512}`:                     `the field "memoryMB" is not supported`,
		`{"allowInternetAccess": false}`:        `is spelt "allow_internet_access"`,
		`{"env_vars": {}}`:                      `is spelt "envVars"`,
		`{"timeout": 1.5}`:                      "timeout has number 1.5 in place of a whole number",
		`{"metadata": {"step": 1}}`:             "has number in place of a string",
		`[]`:                                    "the request's body has array in place of an object",
		`{`:                                     "not one JSON value",
	} {
		if got := fmt.Sprint(decodeBody([]byte(body), &createRequest{})); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", body, got, want)
		}
	}
}

func TestEachRouteTakesWhatNewerClientsSend(t *testing.T) {
	r := newRig(t)
	resp := r.expect(201, "", "POST /sandboxes", `{"new\r\né": 1, "network": {"dnsServers": [], "allowPublicTraffic": null}}`)
	r.equal("the warning", resp.header.Get("Warning"), `299 - "the unknown field new\r\n\u00e9 was ignored"`)
	path := "/sandboxes/" + decoded[sandboxView](r, resp).SandboxID
	r.expect(201, "", "POST "+path+"/snapshots", `{"memory": true, "new": 1}`)
	r.expect(201, "", "POST "+path+"/fork", `{"new": 1}`)
	r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 60, "new": 1}`)
	r.expect(501, "new", "PUT "+path+"/network", `{"new": 1}`)
	for _, route := range []string{"snapshots", "fork", "pause", "connect", "resume"} {
		r.expect(501, "memory", "POST "+path+"/"+route, `{"memory": false}`)
	}
	r.awaitContents(2, 1)
}

func FuzzBody(f *testing.F) {
	f.Add(`{"templateID": "a", "memory": 1, "network": {"rules": {"a": []}}, "volumeMounts": [{}], "b": [null]}`)
	f.Add(`{"Network": {"deny_out": 1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		ignored, err := decodeBody([]byte(text), &createRequest{})
		if err != nil && !problem.Invalid.Is(err) && !problem.Unsupported.Is(err) {
			t.Errorf("%q gives %v", text, err)
		}
		if slices.ContainsFunc(ignored, func(path string) bool { return strings.HasPrefix(strings.ToLower(path), "network") }) {
			t.Errorf("%q has the ignored fields %q", text, ignored)
		}
	})
}
