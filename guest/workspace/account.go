package workspace

import (
	"errors"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/problem"
)

// An account is whom a call acts as.
type account struct {
	name string
	// credential is nil for our own user.
	credential *syscall.Credential
}

func number(id string) uint32 {
	n, _ := strconv.ParseUint(id, 10, 32) // Package user has checked it.
	return uint32(n)
}

func lookUp(name string) (account, error) {
	if name == "" || name == "root" || name == "0" {
		return account{name: "root"}, nil
	}
	u, err := user.Lookup(name)
	if _, failure := strconv.ParseUint(name, 10, 31); failure == nil {
		if u, err = user.LookupId(name); err != nil {
			u, err = &user.User{Username: name, Uid: name, Gid: name}, nil
		}
	}
	if err != nil {
		return account{}, problem.Invalid.Errorf("the image has no user %.60q", name)
	}
	credential := &syscall.Credential{Uid: number(u.Uid), Gid: number(u.Gid)}
	groups, _ := u.GroupIds() // An image need not have /etc/group.
	for _, group := range groups {
		credential.Groups = append(credential.Groups, number(group))
	}
	return account{name: u.Username, credential: credential}, nil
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
		if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(a.credential.Gid)), unix.Setfsuid(int(a.credential.Uid))); err != nil {
			return err
		}
		return fn()
	})
}
