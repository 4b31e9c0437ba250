// Package rpc has the settings that the node's clients and servers have in common.
package rpc

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// MaxMessage is the size of the largest gRPC message that containerd accepts.
const MaxMessage = 16 << 20

// Dial returns a gRPC client for a Unix socket. The client connects on first use, and
// reconnects soon after the server restarts.
func Dial(socket string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	retry := backoff.DefaultConfig
	retry.BaseDelay = 100 * time.Millisecond
	retry.MaxDelay = time.Second
	options = append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessage)))
	return grpc.NewClient("unix://"+socket, options...)
}
