package zonetest

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
)

// The guest's filesystem is one JSON object at the start of its data disk.

func writeFiles(disk *os.File, files map[string]string) error {
	return json.NewEncoder(io.NewOffsetWriter(disk, 0)).Encode(files)
}

func readFiles(disk *os.File) (files map[string]string, err error) {
	err = json.NewDecoder(io.NewSectionReader(disk, 0, math.MaxInt64)).Decode(&files)
	return files, err
}

// inMemory reports whether a file is on a tmpfs, and so in the guest's memory.
func inMemory(path string) bool { return strings.HasPrefix(path, "/dev/shm/") }

// WriteFile writes a file to the zone's data disk, or to its memory if the file is under /dev/shm.
func (g *Guest) WriteFile(path, text string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if inMemory(path) {
		g.memory.Variables[path] = text
		return nil
	}
	files, err := readFiles(g.disk)
	if err != nil {
		return err
	}
	files[path] = text
	return writeFiles(g.disk, files)
}

// ReadFile reads a file that WriteFile has written.
func (g *Guest) ReadFile(path string) (string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	files, err := readFiles(g.disk)
	if err != nil {
		return "", err
	}
	if inMemory(path) {
		files = g.memory.Variables
	}
	text, ok := files[path]
	if !ok {
		return "", problem.NotFound.Errorf("there is no file %s", path)
	}
	return text, nil
}

// serveWorkspace answers one call of the workspace protocol, if the pod runs a
// workspace. It knows Ping, Upload and Download.
func (g *Guest) serveWorkspace(conn net.Conn) {
	var port uint16
	if binary.Read(conn, binary.BigEndian, &port) != nil || port != workspace.Port {
		return
	}
	// The kernel of a frozen zone still accepts connections, and the workspace answers after the thaw.
	if g.when(g.alive, func() bool { return !g.memory.Frozen }, func() error { return nil }) != nil {
		return
	}
	if !slices.Contains(g.Commands(), workspace.Path) || !g.Process(workspace.Path).Running() {
		return
	}
	var call workspace.Call
	if wire.Read(conn, &call, workspace.MaxCall) != nil {
		return
	}
	last := &workspace.Reply{Done: true}
	if err := g.answer(conn, &call); err != nil {
		last.ErrorKind = string(problem.KindOf(err))
		last.Error = err.Error()
	}
	if g.Domain.State().Ended() {
		return // A kernel that has crashed sends nothing more.
	}
	_ = wire.Write(conn, last) // The caller notices a lost reply.
}

func (g *Guest) answer(conn net.Conn, call *workspace.Call) error {
	switch call.Name() {
	case string(workspace.Ping):
		return g.faults.Reach(g.alive, "workspace.Ping")
	case string(workspace.Upload):
		return g.upload(conn, call.GetRequest())
	case string(workspace.Download):
		return g.download(conn, call.GetRequest())
	}
	return problem.Unsupported.Errorf("the fake workspace has no method %s", call.GetMethod())
}

func (g *Guest) upload(conn net.Conn, encoded []byte) error {
	var request workspace.UploadRequest
	if err := proto.Unmarshal(encoded, &request); err != nil {
		return err
	}
	var text []byte
	for {
		var chunk workspace.Chunk
		if err := wire.Read(conn, &chunk, workspace.MaxCall); err != nil {
			return err
		}
		if len(chunk.GetData()) == 0 {
			break
		}
		text = append(text, chunk.GetData()...)
	}
	if err := g.WriteFile(request.GetPath(), string(text)); err != nil {
		return err
	}
	return reply(conn, &workspace.EntryResult{Entry: &workspace.Entry{Path: request.GetPath()}})
}

func (g *Guest) download(conn net.Conn, encoded []byte) error {
	var request workspace.PathRequest
	if err := proto.Unmarshal(encoded, &request); err != nil {
		return err
	}
	text, err := g.ReadFile(request.GetPath())
	if err != nil {
		return err
	}
	return reply(conn, &workspace.Chunk{Data: []byte(text)})
}

func reply(conn net.Conn, result proto.Message) error {
	encoded, err := proto.Marshal(result)
	if err != nil {
		return err
	}
	return wire.Write(conn, &workspace.Reply{Result: encoded})
}
