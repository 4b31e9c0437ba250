package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/document"
)

// readDocuments reads the file of an "apply", which is standard input for "-".
func readDocuments(cmd *cobra.Command, path string) ([]byte, error) {
	input := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		defer f.Close()
		input = f
	}
	return io.ReadAll(io.LimitReader(input, document.MaxFile+1))
}

func (a *app) checkNamespace(cmd *cobra.Command, namespace, name string) error {
	if namespace != a.namespace && cmd.Flags().Changed("namespace") {
		return fmt.Errorf("%s/%s is not in the namespace %s that -n gives", namespace, name, a.namespace)
	}
	return nil
}
