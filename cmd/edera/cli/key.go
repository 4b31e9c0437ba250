package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/document"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
)

func (a *app) key() *cobra.Command {
	cmd := ui.Group("key", "Manage the API keys of the gateway")
	remove := removeResources[api.APIKey](a, "Revoke API keys, and the tokens that were issued through them")
	cmd.AddCommand(a.createKey(), a.listKeys(), remove)
	return cmd
}

func (a *app) createKey() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create an API key and print it",
		Long: `Create an API key and print it. Only a digest is stored, so the key cannot be
shown again. The key can use all sandboxes and snapshots of its namespace.`,
		Example: `  export EDERA_API_KEY=$(edera key create first)
  edera -n team key create ci --max-sandboxes 10 --manifest ci.json`,
		Args: cobra.ExactArgs(1),
	}
	key := &api.APIKey{}
	key.SetGroupVersionKind(api.GroupVersion.WithKind("APIKey"))
	spec := &key.Spec
	flags := cmd.Flags()
	flags.Int32Var(&spec.MaxSandboxes, "max-sandboxes", 100,
		"the most sandboxes that the key may have, not counting suspended and failed ones")
	flags.Int32Var(&spec.MaxForkCount, "max-fork-count", api.MaxForkCount,
		"the most sandboxes that one fork may create")
	flags.StringVar((*string)(&spec.MaxSnapshotBytes), "max-snapshot-bytes", "50Gi",
		"the most disk space for the key's snapshots and suspended sandboxes")
	flags.StringVar((*string)(&spec.MaxUploadBytes), "max-upload-bytes", "1Gi",
		"the most data that one request may send to a sandbox")
	manifest := flags.String("manifest", "",
		"write the APIKey resource to this new `file` for kubectl, instead of storing it on this node")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		key.Namespace = a.namespace
		key.Name = args[0]
		if err := checkKey(key); err != nil {
			return err
		}
		text := apikey.New(key)
		if *manifest != "" {
			err = writeManifest(*manifest, key)
		} else {
			err = a.resources().Create(cmd.Context(), key)
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), text)
		return nil
	}
	return cmd
}

func checkKey(key *api.APIKey) error {
	spec := key.Spec
	for _, name := range []string{key.Namespace, key.Name} {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%.70q is not a name of up to 63 lower-case letters, digits and dashes", name)
		}
	}
	if spec.MaxSandboxes < 1 || spec.MaxForkCount < 1 || spec.MaxForkCount > api.MaxForkCount {
		return fmt.Errorf("--max-sandboxes must be at least 1, and --max-fork-count from 1 to %d", api.MaxForkCount)
	}
	if fault := cmp.Or(
		checkLimit("--max-snapshot-bytes", spec.MaxSnapshotBytes),
		checkLimit("--max-upload-bytes", spec.MaxUploadBytes),
	); fault != nil {
		return fault
	}
	return nil
}

func checkLimit(flag string, size api.Size) *document.Fault {
	if size.Or(0) == 0 {
		return cmp.Or(size.Check(flag), document.At(flag, "the size must be above zero"))
	}
	return nil
}

func writeManifest(path string, key *api.APIKey) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = json.NewEncoder(f).Encode(key)
	return errors.Join(err, f.Close())
}

// keyInfo is a row of "edera key ls". Programs rely on its JSON.
type keyInfo struct {
	Name             string    `json:"name"`
	Namespace        string    `json:"namespace"`
	MaxSandboxes     int32     `json:"maxSandboxes"`
	MaxForkCount     int32     `json:"maxForkCount"`
	MaxSnapshotBytes api.Size  `json:"maxSnapshotBytes"`
	MaxUploadBytes   api.Size  `json:"maxUploadBytes"`
	Created          time.Time `json:"created"`
}

func (a *app) listKeys() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the API keys of the namespace and their limits", Args: cobra.NoArgs}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var list api.APIKeyList
		if err := a.resources().List(cmd.Context(), a.namespace, &list); err != nil {
			return err
		}
		infos := []keyInfo{}
		rows := [][]string{strings.Fields("NAME SANDBOXES FORK SNAPSHOTS UPLOAD AGE")}
		for _, k := range list.Items {
			info := keyInfo{
				Name:             k.Name,
				Namespace:        k.Namespace,
				MaxSandboxes:     k.Spec.MaxSandboxes,
				MaxForkCount:     k.Spec.MaxForkCount,
				MaxSnapshotBytes: k.Spec.MaxSnapshotBytes,
				MaxUploadBytes:   k.Spec.MaxUploadBytes,
				Created:          k.CreationTimestamp.Time,
			}
			infos = append(infos, info)
			rows = append(rows, []string{
				info.Name, fmt.Sprint(info.MaxSandboxes), fmt.Sprint(info.MaxForkCount),
				string(info.MaxSnapshotBytes), string(info.MaxUploadBytes), ui.Age(info.Created),
			})
		}
		return format.Print(cmd.OutOrStdout(), infos, rows)
	}
	return cmd
}
