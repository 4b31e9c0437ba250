// Package workspace is the protocol between the gateway and a sandbox's first
// process. Snapshots contain that process, so nothing here may change its
// meaning once released. A method that an old one lacks fails as unsupported.
package workspace

import (
	"strings"

	"google.golang.org/protobuf/proto"
)

const (
	// Path is the command of a container that is to be a workspace. The zone
	// puts edera-init there, so the image needs nothing of its own.
	Path = "/run/edera/workspace"
	// StandInRoot is the user that such a container asks for, to be root in its zone without being root to Kubernetes.
	StandInRoot = 1701078386
	// Port stands for the workspace among the ports that the zone forwards.
	Port = 0
	// Socket is where it listens, in the pod's network namespace.
	Socket = "@edera-workspace"
	// HistorySocket is where the zone's PID 1 answers the workspace's own calls of Begin and Diff.
	HistorySocket = "@edera-history"
	// Home is the working directory, and root's home, in a sandbox whose template names none.
	Home = "/home/sandbox"
)

// The limits of messages.
const (
	// MaxCall bounds a Call, and MaxReply a Reply.
	MaxCall  = 2 << 20
	MaxReply = 256 << 10
	// MaxChunk bounds the data of a Chunk.
	MaxChunk = 128 << 10
	// MaxResult and MaxItems bound a result that comes in parts, and its list.
	MaxResult = 4 << 20
	MaxItems  = 20_000
)

// A Method has a name, and the types of its request and its results.
type Method[Request, Result proto.Message] string

// The methods with one result.
const (
	Ping        Method[*Nothing, *Nothing]           = "Ping"
	Measure     Method[*Nothing, *Usage]             = "Measure"
	List        Method[*Nothing, *Commands]          = "List"
	Resize      Method[*ResizeRequest, *Nothing]     = "Resize"
	Kill        Method[*SignalRequest, *Nothing]     = "Kill"
	SendInput   Method[*InputRequest, *Nothing]      = "SendInput"
	CloseInput  Method[*CommandRequest, *Nothing]    = "CloseInput"
	Stat        Method[*PathRequest, *EntryResult]   = "Stat"
	MakeDir     Method[*PathRequest, *EntryResult]   = "MakeDir"
	Move        Method[*MoveRequest, *EntryResult]   = "Move"
	Remove      Method[*PathRequest, *Nothing]       = "Remove"
	ListDir     Method[*ListDirRequest, *Entries]    = "ListDir"
	Upload      Method[*UploadRequest, *EntryResult] = "Upload"
	Extract     Method[*ExtractRequest, *Nothing]    = "Extract"
	Logs        Method[*Nothing, *Log]               = "Logs"
	AddWatcher  Method[*WatchRequest, *Watcher]      = "AddWatcher"
	PollWatcher Method[*Watcher, *Changes]           = "PollWatcher"
	DropWatcher Method[*Watcher, *Nothing]           = "DropWatcher"
)

// The methods that stream.
const (
	Start Method[*StartRequest, *CommandEvent] = "Start"
	// Attach begins with as much of the command's output as has been kept.
	Attach   Method[*CommandRequest, *CommandEvent] = "Attach"
	Download Method[*PathRequest, *Chunk]           = "Download"
	Watch    Method[*WatchRequest, *WatchEvent]     = "Watch"
	// Archive sends a tar archive of a directory's contents.
	Archive Method[*PathRequest, *Chunk]       = "Archive"
	Diff    Method[*DiffRequest, *Differences] = "Diff"
)

// Begin tells the zone's PID 1 that the sandbox's files are now as it has started with them.
const Begin Method[*Nothing, *Nothing] = "Begin"

// A Feature is a field that an old workspace would ignore. A call that depends on one adds it to
// the name of its method. An old workspace does not know that name, and so refuses the call.
type Feature string

// The features.
const (
	Timeouts Feature = " with timeoutSeconds"
	Layouts  Feature = " with workdir or home"
)

// Needing returns the method for a call that depends on a feature.
func (m Method[Request, Result]) Needing(f Feature) Method[Request, Result] {
	return m + Method[Request, Result](f)
}

// Name returns the call's method without the features that this release has.
func (c *Call) Name() string {
	name := c.GetMethod()
	for _, feature := range []Feature{Timeouts, Layouts} {
		name = strings.Replace(name, string(feature), "", 1)
	}
	return name
}

// ByTag selects the latest command that has a tag.
func ByTag(tag string) *Selector { return &Selector{Selector: &Selector_Tag{Tag: tag}} }

// New returns an empty message.
func New[M proto.Message]() (m M) { return m.ProtoReflect().New().Interface().(M) }

// OOMScore is the oom_score_adj with which the workspace is started. It exempts it from the OOM killer.
const OOMScore = -1000

// ServerGroup is the cgroup of the workspace itself, beside those of its commands.
const ServerGroup = "workspace"
