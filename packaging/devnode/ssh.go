package devnode

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/term"
)

func publicKey(key ed25519.PrivateKey) ssh.PublicKey {
	public, _ := ssh.NewPublicKey(key.Public()) // Fails only for other kinds of key.
	return public
}

// keyFiles returns the ssh key files that the node needs, by their paths there.
func keyFiles(s state) map[string][]byte {
	return map[string][]byte{
		"root/.ssh/authorized_keys": ssh.MarshalAuthorizedKey(publicKey(s.ClientKey)),
		// The host key is in Dropbear's format.
		"etc/devnode/host_key": ssh.Marshal(struct{ Type, Key string }{ssh.KeyAlgoED25519, string(s.HostKey)}),
	}
}

func dial(ctx context.Context, s state, timeout time.Duration) (*ssh.Client, error) {
	signer, err := ssh.NewSignerFromKey(s.ClientKey)
	if err != nil {
		return nil, err
	}
	address := fmt.Sprintf("127.0.0.1:%d", s.Port)
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// QEMU accepts the connection even if the node is not listening, so the handshake needs a timeout.
	defer time.AfterFunc(timeout, func() { conn.Close() }).Stop()
	c, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		// These algorithms are the cheapest for an emulated CPU.
		Config: ssh.Config{
			KeyExchanges: []string{ssh.KeyExchangeCurve25519},
			Ciphers:      []string{ssh.CipherChaCha20Poly1305},
		},
		User:            "root",
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(publicKey(s.HostKey)),
	})
	if err != nil {
		return nil, fmt.Errorf("connect to the node: %w", err)
	}
	return ssh.NewClient(c, channels, requests), nil
}

// Run runs a command as root in dom0. No shell expands its arguments. An exit
// status other than 0 is returned as an *ssh.ExitError.
func (n *Node) Run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer, argv ...string) error {
	s, err := n.load()
	if err != nil {
		return err
	}
	client, err := dial(ctx, s, 2*time.Minute)
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	session, err := client.NewSession()
	if err != nil {
		return err
	}
	session.Stdin, session.Stdout, session.Stderr = stdin, stdout, stderr
	if in, out := terminal(stdin), terminal(stdout); in >= 0 && out >= 0 {
		restore, err := requestTerminal(session, in, out)
		if err != nil {
			return err
		}
		defer restore()
	}
	return session.Run(shellCommand(argv))
}

// terminal returns the descriptor of a stream that is a terminal, or -1.
func terminal(stream any) int {
	if f, ok := stream.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return int(f.Fd())
	}
	return -1
}

func requestTerminal(session *ssh.Session, in, out int) (restore func(), err error) {
	width, height, err := term.GetSize(out)
	if err != nil {
		return nil, err
	}
	if err := session.RequestPty("xterm", height, width, nil); err != nil {
		return nil, err
	}
	before, err := term.MakeRaw(in)
	return func() { _ = term.Restore(in, before) }, err
}

// shellCommand quotes argv for the shell that an ssh server runs it with.
func shellCommand(argv []string) string {
	words := []string{"exec", "--"}
	for _, arg := range argv {
		words = append(words, quote(arg))
	}
	return strings.Join(words, " ")
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
