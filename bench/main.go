// Command bench times distlock beside other Redis lock libraries, on servers
// that it starts itself, and prints the results as Markdown.
//
//	go run .                          # everything
//	go run . -run 'distinct/512$'     # some workloads
//	go run . -run one-name -only distlock -cpuprofile cpu.out
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

type settings struct {
	run, only  *regexp.Regexp
	rounds     int
	roundTime  time.Duration
	hold       time.Duration
	chart      string
	cpuProfile string
	memProfile string
}

func main() {
	s := settings{run: regexp.MustCompile(""), only: regexp.MustCompile("")}
	flag.TextVar(s.run, "run", s.run, "run the workloads that match this `regexp`")
	flag.TextVar(s.only, "only", s.only, "run the contenders that match this `regexp`")
	flag.IntVar(&s.rounds, "rounds", 3, "rounds to take the median of")
	flag.DurationVar(&s.roundTime, "time", 500*time.Millisecond, "time per contender and round; one-name workloads take twice that")
	flag.DurationVar(&s.hold, "hold", time.Minute, "how long the held workload keeps its locks")
	flag.StringVar(&s.chart, "chart", "", "draw the headline rows in this SVG `file`")
	flag.StringVar(&s.cpuProfile, "cpuprofile", "", "write a CPU profile to `file`")
	flag.StringVar(&s.memProfile, "memprofile", "", "write an allocation profile to `file`")
	flag.Parse()

	logging.Disable() // go-redis reports each dial that the end of a round cuts short
	if err := profiled(s, func() error { return run(context.Background(), s, os.Stdout) }); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) error {
	if s.rounds < 1 || s.roundTime <= 0 || s.hold <= 0 {
		return errors.New("-rounds, -time and -hold must be positive")
	}
	chosen := choose(workloads(), s)
	if len(chosen) == 0 {
		return errors.New("nothing matches -run and -only")
	}
	l, err := newLab(s)
	if err != nil {
		return err
	}
	defer l.close()

	if _, err := io.WriteString(out, heading(l.serverVersion(ctx), s)); err != nil {
		return err
	}
	var results []result
	for _, w := range chosen {
		r, err := w.run(ctx, l)
		if err != nil {
			return err
		}
		results = append(results, r)
		if _, err := io.WriteString(out, r.details()); err != nil {
			return err
		}
	}
	if _, err := io.WriteString(out, summary(results)); err != nil || s.chart == "" {
		return err
	}
	return os.WriteFile(s.chart, []byte(chart(results)), 0o644)
}

func profiled(s settings, work func() error) error {
	if s.cpuProfile != "" {
		return writeFile(s.cpuProfile, func(w io.Writer) error {
			if err := pprof.StartCPUProfile(w); err != nil {
				return err
			}
			defer pprof.StopCPUProfile()
			return profiled(settings{memProfile: s.memProfile}, work)
		})
	}
	if err := work(); err != nil || s.memProfile == "" {
		return err
	}
	runtime.GC() // the profile is only as recent as the last collection
	return writeFile(s.memProfile, func(w io.Writer) error { return pprof.Lookup("allocs").WriteTo(w, 0) })
}

func writeFile(path string, write func(io.Writer) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(f), f.Close())
}
