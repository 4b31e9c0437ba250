package remote

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/sandbox/client"
)

// A source lists the words that may stand at one place of a command line.
type source func(context.Context, *client.Client) ([]string, error)

// plainWord matches what a shell can be given without harm.
var plainWord = regexp.MustCompile(`^[\w.:/-]+$`)

// complete offers the words of one source for each argument in turn.
func complete(sources ...source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		c, err := connect()
		if err != nil || len(args) >= len(sources) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		words, _ := sources[len(args)](ctx, c) // A shell has no place for an error.
		return slices.DeleteFunc(words, func(word string) bool { return !plainWord.MatchString(word) }), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeEach offers the words of a source for any number of arguments.
func completeEach(from source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, begun string) ([]string, cobra.ShellCompDirective) {
		return complete(from)(cmd, nil, begun)
	}
}

func sandboxNames(ctx context.Context, c *client.Client) (words []string, _ error) {
	all, err := c.List(ctx)
	for _, s := range all {
		words = append(words, s.ID, s.Name)
	}
	return words, err
}

func snapshotNames(ctx context.Context, c *client.Client) (words []string, _ error) {
	all, err := c.Snapshots(ctx)
	for _, s := range all {
		words = append(append(words, s.ID), s.Names...)
	}
	return words, err
}

func sourceNames(ctx context.Context, c *client.Client) ([]string, error) {
	templates, err := c.Templates(ctx)
	if err != nil {
		return nil, err
	}
	snapshots, err := snapshotNames(ctx, c)
	return append(templates, snapshots...), err
}
