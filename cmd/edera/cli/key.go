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

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
)

func (a *app) key() *cobra.Command {
	cmd := group("key", "Say who may use the gateway")
	cmd.AddCommand(a.createKey(), a.listKeys(), removeResources[api.APIKey](a, "Revoke keys, with the tokens that came from them"))
	return cmd
}

func (a *app) createKey() *cobra.Command {
	cmd := &cobra.Command{Use: "create NAME", Short: "Make a key for the namespace, and print it this once", Args: cobra.ExactArgs(1)}
	key := &api.APIKey{}
	key.SetGroupVersionKind(api.GroupVersion.WithKind("APIKey"))
	flags, spec := cmd.Flags(), &key.Spec
	flags.Int32Var(&spec.MaxSandboxes, "max-sandboxes", 100, "how many it may have, suspended ones too")
	flags.Int32Var(&spec.MaxForkCount, "max-fork-count", api.MaxForkCount, "how many one fork may make")
	flags.StringVar((*string)(&spec.MaxSnapshotBytes), "max-snapshot-bytes", "50Gi", "what its snapshots and suspended sandboxes may take")
	flags.StringVar((*string)(&spec.MaxUploadBytes), "max-upload-bytes", "1Gi", "what one request to a sandbox may carry")
	manifest := flags.String("manifest", "", "write the key's resource to this new `file`, for kubectl, and not to this node")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		key.Namespace, key.Name = a.namespace, args[0]
		if err := checkKey(key); err != nil {
			return err
		}
		text := apikey.New(key)
		if *manifest != "" {
			err = writeManifest(*manifest, key)
		} else {
			err = a.resources().Create(cmd.Context(), key)
		}
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), text)
		}
		return err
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
	if fault := cmp.Or(cmp.Or(spec.MaxSnapshotBytes, "none").Check("--max-snapshot-bytes"), cmp.Or(spec.MaxUploadBytes, "none").Check("--max-upload-bytes")); fault != nil {
		return fault
	}
	return nil
}

func writeManifest(path string, key *api.APIKey) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(f).Encode(key), f.Close())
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
	cmd := &cobra.Command{Use: "ls", Short: "List the keys of the namespace, with their limits", Args: cobra.NoArgs}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var list api.APIKeyList
		if err := a.resources().List(cmd.Context(), a.namespace, &list); err != nil {
			return err
		}
		infos, rows := []keyInfo{}, [][]string{strings.Fields("NAME SANDBOXES FORK SNAPSHOTS UPLOAD AGE")}
		for _, k := range list.Items {
			s := k.Spec
			infos = append(infos, keyInfo{k.Name, k.Namespace, s.MaxSandboxes, s.MaxForkCount, s.MaxSnapshotBytes, s.MaxUploadBytes, k.CreationTimestamp.Time})
			rows = append(rows, []string{k.Name, fmt.Sprint(s.MaxSandboxes), fmt.Sprint(s.MaxForkCount), string(s.MaxSnapshotBytes), string(s.MaxUploadBytes), age(k.CreationTimestamp.Time)})
		}
		return format.print(cmd.OutOrStdout(), infos, rows)
	}
	return cmd
}
