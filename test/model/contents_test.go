package model

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// This file has the calls that change or read what is in a sandbox, and what it may reach.

func (c *call) write(s *sandbox, path string) {
	c.writes++
	text := fmt.Sprint("text", c.writes)
	n := c.use(s)
	n.light = true
	propose(c, s.files[path], text)
	c.do(request{route: "POST /files?path=" + path, body: text, sandbox: s.id}, "write %s to %s of %v", text, path, s)
	// The connection may have broken after the write, which also gives 502.
	if !c.judge(n) && c.status == http.StatusBadGateway && s.state.mayWithout(n.own, running) {
		s.files[path].allow(text)
	}
}

func (c *call) read(s *sandbox, path string) {
	n := c.use(s)
	n.light = true
	c.do(request{route: "GET /files?path=" + path, sandbox: s.id}, "read %s of %v", path, s)
	if c.status == http.StatusNotFound && strings.Contains(c.message(), path) {
		c.answer = answer{status: http.StatusOK} // There is no such file.
	}
	if c.judge(n) {
		c.checkFile(s, path, c.body, c.began)
	}
}

// checkFile checks what a read has found in a sandbox.
func (w *world) checkFile(s *sandbox, path, text string, began moment) {
	if f := s.files[path]; !f.observe(began, text) {
		w.violated("a write is lost: %s of %v has %q, and must have one of %q", path, s, text, f.since(began))
	}
}

// grant gives a sandbox the capability, or takes it away.
func (c *call) grant(s *sandbox, granted bool) {
	s.age()
	own := propose(c, &s.granted, granted)
	method := http.MethodPut
	if !granted {
		method = http.MethodDelete
	}
	c.do(request{route: method + " /sandboxes/" + s.id + "/capabilities/" + capabilityName}, "%s the grant of %v", method, s)
	lacked := !granted && slices.Contains(s.granted.sinceWithout(c.began, own), false)
	c.judge(needs{sandbox: s, states: alive, missing: lacked, light: true})
}

// trespass tries a call on another tenant's sandbox or snapshot, which must look like one that never was.
func (c *call) trespass(victim *tenant, choice int) {
	var requests []request
	for _, s := range victim.sandboxes {
		requests = append(requests,
			request{route: "GET /sandboxes/" + s.id},
			request{route: "DELETE /sandboxes/" + s.id},
			request{route: "POST /sandboxes/" + s.id + "/pause"},
			request{route: "POST /sandboxes/" + s.id + "/connect"},
			request{route: "POST /sandboxes/" + s.id + "/fork"},
			request{route: "POST /sandboxes/" + s.id + "/snapshots"},
			request{route: "POST /sandboxes/" + s.id + "/timeout", body: object{"timeout": 1}},
			request{route: "GET /files?path=" + paths[0], sandbox: s.id})
	}
	for _, s := range victim.snapshots {
		if s.id != "" {
			requests = append(requests,
				request{route: "DELETE /templates/" + s.id},
				request{route: "POST /sandboxes", body: object{"templateID": s.id}})
		}
	}
	if len(requests) == 0 {
		return
	}
	r := requests[choice%len(requests)]
	c.do(r, "trespass by %s %s %v", r.route, r.sandbox, r.body)
	if !c.lost() && !strings.Contains(c.message(), "there is no") {
		c.violated("%s has found something: %v", c.what, c.answer)
	}
}
