package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestColumnsLineUpAcrossRowsThatEndEarly(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printTable(&out, [][]string{{"STATE", "OUTCOME", "ATTEMPTS"}, {"done", "succeeded", ""}, {"dead", "", "1"}}))
	require.Equal(t, "STATE  OUTCOME    ATTEMPTS\ndone   succeeded\ndead   -          1\n", out.String())
}
