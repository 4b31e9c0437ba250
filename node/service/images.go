package service

import (
	"context"
	"strings"

	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
)

// Inspect implements nodeapi.Node.
func (s *Service) Inspect(ctx context.Context, image string) (nodeapi.ImageConfig, error) {
	containerd, err := criclient.Connect(s.Machine, s.Config.ContainerdAddress)
	if err != nil {
		return nodeapi.ImageConfig{}, err
	}
	defer containerd.Close()
	config, err := containerd.ImageConfig(ctx, image)
	result := nodeapi.ImageConfig{User: config.User, Workdir: config.WorkingDir}
	for _, variable := range config.Env {
		if home, ok := strings.CutPrefix(variable, "HOME="); ok {
			result.Home = home
		}
	}
	return result, err
}
