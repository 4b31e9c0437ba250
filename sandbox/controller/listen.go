package controller

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/log"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

// listenEvery is how soon the controller listens to a node that has become ready, or whose call has ended.
const listenEvery = 2 * time.Second

// listen keeps a call open to each node that is ready, and answers the questions of its shims, until ctx ends.
func (k states) listen(ctx context.Context) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	var open sync.Map
	for {
		var nodes corev1.NodeList
		// The list comes from the cache, which fails only while it is stopping.
		_ = k.Client.List(ctx, &nodes, client.MatchingLabels{api.RuntimeLabel: "true"}, client.UnsafeDisableDeepCopy)
		for i := range nodes.Items {
			node := nodeapi.Client{Name: nodes.Items[i].Name, Address: cluster.Address(&nodes.Items[i]), Credentials: k.Credentials}
			if node.Address == "" {
				continue
			}
			if _, already := open.LoadOrStore(node.Name, true); !already {
				calls.Go(func() {
					defer open.Delete(node.Name)
					k.listenTo(ctx, node)
				})
			}
		}
		select {
		case <-time.After(listenEvery):
		case <-ctx.Done():
			return nil
		}
	}
}

func (k states) listenTo(ctx context.Context, node nodeapi.Client) {
	err := node.Consult(ctx, func(ctx context.Context, q consult.Question) consult.Answer { return k.answer(ctx, node.Name, q) })
	// Whatever else calls the node reports that it is unavailable.
	if ctx.Err() == nil && problem.Unavailable.Ignore(err) != nil {
		log.G(ctx).WithError(err).Warnf("answer the questions of the node %s", node.Name)
	}
}
