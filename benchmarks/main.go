// Command benchmarks measures the outbox beside River and watermill-sql, on one throwaway
// PostgreSQL, and prints the results as Markdown. It needs Linux. docs/performance.md
// describes the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

type options struct {
	quick   bool
	runs    int
	only    *regexp.Regexp
	chart   string
	profile string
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
	flag.IntVar(&o.runs, "runs", 0, "repeat each case this often (default 3, or 1 with -quick)")
	flag.TextVar(o.only, "only", regexp.MustCompile(""), "run the cases whose work/system matches this regular expression")
	flag.StringVar(&o.chart, "chart", "", "write a chart of the throughputs to this SVG file")
	flag.StringVar(&o.profile, "profile", "", "write each worker's CPU profile to this directory, and print PostgreSQL's costliest statements")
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
	lab, err := openLab(ctx, o.profile)
	if err != nil {
		return err
	}
	defer lab.close()

	// Each round runs every case once, so that a slow spell of the machine hits all systems.
	results := results{}
	for round := range o.runs {
		for _, c := range cases {
			began := time.Now()
			s, err := lab.measure(ctx, c)
			if err != nil {
				return fmt.Errorf("%s: %w", c.id(), err)
			}
			results[c.id()] = append(results[c.id()], s)
			log.Printf("%d/%d %-52s %s (%.0fs)", round+1, o.runs, c.id(), s, time.Since(began).Seconds())
		}
	}

	fmt.Printf("%s\n\n", lab.description)
	printTargets(os.Stdout, results)
	printCases(os.Stdout, cases, results)
	if o.chart != "" {
		return os.WriteFile(o.chart, chart(results), 0o644)
	}
	return nil
}
