package channel

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/internal/printable"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// Method is a method expression of the agent, such as agent.AgentService.Start.
type Method[Req, Resp any] func(agent.AgentService, context.Context, Req) (Resp, error)

// Call runs a method exactly once. It continues when ctx is cancelled, because the caller could not
// otherwise know what has happened in the zone.
func Call[Req, Resp any](ctx context.Context, c *Channel, method Method[Req, Resp], req Req) (Resp, error) {
	return CallWithin(ctx, callTimeout, c, method, req)
}

// CallWithin is Call with a time limit of its own.
func CallWithin[Req, Resp any](
	ctx context.Context, limit time.Duration, c *Channel, method Method[Req, Resp], req Req,
) (Resp, error) {
	ctx, cancel := within(context.WithoutCancel(ctx), limit)
	defer cancel()
	return CallUntil(ctx, c, method, req)
}

// CallUntil is Call for a caller that keeps the time itself. It gives up when ctx ends.
func CallUntil[Req, Resp any](ctx context.Context, c *Channel, method Method[Req, Resp], req Req) (Resp, error) {
	c.mu.Lock()
	c.calls++
	number := c.calls
	c.open[number] = true
	floor := slices.Min(slices.Collect(maps.Keys(c.open)))
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, number)
	}()

	return send(ctx, c, ttrpc.MD{
		agent.CallKey:  {strconv.FormatUint(number, 10)},
		agent.FloorKey: {strconv.FormatUint(floor, 10)},
	}, method, req)
}

// Query runs a method that changes nothing and answers at once.
func Query[Req, Resp any](ctx context.Context, c *Channel, method Method[Req, Resp], req Req) (Resp, error) {
	ctx, cancel := within(ctx, callTimeout)
	defer cancel()
	return Poll(ctx, c, method, req)
}

// Poll runs a method that is safe to repeat, for as long as ctx allows.
func Poll[Req, Resp any](ctx context.Context, c *Channel, method Method[Req, Resp], req Req) (Resp, error) {
	return send(ctx, c, ttrpc.MD{}, method, req)
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	cause := fmt.Errorf("the zone did not answer within %v: %w", limit, context.DeadlineExceeded)
	return context.WithTimeoutCause(ctx, limit, cause)
}

// send makes a call, and repeats it on a new connection each time that the connection breaks.
func send[Req, Resp any](
	caller context.Context, c *Channel, md ttrpc.MD, method Method[Req, Resp], req Req,
) (none Resp, _ error) {
	// The call uses a new context, so that the zone sees neither the caller's metadata nor its deadline.
	md.Set(agent.EpochKey, c.epoch)
	ctx, cancel := context.WithCancelCause(ttrpc.WithMetadata(c.closed, md))
	defer cancel(nil)
	defer context.AfterFunc(caller, func() { cancel(context.Cause(caller)) })()

	var conn *connection
	for {
		var err error
		if conn, err = c.connection(ctx, conn); err != nil {
			return none, err
		}
		resp, err := method(conn, ctx, req)
		_, answered := status.FromError(err)
		if answered {
			c.answers.Add(1)
		}
		switch {
		case err == nil:
			return resp, nil
		case ctx.Err() != nil:
			return none, context.Cause(ctx)
		case answered:
			return none, fromGuest(err, req)
		}
		conn.client.Close()
	}
}

// fromGuest converts the untrusted zone's error for a request. It keeps only a bounded, printable
// message, and whether the request's process is gone.
func fromGuest(err error, request any) error {
	s := status.Convert(err)
	message := printable.Line(s.Message(), 1024)
	// ttrpc also uses this code for any file that the agent misses.
	if s.Code() == codes.NotFound && needsProcess(request) {
		return fmt.Errorf("%s: %w", message, errdefs.ErrNotFound)
	}
	return fmt.Errorf("in the zone: %s", message)
}

// needsProcess reports whether a request refers to a process that the zone should already have.
func needsProcess(request any) bool {
	_, hasHandle := request.(interface{ GetHandle() uint32 })
	_, creates := request.(*agent.CreateRequest)
	return hasHandle && !creates
}
