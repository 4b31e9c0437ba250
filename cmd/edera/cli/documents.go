package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/document"
)

// filesFlag adds the flag -f of an "apply".
func filesFlag(cmd *cobra.Command) *[]string {
	paths := cmd.Flags().StringArrayP("filename", "f", nil,
		"a YAML or JSON file, a directory of them, or - for standard input (can be repeated)")
	_ = cmd.MarkFlagRequired("filename") // This fails only for an unknown flag.
	return paths
}

// readFiles calls parse with the text of each file that -f has named, in order.
func readFiles(cmd *cobra.Command, paths []string, parse func(text []byte) error) error {
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return err
		}
		for _, file := range files {
			text, err := readFile(cmd, file)
			if err == nil {
				err = parse(text)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
		}
	}
	return nil
}

// filesAt lists the YAML and JSON files of a directory. Any other path stands for itself.
func filesAt(path string) (files []string, err error) {
	if info, _ := os.Stat(path); path == "-" || info == nil || !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s: the directory has no .yaml, .yml or .json file", path)
	}
	return files, nil
}

// readFile reads a file, or standard input for "-".
func readFile(cmd *cobra.Command, path string) ([]byte, error) {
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
