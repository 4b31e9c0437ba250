package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// Images differ in the programs that add a user, and some have none. So the engine edits the files itself.

const (
	root       = "root"
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
	shadowFile = "/etc/shadow"
	// maxAccounts bounds each of those files.
	maxAccounts = 4 << 20
	firstID     = 1000
)

// readInto copies a sandbox's file to w.
func readInto(ctx context.Context, client workspace.Client, name string, w io.Writer) error {
	return workspace.Stream(ctx, client, wire.Download, &wire.PathRequest{Path: name}, func(chunk *wire.Chunk) error {
		_, err := w.Write(chunk.GetData())
		return err
	})
}

// accounts is the text of a file that has one account on each line, with colons between its fields.
type accounts struct{ bytes.Buffer }

func (a *accounts) Write(data []byte) (int, error) {
	if a.Len()+len(data) > maxAccounts {
		return 0, problem.Exhausted.Errorf("the image's list of accounts is above %d bytes", maxAccounts)
	}
	return a.Buffer.Write(data)
}

// readAccounts takes a file that does not exist for an empty one.
func readAccounts(ctx context.Context, client workspace.Client, name string) (*accounts, error) {
	a := &accounts{}
	return a, problem.NotFound.Ignore(readInto(ctx, client, name, a))
}

// find returns the fields of the account that has a name or a number, or nil.
func (a *accounts) find(account string) []string {
	for line := range strings.Lines(a.String()) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) > 2 && (fields[0] == account || fields[2] == account) {
			return fields
		}
	}
	return nil
}

// freeID returns the first number from firstID on that no account has.
func (a *accounts) freeID() string {
	taken := map[string]bool{}
	for line := range strings.Lines(a.String()) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 2 {
			taken[fields[2]] = true
		}
	}
	id := firstID
	for taken[strconv.Itoa(id)] {
		id++
	}
	return strconv.Itoa(id)
}

// with returns the text with one more account, which replaces any of its name.
func (a *accounts) with(fields ...string) string {
	var text strings.Builder
	for line := range strings.Lines(a.String()) {
		if !strings.HasPrefix(line, fields[0]+":") {
			text.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return text.String() + strings.Join(fields, ":") + "\n"
}

func writeText(ctx context.Context, client workspace.Client, name, text string) error {
	_, err := workspace.Upload(ctx, client, &wire.UploadRequest{Path: name}, strings.NewReader(text))
	return err
}

// homeOf returns the home of a user of a sandbox, or "" if there is no such user. A number needs no account.
func homeOf(ctx context.Context, client workspace.Client, user string) (string, error) {
	users, err := readAccounts(ctx, client, passwdFile)
	if err != nil {
		return "", err
	}
	fields := users.find(user)
	if len(fields) > 5 && path.IsAbs(fields[5]) && len(fields[5]) < 1024 {
		return strings.ToValidUTF8(fields[5], "?"), nil
	}
	if fields != nil || user == root || strings.Trim(user, "0123456789") == "" {
		return "/", nil
	}
	return "", nil
}

// addUser adds a user with a group and a home, and returns that home. It may be repeated after a failure.
func addUser(ctx context.Context, client workspace.Client, user, home string) (string, error) {
	if !api.IsAccountName(user) || strings.ContainsAny(home, ":\n") {
		return "", problem.Invalid.Errorf("no user %.60q with the home %.100q can be added to the image", user, home)
	}
	home = cmp.Or(home, "/home/"+user)
	var files [3]*accounts
	for i, name := range []string{passwdFile, groupFile, shadowFile} {
		var err error
		if files[i], err = readAccounts(ctx, client, name); err != nil {
			return "", err
		}
	}
	users, groups, shadow := files[0], files[1], files[2]
	uid := users.freeID()
	group := groups.find(user)
	if group == nil {
		group = []string{user, "x", groups.freeID(), ""}
		if err := writeText(ctx, client, groupFile, groups.with(group...)); err != nil {
			return "", err
		}
	}
	// Without a line here, PAM would keep the user from su and sudo.
	if shadow.Len() > 0 && shadow.find(user) == nil {
		if err := writeText(ctx, client, shadowFile, shadow.with(user, "*:::::::")); err != nil {
			return "", err
		}
	}
	if err := makeDir(ctx, client, home, uid+":"+group[2]); err != nil {
		return "", err
	}
	shell := "/bin/bash"
	if _, err := workspace.Call(ctx, client, wire.Stat, &wire.PathRequest{Path: shell}); err != nil {
		shell = "/bin/sh"
	}
	return home, writeText(ctx, client, passwdFile, users.with(user, "x", uid, group[2], "", home, shell))
}

// allowSudo lets a user run sudo without a password, also if that program is installed later. It
// puts the user in the group sudo too, whose members' calls may write any file.
func allowSudo(ctx context.Context, client workspace.Client, user string) error {
	groups, err := readAccounts(ctx, client, groupFile)
	if err != nil {
		return err
	}
	group := groups.find("sudo")
	if len(group) < 4 {
		group = []string{"sudo", "x", groups.freeID(), ""}
	}
	if !slices.Contains(strings.Split(group[3], ","), user) {
		group[3] = strings.TrimPrefix(group[3]+","+user, ",")
		if err := writeText(ctx, client, groupFile, groups.with(group...)); err != nil {
			return err
		}
	}
	// sudo passes over a file whose name has a dot.
	file := "/etc/sudoers.d/edera-" + strings.ReplaceAll(user, ".", "_")
	return writeText(ctx, client, file, fmt.Sprintf("%q ALL=(ALL:ALL) NOPASSWD: ALL\n", user))
}

// makeDir makes a directory for an owner, unless it exists.
func makeDir(ctx context.Context, client workspace.Client, dir, owner string) error {
	return workspace.Extract(ctx, client, &wire.ExtractRequest{Path: dir, Owner: owner}, strings.NewReader(""))
}
