// Command bench measures Evenkeel and its peers against the simulator, with real
// SDK clients on loopback sockets. See README.md for the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

type options struct {
	scenarios, contestants *regexp.Regexp
	rounds                 int
	scale                  float64
	out, valkey, trials    string
	sweep, list, replace   bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if isWorker() {
		err = work(ctx, os.Stdin, os.Stdout)
	} else {
		err = bench(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, args []string, stdout, progress io.Writer) error {
	o, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	if o.trials != "" {
		return plotTrials(o.trials, o.out)
	}
	chosen, err := o.choose()
	if err != nil {
		return err
	}
	if o.list {
		for _, s := range chosen {
			_, _ = fmt.Fprintf(stdout, "%-20s %s %s\n", s.name, s.title, s.contestants)
		}
		return nil
	}
	book, err := openResults(o.out, o.scale)
	if err != nil {
		return err
	}
	if o.replace && o.rounds > 0 {
		book.forget(chosen)
	}
	if err := useDefaultSettings(); err != nil {
		return err
	}

	runErr := runAll(ctx, chosen, o, book, progress)
	_, printErr := io.WriteString(stdout, markdown(chosen, book, false))
	return errors.Join(runErr, printErr, book.publish())
}

func parseFlags(args []string, usage io.Writer) (options, error) {
	o := options{scenarios: regexp.MustCompile(""), contestants: regexp.MustCompile("")}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.TextVar(o.scenarios, "scenarios", regexp.MustCompile(""), "run the scenarios whose names match this `regexp`")
	flags.TextVar(o.contestants, "contestants", regexp.MustCompile(""), "run the contestants whose names match this `regexp`")
	flags.IntVar(&o.rounds, "rounds", 3, "rounds to run; 0 only reports what -out holds")
	flags.Float64Var(&o.scale, "scale", 1, "multiplies the length of every job; below 1 is for smoke tests")
	flags.StringVar(&o.out, "out", "", "add the results to this `folder`, with Markdown and plots")
	flags.StringVar(&o.valkey, "valkey", "valkey-server", "the `path` of valkey-server")
	flags.StringVar(&o.trials, "trials", "", "only plot this `file` of the trials' results, as generated.png in -out")
	flags.BoolVar(&o.sweep, "sweep", false, "run the sweep over handshakes and kinds of slowness instead")
	flags.BoolVar(&o.list, "list", false, "list the scenarios and their contestants")
	flags.BoolVar(&o.replace, "replace", false, "drop what -out holds for the chosen scenarios and contestants")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; choose scenarios with -scenarios", flags.Arg(0))
	case o.rounds < 0 || o.rounds > 100:
		return o, fmt.Errorf("-rounds is %d, want 0 to 100", o.rounds)
	case !(o.scale > 0 && o.scale <= 10):
		return o, fmt.Errorf("-scale is %g, want above 0, up to 10", o.scale)
	}
	return o, nil
}

// choose returns the scenarios to run, each with only the contestants to run.
func (o options) choose() (chosen []scenario, err error) {
	all := targetScenarios()
	if o.sweep {
		all = sweepScenarios()
	}
	for _, s := range all {
		s.contestants = slices.DeleteFunc(slices.Clone(s.contestants), func(c contestant) bool {
			return !o.contestants.MatchString(string(c))
		})
		if o.scenarios.MatchString(s.name) && len(s.contestants) > 0 {
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("nothing matches -scenarios %q and -contestants %q; see -list", o.scenarios, o.contestants)
	}
	return chosen, nil
}

// useDefaultSettings keeps the caller's EVENKEEL_ variables out of the results.
func useDefaultSettings() (err error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "EVENKEEL_") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	return err
}
