package workspace

import (
	"errors"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/problem"
)

// An account is whom a call acts as.
type account struct {
	name string
	// home is that of the passwd entry. It is empty if there is none.
	home string
	// credential is nil for our own user.
	credential *syscall.Credential
	// admin is true for a member of the group sudo. As in E2B, its calls may read and write any file.
	admin bool
}

func number(id string) uint32 {
	n, _ := strconv.ParseUint(id, 10, 32) // Package user has checked it.
	return uint32(n)
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 31)
	return err == nil
}

// lookUp finds the account for USER or USER:GROUP, each of which is a name or a number.
func lookUp(text string) (account, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	u, err := findUser(name)
	if err != nil {
		return account{}, problem.Invalid.Errorf("the image has no user %.60q", name)
	}
	a := account{name: u.Username, home: u.HomeDir}
	if u.Uid == "0" && !hasGroup {
		return a, nil
	}
	a.credential = &syscall.Credential{Uid: number(u.Uid), Gid: number(u.Gid)}
	if hasGroup {
		a.credential.Gid, err = findGroup(group)
		return a, err
	}
	groups, _ := u.GroupIds() // An image need not have /etc/group.
	for _, group := range groups {
		a.credential.Groups = append(a.credential.Groups, number(group))
	}
	if sudo, err := user.LookupGroup("sudo"); err == nil {
		a.admin = slices.Contains(groups, sudo.Gid)
	}
	return a, nil
}

// findUser needs no passwd entry for root, or for a number.
func findUser(name string) (*user.User, error) {
	if name == "" || name == "root" {
		name = "0"
	}
	if !isNumber(name) {
		return user.Lookup(name)
	}
	if u, err := user.LookupId(name); err == nil {
		return u, nil
	}
	if name == "0" {
		return &user.User{Username: "root", Uid: name, Gid: name}, nil
	}
	return &user.User{Username: name, Uid: name, Gid: name}, nil
}

func findGroup(name string) (uint32, error) {
	if isNumber(name) {
		return number(name), nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, problem.Invalid.Errorf("the image has no group %.60q", name)
	}
	return number(group.Gid), nil
}

func (a account) uid() uint32 {
	if a.credential == nil {
		return 0
	}
	return a.credential.Uid
}

// give makes the account the owner of a file that we have made, by a function such as os.Lchown.
func (a account) give(chown func(name string, uid, gid int) error, name string) error {
	if a.credential == nil {
		return nil
	}
	return chown(name, int(a.credential.Uid), int(a.credential.Gid))
}

// act runs fn with the account's rights to files.
func (a account) act(fn func() error) error {
	if a.credential == nil {
		return fn()
	}
	var groups []int
	for _, group := range a.credential.Groups {
		groups = append(groups, int(group))
	}
	// These three change the calling thread alone.
	return nsenter.Do(func() error {
		groupsErr := unix.Setgroups(groups)
		groupErr := unix.Setfsgid(int(a.credential.Gid))
		userErr := unix.Setfsuid(int(a.credential.Uid))
		if err := errors.Join(groupsErr, groupErr, userErr); err != nil {
			return err
		}
		if a.admin {
			if err := regainFileRights(); err != nil {
				return err
			}
		}
		return fn()
	})
}

// regainFileRights gives the calling thread back the capabilities that it has lost with its
// filesystem user. What it makes still belongs to that user.
func regainFileRights() error {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	sets[0].Effective |= sets[0].Permitted & (1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER)
	return os.NewSyscallError("capset", unix.Capset(header, &sets[0]))
}
