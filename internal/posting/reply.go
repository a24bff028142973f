package posting

import (
	"cmp"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxReply is the most that is read of a reply. Reading to the end lets the connection
	// be reused.
	MaxReply = 64 << 10
	// minSecret is the length from which a part of the URL or of a header may be a secret.
	minSecret = 4
)

// Reply is a receiver's answer.
type Reply struct {
	Status int
	// Body is its start, as it came. Pass it through Target.Redact before it is stored.
	Body string
	// RetryAfter is the wait that it asks for, or at most 0.
	RetryAfter time.Duration
}

// Accepted reports whether the receiver has the message.
func (r Reply) Accepted() bool { return r.Status/100 == 2 }

// BlamesBody reports whether the status speaks of the request's body, and not of the receiver.
func (r Reply) BlamesBody() bool {
	return r.Status == http.StatusBadRequest || r.Status == http.StatusRequestEntityTooLarge || r.Status == http.StatusUnprocessableEntity
}

func read(resp *http.Response) Reply {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, MaxReply)) // the status is the answer, whatever follows it
	return Reply{Status: resp.StatusCode, Body: string(body), RetryAfter: retryAfter(resp.Header)}
}

// Redact hides the secrets in a text that the receiver had a part in.
func (t *Target) Redact(text string) string {
	if len(text) < minSecret {
		return text
	}
	return t.redactor().Replace(text)
}

// retryAfter reads the header in either of its forms, seconds or a date. It returns 0 or
// less if there is no wait.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if strings.Trim(value, "0123456789") == "" {
		seconds, _ := strconv.ParseUint(value, 10, 32) // 0 if it is empty, and the most if it is too large
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The receiver's clock may differ from ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return until.Sub(now)
}

// newRedactor hides what a reply may echo of the request: servers often quote the path.
func newRedactor(u *url.URL, secrets []string, headers http.Header) *strings.Replacer {
	password, _ := u.User.Password()
	parts := append([]string{u.User.Username(), password}, secrets...)
	for _, secret := range secrets {
		parts = append(parts, strings.TrimPrefix(secret, "whsec_"))
	}
	if u.User != nil {
		parts = append(parts, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	parts = append(parts, strings.Split(u.Path+"/"+u.EscapedPath(), "/")...)
	parts = append(parts, strings.FieldsFunc(u.RawQuery, func(r rune) bool { return r == '&' || r == '=' })...)
	for _, values := range u.Query() {
		parts = append(parts, values...)
	}
	for _, values := range headers {
		parts = append(parts, strings.Fields(strings.Join(values, " "))...)
	}
	// The replacer prefers earlier entries, and a short one may begin a longer one.
	slices.SortFunc(parts, func(a, b string) int { return cmp.Compare(len(b), len(a)) })

	var pairs []string
	for _, part := range parts {
		if len(part) >= minSecret {
			pairs = append(pairs, part, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}
