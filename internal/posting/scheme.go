package posting

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox/internal/credential"
)

// Scheme is a webhook.Scheme, which explains the values.
type Scheme int

// The schemes.
const (
	SchemeOutbox Scheme = iota
	SchemeStandard
)

const (
	headerMessageID         = "X-Outbox-Message-Id"
	headerSignature         = "X-Outbox-Signature"
	headerStandardID        = "Webhook-Id"
	headerStandardTime      = "Webhook-Timestamp"
	headerStandardSignature = "Webhook-Signature"
)

// Keys turns secrets into the keys of the HMAC.
func (s Scheme) Keys(secrets []string, check credential.Checker) ([][]byte, error) {
	if s != SchemeOutbox && s != SchemeStandard {
		return nil, fmt.Errorf("the Scheme %d is neither SchemeOutbox nor SchemeStandard", s)
	}
	keys := make([][]byte, len(secrets))
	for i, secret := range secrets {
		name := fmt.Sprint("secret ", i+1)
		var err error
		if keys[i], err = s.key(name, secret, check); err != nil {
			return nil, err
		}
		if len(keys[i]) == 0 {
			return nil, fmt.Errorf("%s is empty", name)
		}
	}
	return keys, nil
}

func (s Scheme) key(name, secret string, check credential.Checker) ([]byte, error) {
	if s == SchemeOutbox {
		return []byte(secret), check.Secret(name, secret)
	}
	// The decoder skips line breaks, so here they do no harm.
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil {
		return nil, cmp.Or(credential.Checker{}.Secret(name, secret),
			fmt.Errorf("%s is not base64 after an optional whsec_, as Standard Webhooks requires", name))
	}
	return key, nil
}

// Verify returns the timestamp that the headers claim, and whether they sign it and the body with one of
// the keys. Without any signature the timestamp is "".
func (s Scheme) Verify(header http.Header, keys [][]byte, body []byte) (timestamp string, matched bool) {
	claim := s.read(header)
	if len(claim.signatures) == 0 {
		return "", false
	}
	for _, key := range keys {
		want := s.mac(key, claim, body)
		for _, signature := range claim.signatures {
			matched = hmac.Equal(signature, want) || matched
		}
	}
	return claim.timestamp, matched
}

// signed is what the headers of a request claim.
type signed struct {
	id         string
	timestamp  string
	signatures [][]byte
}

func (s Scheme) mac(key []byte, claim signed, body []byte) []byte {
	h := hmac.New(sha256.New, key)
	if s == SchemeStandard {
		h.Write([]byte(claim.id + "."))
	}
	h.Write([]byte(claim.timestamp + "."))
	h.Write(body)
	return h.Sum(nil)
}

func (s Scheme) sign(header http.Header, keys [][]byte, id string, now time.Time, body []byte) {
	claim := signed{id: id, timestamp: strconv.FormatInt(now.Unix(), 10)}
	if s == SchemeStandard {
		header.Set(headerStandardID, id)
		header.Set(headerStandardTime, claim.timestamp)
	}
	var entries []string
	for _, key := range keys {
		if mac := s.mac(key, claim, body); s == SchemeStandard {
			entries = append(entries, "v1,"+base64.StdEncoding.EncodeToString(mac))
		} else {
			entries = append(entries, "v1="+hex.EncodeToString(mac))
		}
	}
	switch {
	case len(entries) == 0:
	case s == SchemeStandard:
		header.Set(headerStandardSignature, strings.Join(entries, " "))
	default:
		header.Set(headerSignature, "t="+claim.timestamp+","+strings.Join(entries, ","))
	}
}

// read skips the entries that it cannot use, so that later versions can add others.
func (s Scheme) read(header http.Header) signed {
	var claim signed
	add := func(signature []byte, err error) {
		if err == nil {
			claim.signatures = append(claim.signatures, signature)
		}
	}
	if s == SchemeStandard {
		claim.id, claim.timestamp = header.Get(headerStandardID), header.Get(headerStandardTime)
		for entry := range strings.FieldsSeq(header.Get(headerStandardSignature)) {
			if text, ok := strings.CutPrefix(entry, "v1,"); ok && claim.id != "" {
				add(base64.StdEncoding.DecodeString(text))
			}
		}
		return claim
	}
	for entry := range strings.SplitSeq(header.Get(headerSignature), ",") {
		switch name, text, _ := strings.Cut(strings.TrimSpace(entry), "="); name {
		case "t":
			claim.timestamp = text
		case "v1":
			add(hex.DecodeString(text))
		}
	}
	return claim
}
