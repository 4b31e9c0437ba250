package workspace

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// A place is where the user of a call works.
type place struct {
	home, workdir string
	// programs is a directory to add to PATH. It may be empty.
	programs string
}

func (p place) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(p.home, path[1:])
	}
	return filepath.Join(p.workdir, path)
}

// places makes the directories that a template names, and decides where each user works.
type places struct {
	// standard is the directory for a template that names none.
	standard string

	mu sync.Mutex
	// unowned has each directory that a template has named. It is true for one that we have made,
	// and that still belongs to root. The template's user may be added to the image later.
	unowned map[string]bool
}

// of returns the place of a user in a sandbox with the given layout.
func (p *places) of(user account, layout *api.Layout) place {
	owner, err := lookUp(layout.GetUser())
	exists := err == nil
	workdir := cmp.Or(layout.GetWorkdir(), layout.GetHome(), p.standard)
	p.provide(workdir, owner)
	home := layout.GetHome()
	switch {
	case home != "":
		p.provide(home, owner)
	case exists && owner.uid() == 0 && !layout.GetFollowImage():
		home = p.standard
		p.provide(home, owner)
	case exists:
		home = cmp.Or(owner.home, workdir)
	}

	at := place{home: cmp.Or(user.home, "/"), workdir: workdir}
	if exists && user.uid() == owner.uid() {
		// A login shell runs the files of its home.
		if user.uid() != 0 || isGuarded(home, 0) {
			at.home = home
		}
	} else if workdir == home && user.home != "" && isDir(user.home) {
		// Where the template's user works at home, so does every other.
		at.workdir = user.home
	}
	if workdir == p.standard && isGuarded(workdir, user.uid()) {
		at.programs = workdir
	}
	return at
}

// provide makes a directory for the template's user, unless the image has it. It does so only once,
// and a failure shows when the directory is used.
func (p *places) provide(dir string, owner account) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, named := p.unowned[dir]; !named {
		made, _ := makeDirs(dir, account{})
		p.unowned[dir] = len(made) > 0
		if p.unowned[dir] && dir == p.standard {
			guardNames(filepath.Dir(dir))
		}
	}
	if p.unowned[dir] && owner.uid() != 0 {
		p.unowned[dir] = false
		_ = owner.give(os.Lchown, dir)
	}
}

// guardNames keeps other users from replacing root's files in a directory, but lets them add their own
// as before. Some images give /home to a user, as busybox does.
func guardNames(dir string) {
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) != nil {
		return
	}
	mode := stat.Mode & 0o7777
	if stat.Uid != 0 && os.Chown(dir, 0, -1) == nil {
		mode |= syscall.S_IWGRP
	}
	if mode&0o022 != 0 {
		_ = syscall.Chmod(dir, mode|syscall.S_ISVTX) // After a failure, isGuarded says no.
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// isGuarded reports whether only root and one user can put files in a directory, or replace it.
func isGuarded(dir string, uid uint32) bool {
	for path := dir; ; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil {
			return false
		}
		owner := info.Sys().(*syscall.Stat_t).Uid
		trusted := owner == 0 || owner == uid || int(owner) == os.Geteuid()
		// In a sticky directory such as /tmp, others can add names but not replace them.
		shared := info.Mode()&0o022 != 0 && (path == dir || info.Mode()&fs.ModeSticky == 0)
		if !trusted || shared {
			return false
		}
		// Whoever can write the root directory can replace /etc too.
		if parent := filepath.Dir(path); parent == "/" || parent == path {
			return true
		}
	}
}
