// Package consult lets a shim ask the cluster's controller for what CRI does not say about a pod.
//
// A node cannot call the controller. So the controller keeps a call to edera-node open, and
// edera-node listens for questions for as long as that call lasts. Each connection carries one
// Question and one Answer, as JSON.
package consult

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
)

const (
	// Promptly is the time within which the controller answers, if only with Wait.
	Promptly = 5 * time.Second
	// patience is how long a shim waits for one answer.
	patience = 3 * Promptly
	// pause separates a Wait from the next question.
	pause      = 500 * time.Millisecond
	maxMessage = 64 << 10
)

// Topic is what a question is about.
type Topic string

// The topics.
const (
	// Start asks whether a pod that keeps its state may start, and from which snapshot.
	Start Topic = "start"
	// Signal asks whether a stop signal ends the whole pod. If the verdict is No, the kubelet only
	// means to restart the container.
	Signal Topic = "signal"
	// Saved asks whether the containers of a pod that was suspended at its stop may exit. The node
	// may be removed as soon as they have.
	Saved Topic = "saved"
)

// Question is about one pod of a kubelet.
type Question struct {
	Topic     Topic  `json:"topic"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
	// Container names the container that has got the signal.
	Container string `json:"container,omitempty"`
}

// Verdict is the controller's decision.
type Verdict string

// The verdicts.
const (
	Yes Verdict = "yes"
	No  Verdict = "no"
	// Wait means that the controller is at work, and must be asked again.
	Wait Verdict = "wait"
)

// Answer is the reply to a Question.
type Answer struct {
	Verdict Verdict `json:"verdict"`
	// Reason is a clause that explains a No or a Wait.
	Reason string `json:"reason,omitempty"`
	// Resume names the snapshot that a starting pod goes on from. It is empty if there is none.
	Resume string `json:"resume,omitempty"`
}

// An Answerer answers one question. It is called concurrently.
type Answerer func(context.Context, Question) Answer

// ErrSilent is in the error of Ask if no controller has answered.
var ErrSilent = fmt.Errorf("the cluster's edera-controller does not answer: %w", errdefs.ErrUnavailable)

// The socket's name has the version of what is spoken there.
func socket(c config.Config) string { return filepath.Join(c.StateDir, "consult1.sock") }

// Ask repeats a question until the verdict is Yes or No.
func Ask(ctx context.Context, sockets host.Sockets, c config.Config, q Question) (Answer, error) {
	waiting := ErrSilent
	for {
		answer, err := askOnce(ctx, sockets, c, q)
		switch {
		case err != nil && ctx.Err() != nil:
			return Answer{}, waiting
		case err != nil:
			return Answer{}, fmt.Errorf("%w (%v)", ErrSilent, err) //nolint:errorlint // Only ErrSilent gives the class.
		case answer.Verdict != Wait:
			return answer, nil
		}
		waiting = fmt.Errorf("%s: %w", answer.Reason, errdefs.ErrUnavailable)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return Answer{}, waiting
		}
	}
}

func askOnce(ctx context.Context, sockets host.Sockets, c config.Config, q Question) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := sockets.Dial(ctx, socket(c))
	if err != nil {
		return answer, err
	}
	defer closeAt(ctx, conn)()
	if err := json.NewEncoder(conn).Encode(q); err != nil {
		return answer, err
	}
	err = json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&answer)
	return answer, err
}

// closeAt closes c when ctx ends or the returned function is called.
func closeAt(ctx context.Context, c io.Closer) func() {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	return func() {
		stop()
		c.Close()
	}
}

// Serve passes the shims' questions to answer until ctx ends. Only one may run on a node at a time.
func Serve(ctx context.Context, sockets host.Sockets, c config.Config, answer Answerer) error {
	if err := os.MkdirAll(c.StateDir, 0o700); err != nil {
		return err
	}
	if err := os.Remove(socket(c)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	listener, err := sockets.Listen(ctx, socket(c))
	if err != nil {
		return err
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	defer closeAt(ctx, listener)()
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil && err != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return err
		}
		replies.Go(func() { reply(ctx, conn, answer) })
	}
}

// reply reports no failure, since the shim sees that its connection has ended.
func reply(ctx context.Context, conn net.Conn, answer Answerer) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer closeAt(ctx, conn)()
	var q Question
	if json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&q) != nil {
		return
	}
	if result := answer(ctx, q); ctx.Err() == nil {
		_ = json.NewEncoder(conn).Encode(result)
	}
}
