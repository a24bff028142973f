package exactjson_test

import (
	"bytes"
	"encoding/json"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/exactjson"
)

// replacement matches U+FFFD where it was written, and was not put in by a decoder.
var replacement = regexp.MustCompile(`(?i)fffd`)

// FuzzJSON compares the package with encoding/json, which keeps every digit under UseNumber.
func FuzzJSON(f *testing.F) {
	for _, text := range []string{
		`{"id":9007199254740993,"n":[1,-0,0.1,1e17,100000000000000000]}`, `[-9007199254740992,9007199254740992.5]`, `0.12345678901234567890`,
		`"\ud83d\ude00 \\ud83d"`, `{"\ud83d":"12345678901234567890\""}`, "\"\xff\"", `[1e400,12345678901234567890]`, `12345678901234567890 1`, `"\ud8`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = replacement.ReplaceAll(bytes.ReplaceAll(data, []byte("\uFFFD"), []byte("x")), []byte("0041"))
		validUnicode := exactjson.ValidUnicode(data)
		got, err := exactjson.Unmarshal[any](data)
		if !json.Valid(data) {
			require.Error(t, err)
			return
		}
		require.Equal(t, !decodingReplacesText(data), validUnicode)
		if err != nil {
			require.Error(t, json.Unmarshal(data, new(any)), "only a number beyond a float64 may fail")
			return
		}
		var want any
		require.NoError(t, numberDecoder(data).Decode(&want))
		requireSame(t, want, got)

		// What a worker has decoded, it can enqueue again. Other digits are kept or refused.
		encoded, err := exactjson.Marshal(&got)
		require.NoError(t, err)
		again, err := exactjson.Unmarshal[any](encoded)
		require.NoError(t, err)
		var written any
		require.NoError(t, numberDecoder(encoded).Decode(&written))
		requireSame(t, written, again)
		requireSame(t, written, got)
		if encoded, err = exactjson.Marshal(&want); err == nil {
			again, err = exactjson.Unmarshal[any](encoded)
			require.NoError(t, err)
			require.Equal(t, got, again)
		}
	})
}

func numberDecoder(data []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder
}

func decodingReplacesText(data []byte) bool {
	for decoder := numberDecoder(data); ; {
		token, err := decoder.Token()
		if err != nil {
			return false
		}
		if text, ok := token.(string); ok && strings.ContainsRune(text, utf8.RuneError) {
			return true
		}
	}
}

// requireSame allows a number to be the nearest float64, unless it is an integer that this would change.
func requireSame(t *testing.T, want, got any) {
	switch want := want.(type) {
	case map[string]any:
		require.Len(t, got, len(want))
		for name, value := range want {
			requireSame(t, value, got.(map[string]any)[name])
		}
	case []any:
		require.Len(t, got, len(want))
		for i, value := range want {
			requireSame(t, value, got.([]any)[i])
		}
	case json.Number:
		float, isFloat := got.(float64)
		if !isFloat {
			require.Equal(t, want, got)
			return
		}
		nearest, err := want.Float64()
		require.NoError(t, err)
		require.Equal(t, nearest, float)
		if integer, ok := new(big.Int).SetString(string(want), 10); ok && integer.Sign() != 0 {
			require.Equal(t, integer.String(), strconv.FormatFloat(float, 'f', -1, 64))
		}
	default:
		require.Equal(t, want, got)
	}
}
