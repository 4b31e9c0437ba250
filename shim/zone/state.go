package zone

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/shim/plan"
)

// startPatience is how long a pod waits for its state. The kubelet then tries again, and shows the reason.
const startPatience = time.Minute

// findState tells the plan of a pod with plan.OnStop which state the pod goes on from.
func (s *site) findState(ctx context.Context, p *plan.Plan) error {
	switch {
	case !p.OnStop:
		return nil
	case s.Snapshots().Has(p.Pod.Namespace, p.SuspendTo):
		// Under a kubelet, this very pod was suspended, as when its node shut down.
		return p.GoOnFrom(p.SuspendTo)
	case !p.Kubelet():
		return p.GoOnFrom("")
	}
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	answer, err := s.question(ctx, p, consult.Start, "")
	if err == nil && answer.Verdict != consult.Yes {
		err = fmt.Errorf("%s: %w", answer.Reason, errdefs.ErrFailedPrecondition)
	}
	if err != nil {
		return fmt.Errorf("a pod with %s cannot start: %w", plan.OnStop, err)
	}
	return p.GoOnFrom(answer.Resume)
}

// Ask asks the cluster's controller about the zone's pod.
func (z *Zone) Ask(ctx context.Context, topic consult.Topic, container string) (consult.Answer, error) {
	return z.question(ctx, z.Plan(), topic, container)
}

func (s *site) question(ctx context.Context, p *plan.Plan, topic consult.Topic, container string) (consult.Answer, error) {
	return consult.Ask(ctx, s.node.Sockets, s.node.Config, consult.Question{
		Topic:     topic,
		Namespace: p.Pod.Namespace,
		Name:      cmp.Or(p.StandbyName, p.Pod.Name),
		UID:       p.Config.GetMetadata().GetUid(),
		Container: container,
	})
}
