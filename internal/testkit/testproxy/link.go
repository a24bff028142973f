package testproxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
)

// link is one connection through the proxy.
type link struct {
	client, server net.Conn
	silent         atomic.Bool
	narrows        *narrows
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// toServer passes on the client's messages, and asks cut about each COMMIT.
func (l *link) toServer(cut func() bool) {
	commits := map[string]bool{} // by the name of a prepared statement
	l.pump(l.client, l.server, true, func(kind byte, body []byte) bool {
		first, rest, _ := bytes.Cut(body, []byte{0})
		second, _, _ := bytes.Cut(rest, []byte{0})
		switch kind {
		case 'P': // Parse: name, query
			commits[string(first)] = isCommit(second)
		case 'B': // Bind: portal, name
			return commits[string(second)] && cut()
		case 'Q': // a simple query
			return isCommit(first) && cut()
		}
		return false
	})
}

// toClient passes on the server's messages, and asks cut about each that reports a commit.
func (l *link) toClient(cut func() bool) {
	l.pump(l.server, l.client, false, func(kind byte, body []byte) bool {
		return kind == 'C' && string(body) == "COMMIT\x00" && cut()
	})
}

// isCommit reports whether a script's last statement is COMMIT.
func isCommit(script []byte) bool {
	script = bytes.TrimRight(script, "; \n")
	last := script[bytes.LastIndexByte(script, ';')+1:]
	return bytes.EqualFold(bytes.TrimSpace(last), []byte("commit"))
}

// pump copies messages until a side hangs up or stop says so. A client's first message
// has no byte for its kind.
func (l *link) pump(from, to net.Conn, startup bool, stop func(kind byte, body []byte) bool) {
	in := bufio.NewReaderSize(from, 64<<10)
	var pending []byte
	for header := 5; ; header, startup = 5, false {
		if startup {
			header = 4
		}
		frame, err := readFrame(in, header)
		if l.silent.Load() {
			_, _ = io.Copy(io.Discard, in)
			return
		}
		if err != nil || (!startup && stop(frame[0], frame[header:])) {
			break
		}
		// What was sent in one piece goes on in one piece.
		if pending = append(pending, frame...); in.Buffered() == 0 || len(pending) >= in.Size() {
			if l.narrows.pass(to, pending, to == l.client) != nil {
				break
			}
			pending = pending[:0]
		}
	}
	l.narrows.awaitThaw()
	l.close()
}

// readFrame reads a message whose header ends in its length, which counts itself.
func readFrame(in *bufio.Reader, header int) ([]byte, error) {
	start, err := in.Peek(header)
	if err != nil {
		return nil, err
	}
	frame := make([]byte, header-4+max(int(binary.BigEndian.Uint32(start[header-4:])), 4))
	_, err = io.ReadFull(in, frame)
	return frame, err
}
