package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/sandbox/client"
	"github.com/edera-shim/edera/sandbox/tunnel"
)

func previewURL() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "url SANDBOX PORT",
		Short: "Print a URL with which a browser can open a port, or revoke such URLs",
		Long: `Print a URL with which any browser can open a port of a sandbox, until it expires.
With --revoke, void the URLs of PORT or, without a PORT, of all ports.`,
		Example:           "  edera sandbox url dev 3000 --ttl 15m",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: complete(sandboxNames),
	}
	ttl := seconds(3600)
	cmd.Flags().Var(&ttl, "ttl", "how long the URL lasts")
	revoke := cmd.Flags().Bool("revoke", false, "void the URLs that have been made so far")
	cmd.MarkFlagsMutuallyExclusive("ttl", "revoke")
	format := ui.FormatFlag(cmd)
	return onRun(cmd, func(ctx context.Context, s session, args []string) (err error) {
		var port uint16
		if len(args) > 1 {
			if port, err = parsePort(args[1]); err != nil {
				return err
			}
		}
		if *revoke {
			return s.RevokePreviews(ctx, args[0], port)
		}
		if port == 0 {
			return errors.New("a URL needs a port")
		}
		preview, err := s.Preview(ctx, args[0], port, int64(ttl))
		if err != nil {
			return err
		}
		return format.Print(s.out, preview, [][]string{{preview.URL}})
	})
}

func forward() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward SANDBOX [LOCAL:]PORT",
		Short: "Forward a local TCP port to a sandbox's",
		Long: `Listen on a TCP port of this machine's loopback, print its address, and forward
each connection to a port of the sandbox until you interrupt this. LOCAL is the
same as PORT by default, and 0 picks a free one.`,
		Example:           "  edera sandbox forward dev 15432:5432",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: complete(sandboxNames),
	}
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		local, port, err := parsePorts(args[1])
		if err != nil {
			return err
		}
		// The id stays with this sandbox, even if another takes its name.
		sandbox, err := s.Get(ctx, args[0])
		if err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(int(local)))
		if err != nil {
			return err
		}
		fmt.Fprintln(s.out, listener.Addr())
		return s.forward(ctx, listener, s.Inside(sandbox.ID, ""), port)
	})
}

func parsePorts(text string) (local, port uint16, err error) {
	first, second, both := strings.Cut(text, ":")
	if !both {
		second = first
	}
	if port, err = parsePort(second); err != nil || first == "0" {
		return 0, port, err
	}
	local, err = parsePort(first)
	return local, port, err
}

func (s session) forward(ctx context.Context, listener net.Listener, in client.Inside, port uint16) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		connections.Go(func() {
			socket, err := in.Dial(ctx, port)
			if err != nil {
				s.progress.Say("a connection has failed: %s", printable.Text(err.Error()))
				tunnel.Reset(conn)
				return
			}
			_ = tunnel.Join(ctx, socket, conn) // The local program learns of a failure by a reset.
		})
	}
}
