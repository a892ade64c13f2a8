// Command s3trial answers "does hedging help on my bucket, from here?"
//
// Usage:
//
//	s3trial [-requests 5000] [-json] s3://bucket/prefix
//
// It reads the start of objects under the prefix with the stock SDK and with Evenkeel, in
// turns, and compares their latencies. It never writes. It needs s3:ListBucket and
// s3:GetObject. Region, credentials and endpoint come from the SDK's usual environment.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/schollz/progressbar/v3"
)

const maxRequests = 1_000_000

type command struct {
	bucket, prefix string
	requests       int
	json           bool
}

func main() {
	c, err := parse(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt kills
	cfg, err := config.LoadDefaultConfig(ctx)
	if err == nil {
		err = c.run(ctx, cfg, os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// parse also prints its error.
func parse(args []string, stderr io.Writer) (c command, err error) {
	flags := flag.NewFlagSet("s3trial s3://bucket/prefix", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&c.requests, "requests", 5000, "how many reads each side makes")
	flags.BoolVar(&c.json, "json", false, "print only the figures, as JSON")
	var places []string
	for { // flags may follow the place
		if err := flags.Parse(args); err != nil {
			return c, err
		} else if flags.NArg() == 0 {
			break
		}
		places, args = append(places, flags.Arg(0)), flags.Args()[1:]
	}
	scheme, path, _ := strings.Cut(strings.Join(places, " "), "://")
	c.bucket, c.prefix, _ = strings.Cut(path, "/")
	switch {
	case len(places) != 1 || !strings.EqualFold(scheme, "s3") || c.bucket == "":
		err = fmt.Errorf("want one s3://bucket/prefix, not %q", places)
	case c.requests < 1 || c.requests > maxRequests:
		err = fmt.Errorf("-requests is %d, want 1 to %d", c.requests, maxRequests)
	default:
		return c, nil
	}
	_, _ = fmt.Fprintf(stderr, "%v (see -help)\n", err)
	return c, err
}

func (c command) run(ctx context.Context, cfg aws.Config, out, status io.Writer) error {
	if cfg.Region == "" {
		return errors.New("no region is set: use AWS_REGION or a profile")
	}
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("no credentials were found: set AWS_PROFILE, or log in: %w", err)
	}
	intro := out
	if c.json {
		intro, status = io.Discard, io.Discard
	}
	_, _ = fmt.Fprintf(intro, "This makes %d GET requests of up to %d KiB, %d for each side, and one more to find objects.\n"+
		"Hedges add up to about 5%% on Evenkeel's side, and both retry after errors. Nothing is written.\n", 2*c.requests, mostBytes>>10, c.requests)

	t, err := newTrial(ctx, cfg, c.bucket, c.prefix)
	if err != nil {
		return err
	}
	bar := progressbar.NewOptions(c.requests, progressbar.OptionSetWriter(status), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(progressEvery), progressbar.OptionClearOnFinish())
	result, err := t.run(ctx, c.requests, func() { _ = bar.Add(1) })
	if err != nil {
		return err
	}
	if c.json {
		return json.NewEncoder(out).Encode(result)
	}
	_, err = fmt.Fprint(out, "\n", result)
	return err
}
