//go:build race

package subscriber_test

const raceDetector = true
