package controller

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

// stalledCluster lists its ready nodes, but never answers the lookup that begins the call to one of them.
type stalledCluster struct {
	client.Client
	nodes int
}

func (c stalledCluster) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	var node corev1.Node
	node.Name = "stalled"
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	nodes := list.(*corev1.NodeList)
	for range c.nodes {
		nodes.Items = append(nodes.Items, node)
	}
	return nil
}

func (stalledCluster) Get(ctx context.Context, _ client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestMirrorGivesEachNodeItsOwnTimeout(t *testing.T) {
	// The mirror calls 32 nodes at once. The time of a further node starts with its turn.
	for nodes, want := range map[int]time.Duration{1: nodeTimeout, 32: nodeTimeout, 33: 2 * nodeTimeout} {
		synctest.Test(t, func(t *testing.T) {
			m := mirror{Backend: cluster.Backend{Client: stalledCluster{nodes: nodes}}}
			start := time.Now()
			err := m.send(t.Context(), capability.File{})
			if took := time.Since(start); took != want {
				t.Errorf("sending to %d nodes took %v, want %v", nodes, took, want)
			}
			message := fmt.Sprint(err)
			if !strings.HasPrefix(message, "node stalled: ") || !strings.Contains(message, "deadline") {
				t.Errorf("sending to %d nodes gives %v, want a timeout that names a node", nodes, err)
			}
		})
	}
}
