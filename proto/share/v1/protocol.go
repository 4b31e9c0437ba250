// Package share is the protocol by which a zone uses files of the host. It
// belongs to the agent's, and has that one's version.
package share

const (
	// Lanes is the number of requests that a zone may have open.
	Lanes = 8
	// MaxData bounds the data of one read or write.
	MaxData = 128 << 10
	// MaxMessage leaves room for two paths beside that.
	MaxMessage = MaxData + 16<<10
	// XattrPrefix begins the only extended attributes that a zone may use.
	XattrPrefix = "user."
	// NoServer is the number that no server has. A zone names it until it has learned a real one.
	NoServer = 1
)

// Changes reports whether the request needs a writable volume.
func (r *Request) Changes() bool { return r.GetOp() >= Op_OP_WRITE || r.GetWritable() }
