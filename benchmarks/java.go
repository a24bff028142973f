package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

// The variables that name directories of jars.
const (
	kafkaLibs    = "KAFKA_LIBS"
	debeziumLibs = "DEBEZIUM_LIBS"
)

// java prepares a Java program to run in dir. Unlike localserver.Java, which is made to start
// quickly, it leaves the compiler, the collector and the heap to args.
func java(dir string, libs []string, args ...string) (*exec.Cmd, error) {
	var classPath []string
	for _, variable := range libs {
		pattern := filepath.Join(os.Getenv(variable), "*")
		if jars, _ := filepath.Glob(pattern + ".jar"); len(jars) == 0 {
			return nil, fmt.Errorf(`%s is not a directory of jars: "make bench" fetches them and sets it`, variable)
		}
		classPath = append(classPath, pattern)
	}
	common := []string{"-XX:-UsePerfData", "-XX:+ExitOnOutOfMemoryError", "-cp", strings.Join(classPath, ":")}
	return localserver.OwnCommand(dir, "java", slices.Concat(common, args)...), nil
}

// writeProperties writes a file of "name=value" lines. The last value of a name counts.
func writeProperties(dir, name string, lines ...[]string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(strings.Join(slices.Concat(lines...), "\n")), 0o600)
}

func freeAddress() (string, error) {
	port, err := localserver.FreePort()
	return fmt.Sprintf("127.0.0.1:%d", port), err
}
