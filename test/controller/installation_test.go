package controller

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
)

var helmDir = flag.String("helm", "", `the directory that "bin/devnode helm" prints; by default it is asked`)

const chartDir = "../../packaging/kubernetes"

// An installation is an API server on which a test runs Helm and kubectl. Nothing runs the chart's pods.
type installation struct {
	plane
	t *testing.T
}

func newInstallation(t *testing.T) installation {
	i := installation{start(t), t}
	if *helmDir == "" {
		*helmDir = i.run("", "../../bin/devnode", "helm")
	}
	i.kubectl("delete", "runtimeclass/edera") // The chart has its own.
	return i
}

// in returns the installation for a subtest.
func (i installation) in(t *testing.T) installation {
	i.TB, i.t = t, t
	return i
}

func (i installation) try(stdin string, argv ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(i.Context(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+i.dir+"/kubeconfig", "KUBECACHEDIR="+i.dir+"/cache")
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", argv, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (i installation) run(stdin string, argv ...string) string {
	i.Helper()
	return assert.Must(i.try(stdin, argv...))(i)
}

func (i installation) tryKubectl(stdin string, args ...string) (string, error) {
	return i.try(stdin, append([]string{filepath.Join(*programs, "kubectl")}, args...)...)
}

func (i installation) kubectl(args ...string) string {
	i.Helper()
	return assert.Must(i.tryKubectl("", args...))(i)
}

func (i installation) apply(format string, args ...any) {
	i.Helper()
	assert.Must(i.tryKubectl(fmt.Sprintf(format, args...), "apply", "-f", "-"))(i)
}

func (i installation) helm(args ...string) string {
	i.Helper()
	return i.run("", append([]string{filepath.Join(*helmDir, "helm"), "-n", "edera"}, args...)...)
}

// install installs or upgrades a chart, without its hooks.
func (i installation) install(chart string) {
	i.Helper()
	i.helm("upgrade", "--install", "edera", chart, "--create-namespace", "--no-hooks", "--skip-crds",
		"--set", "image.repository=images.test")
}

// kubeconfigOf returns a file with which a program has only the rights of one of the chart's accounts.
func (i installation) kubeconfigOf(account string) string {
	config := assert.Must(clientcmd.LoadFromFile(i.dir + "/kubeconfig"))(i)
	for _, user := range config.AuthInfos {
		user.Impersonate = "system:serviceaccount:edera:" + account
	}
	path := filepath.Join(i.dir, account+".kubeconfig")
	i.check(clientcmd.WriteToFile(*config, path))
	return path
}

func (i installation) eventually(what string, done func() bool) {
	i.Helper()
	i.check(poll.Until(i.Context(), 3*time.Minute, what, func() (bool, error) { return done(), nil }))
}
