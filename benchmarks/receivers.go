package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"syscall"
)

// receivers stand in for customers' servers, on loopback.
type receivers struct {
	healthy, hanging *httptest.Server
	// A socket that is bound and does not listen refuses connections, and keeps its port from others.
	refusing, port int
}

// startReceivers records each request to a healthy one by its event's number and the endpoint's place in its group.
func startReceivers(t *tally) (*receivers, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	name, nameErr := syscall.Getsockname(socket)
	bound, ok := name.(*syscall.SockaddrInet4)
	if err != nil || !ok {
		return nil, errors.Join(errors.New("bind a socket"), err, nameErr, syscall.Close(socket))
	}
	return &receivers{
		refusing: socket, port: bound.Port,
		healthy: httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			event, _ := strconv.Atoi(r.Header.Get("Webhook-Id"))
			place, _ := strconv.Atoi(r.URL.RawQuery)
			t.record(event*healthyInEach + place)
		})),
		hanging: httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		})),
	}, nil
}

func (r *receivers) url(place int) string {
	switch place {
	case healthyInEach:
		return r.hanging.URL
	case healthyInEach + 1:
		return fmt.Sprint("http://127.0.0.1:", r.port)
	}
	return fmt.Sprint(r.healthy.URL, "/?", place)
}

func (r *receivers) close() {
	r.healthy.Close()
	r.hanging.Close()
	_ = syscall.Close(r.refusing)
}
