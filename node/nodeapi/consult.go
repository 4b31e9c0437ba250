package nodeapi

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/edera-shim/edera/host/consult"
	api "github.com/edera-shim/edera/proto/node/v1"
)

// maxQuestions bounds the questions of one node that are answered at once, since each costs the cluster requests.
const maxQuestions = 64

// Consult answers the questions of the node's shims, until ctx ends or the call breaks.
func (c Client) Consult(ctx context.Context, answer consult.Answerer) error {
	l, err := c.connect(ctx)
	if err != nil {
		return c.explain(ctx, err)
	}
	defer l.close()
	var answers sync.WaitGroup
	defer answers.Wait()
	stream, err := l.Consult(ctx)
	if err != nil {
		return c.explain(ctx, err)
	}
	places := make(chan struct{}, maxQuestions)
	var sending sync.Mutex
	for {
		q, err := stream.Recv()
		if err != nil {
			return c.explain(ctx, err)
		}
		places <- struct{}{}
		answers.Go(func() {
			defer func() { <-places }()
			a := answer(stream.Context(), consult.Question{
				Topic: consult.Topic(q.GetTopic()), Namespace: q.GetPod().GetNamespace(), Name: q.GetPod().GetName(),
				UID: q.GetUid(), Container: q.GetContainer(),
			})
			sending.Lock()
			defer sending.Unlock()
			// Recv reports why the stream has failed.
			_ = stream.Send(&api.Answer{Id: q.GetId(), Verdict: string(a.Verdict), Reason: a.Reason, Resume: a.Resume})
		})
	}
}

func (h handlers) Consult(stream api.Node_ConsultServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	relay := &questions{stream: stream}
	// This ends soon after the handler, which ends the stream.
	go func() {
		defer cancel()
		relay.receive()
	}()
	return h.node.Consult(ctx, relay.ask)
}

// questions passes the questions of shims to the controller, and matches the answers with them.
type questions struct {
	stream  api.Node_ConsultServer
	lastID  atomic.Uint64
	sending sync.Mutex
	// open has a channel for each question that awaits its answer, by its id.
	open sync.Map
}

func (r *questions) ask(ctx context.Context, q consult.Question) consult.Answer {
	id := r.lastID.Add(1)
	answered := make(chan *api.Answer, 1)
	r.open.Store(id, answered)
	defer r.open.Delete(id)
	r.sending.Lock()
	// A failure of the stream also ends ctx.
	_ = r.stream.Send(&api.Question{
		Id: id, Topic: string(q.Topic), Pod: &api.Name{Namespace: q.Namespace, Name: q.Name}, Uid: q.UID, Container: q.Container,
	})
	r.sending.Unlock()
	select {
	case a := <-answered:
		return consult.Answer{Verdict: consult.Verdict(a.GetVerdict()), Reason: a.GetReason(), Resume: a.GetResume()}
	case <-ctx.Done():
		return consult.Answer{}
	}
}

func (r *questions) receive() {
	for {
		a, err := r.stream.Recv()
		if err != nil {
			return
		}
		if answered, ok := r.open.LoadAndDelete(a.GetId()); ok {
			answered.(chan *api.Answer) <- a
		}
	}
}
