package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

const (
	devnode  = "bin/devnode"
	withNode = "packaging/devnode/with-node.sh"
)

// A runner runs parts one after another. They share a node for as long as they pass.
type runner struct {
	root string
	// stamps is the directory that has an empty file for each part and digest that has passed.
	stamps string
	// variant describes the settings that change what is tested, such as the kernel.
	variant string
	// run narrows each part to some of its tests.
	run   string
	force bool
	out   io.Writer
	// execute runs a command in root.
	execute executor

	built map[string]bool
	// node is what the runner has booted, and may give to the next part.
	node nodeKind
}

// A plan is a part with what was found out about it before anything was built.
type plan struct {
	part
	digest string
	steps  []step
	err    error
}

// runAll goes on after a failure, and returns a result for each part.
func (r *runner) runAll(ctx context.Context, parts []part) []result {
	r.built = map[string]bool{}
	// The digests come first, so that a file that is edited after the build cannot count as tested.
	var plans []plan
	for _, p := range parts {
		plans = append(plans, r.plan(ctx, p))
	}
	var results []result
	for _, p := range plans {
		results = append(results, r.runUnlessStamped(ctx, p))
	}
	if r.node != noNode {
		r.warn(r.discardNode(context.WithoutCancel(ctx), r.out))
	}
	return results
}

func (r *runner) plan(ctx context.Context, p part) plan {
	if r.run != "" && p.suite == lint {
		return plan{part: p, err: errors.New("it has no tests for RUN to pick")}
	}
	selected, err := p.selection(r.root, r.run)
	if err != nil {
		return plan{part: p, err: err}
	}
	if !p.suite.isTarget() && len(selected.inside) == 0 {
		return plan{part: p, err: fmt.Errorf("no test in %s matches %q", p.suite.dir, p.tests)}
	}
	digest, err := r.digest(ctx, p)
	return plan{p, digest, p.suite.steps(selected), err}
}

func (r *runner) runUnlessStamped(ctx context.Context, p plan) result {
	res := result{name: p.name, outcome: failed}
	if ctx.Err() != nil {
		res.outcome = notRun
		return res
	}
	if p.err != nil {
		res.note = p.err.Error()
		return res
	}
	stamp := filepath.Join(r.stamps, p.name+"-"+p.digest)
	if _, err := os.Stat(stamp); err == nil && !r.force && r.run == "" {
		res.outcome = passedBefore
		return res
	}
	fmt.Fprintf(r.out, "\n=== Part %s: %s\n", p.name, p.about)
	logs := filepath.Join("artifacts", p.name)
	if err := r.runLogged(ctx, p, filepath.Join(r.root, logs), &res); err != nil {
		fmt.Fprintf(r.out, "=== Part %s has failed: %v\n", p.name, err)
		res.note = "see " + logs
		// An earlier pass no longer speaks for these inputs. A mistyped RUN or an interrupt says nothing about them.
		if ctx.Err() == nil && !errors.Is(err, errNothingRan) {
			r.warn(os.RemoveAll(stamp))
		}
		return res
	}
	res.outcome = passed
	if r.run != "" {
		res.note = "not recorded: RUN picked only some tests"
	} else if err := r.record(ctx, p, stamp); err != nil {
		res.note = "not recorded: " + err.Error()
	}
	return res
}

func (r *runner) record(ctx context.Context, p plan, stamp string) error {
	now, err := r.digest(ctx, p.part)
	if err != nil {
		return err
	}
	if now != p.digest {
		return errors.New("its files changed during the run")
	}
	if err := os.MkdirAll(r.stamps, 0o755); err != nil {
		return err
	}
	return os.WriteFile(stamp, nil, 0o644)
}

// runLogged runs a part with a copy of its output in logs. After a failure it
// saves the node's logs there too, and discards the node.
func (r *runner) runLogged(ctx context.Context, p plan, logs string, res *result) error {
	if err := os.RemoveAll(logs); err != nil {
		return err
	}
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(logs, "output.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	out := io.MultiWriter(r.out, log)

	began := time.Now()
	err = r.setUp(ctx, p.part, out)
	res.setUp = time.Since(began)
	if err == nil {
		err = r.runSteps(ctx, p.steps, out)
		res.tests = time.Since(began) - res.setUp
	}
	if err != nil {
		ctx := context.WithoutCancel(ctx)
		if r.node != noNode {
			r.warn(r.execute(ctx, out, devnode, "logs", logs))
		}
		if !p.suite.isTarget() {
			r.warn(r.discardNode(ctx, out))
		}
	}
	return err
}

func (r *runner) runSteps(ctx context.Context, steps []step, out io.Writer) error {
	for _, s := range steps {
		if err := s.run(ctx, r.execute, out); err != nil {
			return err
		}
	}
	return nil
}

// setUp builds what a part needs, and gives it its kind of node.
func (r *runner) setUp(ctx context.Context, p part, out io.Writer) error {
	// A node that the runner has not booted is in an unknown state.
	reusable := r.node != noNode && p.node != noNode && (r.node == p.node || r.node.isOrdinary() && p.node.isOrdinary())
	if !reusable && !p.suite.isTarget() {
		if err := r.discardNode(ctx, out); err != nil {
			return err
		}
	}
	for _, target := range p.suite.build {
		if r.built[target] {
			continue
		}
		if err := r.execute(ctx, out, "make", target); err != nil {
			return err
		}
		r.built[target] = true
	}
	if p.node == noNode || p.node == r.node {
		return nil
	}
	r.node = p.node
	if p.node == realisticNode {
		return r.execute(ctx, out, devnode, "up", "--realistic")
	}
	// The script boots the node and sets the size of its pool.
	if err := r.execute(ctx, out, "env", "KEEP=1", withNode, "true"); err != nil {
		return err
	}
	switch p.node {
	case suitesNode:
		return r.execute(ctx, out, devnode, "up", "--suites")
	case clusterNode:
		return r.execute(ctx, out, devnode, "up", "--kubernetes")
	default:
		return nil
	}
}

func (r *runner) discardNode(ctx context.Context, out io.Writer) error {
	r.node = noNode
	return r.execute(ctx, out, devnode, "down")
}

func (r *runner) warn(err error) {
	if err != nil {
		fmt.Fprintln(r.out, "parts:", err)
	}
}
