package workspace

import (
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// withUsers gives the test a /home and an /etc/passwd of its own. It returns a function that adds to the latter.
func withUsers(t *testing.T) (add func(line string)) {
	passwd := hosttest.MemoryDir(t) + "/passwd"
	text := "root:x:0:0::/root:/bin/sh\nalice:x:1500:1500::/home/alice:/bin/sh\nnobody:x:65534:65534::/absent:/bin/sh\n"
	add = func(line string) {
		text += line
		assert.Check(t, os.WriteFile(passwd, []byte(text), 0o644))
	}
	add("")
	assert.Check(t, unix.Mount(passwd, "/etc/passwd", "", unix.MS_BIND, ""), unix.Mount("none", "/home", "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { assert.Check(t, unix.Unmount("/etc/passwd", 0), unix.Unmount("/home", 0)) })
	assert.Check(t, os.Mkdir("/home/alice", 0o755), os.Chown("/home/alice", 1500, 1500))
	return add
}

func placeOf(t *testing.T, p *places, user string, layout *api.Layout) place {
	return p.of(assert.Must(lookUp(user))(t), layout)
}

func TestWhereUsersWork(t *testing.T) {
	const standard = "/home/sandbox"
	plain := &api.Layout{}
	alices := &api.Layout{User: "alice"}
	atHome := &api.Layout{User: "alice", Workdir: "/home/alice", Home: "/home/alice"}
	project := &api.Layout{Workdir: "/home/project"}
	for name, c := range map[string]struct {
		layout *api.Layout
		user   string
		want   place
	}{
		"root by default":            {plain, "", place{standard, standard, standard}},
		"another user":               {plain, "alice", place{"/home/alice", "/home/alice", standard}},
		"one whose home is absent":   {plain, "nobody", place{"/absent", standard, standard}},
		"one without an entry":       {plain, "1234", place{"/", standard, standard}},
		"the template's user":        {alices, "alice", place{"/home/alice", standard, standard}},
		"root beside that":           {alices, "root", place{"/root", standard, ""}},
		"a user who works at home":   {atHome, "1500", place{"/home/alice", "/home/alice", ""}},
		"root beside her":            {atHome, "root", place{"/root", "/root", ""}},
		"root in a project":          {project, "", place{standard, "/home/project", ""}},
		"another user in a project":  {project, "alice", place{"/home/alice", "/home/project", ""}},
		"root that follows an image": {&api.Layout{Workdir: "/", FollowImage: true}, "", place{"/root", "/", ""}},
		"root with another's home":   {&api.Layout{Home: "/home/alice"}, "", place{"/root", "/home/alice", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			withUsers(t)
			p := &places{standard: standard, unowned: map[string]bool{}}
			assert.Equal(t, "the place", placeOf(t, p, c.user, c.layout), c.want)
			assert.Equal(t, "that the working directory exists", isDir(c.want.workdir), true)
		})
	}
}

func TestRootTrustsNoDirectoryThatOthersCanWrite(t *testing.T) {
	for name, open := range map[string]func() error{
		"its mode":   func() error { return unix.Chmod("/home/sandbox", 0o1777) },
		"its group":  func() error { return unix.Chmod("/home/sandbox", 0o775) },
		"its owner":  func() error { return os.Chown("/home/sandbox", 1500, 0) },
		"its parent": func() error { return unix.Chmod("/home", 0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			withUsers(t)
			p := &places{standard: "/home/sandbox", unowned: map[string]bool{}}
			placeOf(t, p, "", nil)
			assert.Check(t, open())
			assert.Equal(t, "the place", placeOf(t, p, "", nil), place{home: "/root", workdir: "/home/sandbox"})
		})
	}
}

func TestRootKeepsItsHomeInAnImageThatGivesAwayTheParent(t *testing.T) {
	withUsers(t)
	assert.Check(t, os.Chown("/home", 65534, 65534))
	p := &places{standard: "/home/sandbox", unowned: map[string]bool{}}
	assert.Equal(t, "the place", placeOf(t, p, "", nil), place{"/home/sandbox", "/home/sandbox", "/home/sandbox"})
	nobody := assert.Must(lookUp("nobody"))(t)
	assert.Check(t, nobody.act(func() error { return os.Mkdir("/home/own", 0o755) }))
	assert.Fails(t, nobody.act(func() error { return os.Rename("/home/sandbox", "/home/aside") }), "not permitted")
}

func TestAMemberOfSudoWritesAnywhereAsItself(t *testing.T) {
	withUsers(t)
	groups := hosttest.MemoryDir(t) + "/group"
	assert.Check(t, os.WriteFile(groups, []byte("sudo:x:27:alice\n"), 0o644))
	assert.Check(t, unix.Mount(groups, "/etc/group", "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.Check(t, unix.Unmount("/etc/group", 0)) })
	makeDir := func() error { return os.Mkdir("/home/work", 0o755) }
	assert.Fails(t, assert.Must(lookUp("nobody"))(t).act(makeDir), "permission denied")
	assert.Check(t, assert.Must(lookUp("alice"))(t).act(makeDir))
	assert.Equal(t, "its owner", assert.Must(os.Stat("/home/work"))(t).Sys().(*syscall.Stat_t).Uid, 1500)
}

func TestDirectoriesGoToAUserWhoIsAddedLater(t *testing.T) {
	add := withUsers(t)
	p := &places{standard: "/home/sandbox", unowned: map[string]bool{}}
	layout := &api.Layout{User: "bob", Workdir: "/home/work"}
	assert.Equal(t, "root's directory", placeOf(t, p, "root", layout).workdir, "/home/work")
	add("bob:x:1600:1600::/home/bob:/bin/sh\n")
	placeOf(t, p, "bob", layout)
	assert.Equal(t, "its owner", assert.Must(os.Stat("/home/work"))(t).Sys().(*syscall.Stat_t).Uid, 1600)
}
