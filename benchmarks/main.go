// Command benchmarks measures the outbox beside River, watermill-sql and Debezium, on one
// throwaway PostgreSQL, and prints the results as Markdown. It needs Linux. docs/performance.md
// describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

type options struct {
	quick    bool
	runs     int
	only     *regexp.Regexp
	chart    string
	profile  string
	released string
}

func main() {
	log.SetFlags(0)
	if spec := os.Getenv(workerVariable); spec != "" {
		if err := runWorker(spec); err != nil {
			log.Fatal("worker: ", err)
		}
		return
	}

	o := options{only: regexp.MustCompile("")}
	flag.BoolVar(&o.quick, "quick", false, "run smaller loads, once")
	flag.IntVar(&o.runs, "runs", 0, "repeat each case this often (default 3, or 1 with -quick); the old snapshot and the soak run once")
	flag.TextVar(o.only, "only", regexp.MustCompile(""), "run the cases whose work/system matches this regular expression")
	flag.StringVar(&o.chart, "chart", "", "write a chart of the throughputs to this SVG file")
	flag.StringVar(&o.profile, "profile", "", "write each worker's CPU profile to this directory, and print PostgreSQL's costliest statements")
	flag.StringVar(&o.released, "released", "", "compare with the worker of this git commit")
	flag.Parse()
	if o.runs <= 0 {
		o.runs = 3
		if o.quick {
			o.runs = 1
		}
	}
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cases := slices.DeleteFunc(catalog(o.quick), func(c benchCase) bool { return !o.only.MatchString(c.id()) })
	if len(cases) == 0 {
		return fmt.Errorf("no case matches %q", o.only)
	}
	var old release
	if needsRelease := func(c benchCase) bool { return c.released }; slices.ContainsFunc(cases, needsRelease) {
		var err error
		if old, err = buildRelease(ctx, o.released); errors.Is(err, errNoRelease) {
			log.Printf("Leaving out the last release: %v", err)
			cases = slices.DeleteFunc(cases, needsRelease)
		} else if err != nil {
			return err
		}
	}
	lab, err := openLab(ctx, o.profile)
	if err != nil {
		return err
	}
	defer lab.close()
	lab.release = old

	// Each round runs every case once, so that a slow spell of the machine hits all systems.
	results := results{}
	for round := 0; round < o.runs && err == nil; round++ {
		due := slices.DeleteFunc(slices.Clone(cases), func(c benchCase) bool { return c.lasts > 0 && round < o.runs-1 })
		var samples []sample
		samples, err = lab.round(ctx, due, fmt.Sprintf("%d/%d", round+1, o.runs))
		for i, c := range due {
			if samples[i] != nil {
				results[c.id()] = append(results[c.id()], samples[i])
			}
		}
	}

	// A run that failed or was interrupted still reports what it had measured.
	fmt.Printf("%s\n\n", lab.description)
	printTargets(os.Stdout, results)
	printCases(os.Stdout, slices.DeleteFunc(cases, func(c benchCase) bool { return results[c.id()] == nil }), results)
	if o.chart != "" {
		err = errors.Join(err, os.WriteFile(o.chart, chart(results), 0o644))
	}
	return err
}

// round runs each case once, and returns their samples. After an error, those of the cases that did not pass are nil.
func (l *lab) round(ctx context.Context, cases []benchCase, label string) ([]sample, error) {
	ctx, cancel := context.WithCancel(ctx)
	var aside errgroup.Group
	defer func() {
		cancel()
		_ = aside.Wait()
	}()
	samples := make([]sample, len(cases))
	for i, c := range cases {
		measure := func() error {
			began := time.Now()
			measured, err := l.measure(ctx, c)
			if err != nil {
				return fmt.Errorf("%s: %w", c.id(), err)
			}
			samples[i] = measured
			log.Printf("%s %-52s %s (%.0fs)", label, c.id(), samples[i], time.Since(began).Seconds())
			return nil
		}
		if !c.light {
			if err := aside.Wait(); err != nil {
				return samples, err
			}
		}
		if err := l.equip(ctx, c.rig); err != nil {
			return samples, fmt.Errorf("prepare for %s: %w", c.id(), err)
		}
		if c.aside {
			aside.Go(measure)
		} else if err := measure(); err != nil {
			return samples, err
		}
	}
	return samples, aside.Wait()
}
