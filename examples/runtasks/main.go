// Command runtasks runs a batch of Fargate tasks, once each, and waits for them.
// If it is killed, run it again with the same flags: it continues the job.
//
// Usage:
//
//	runtasks -cluster batch -task-definition work:7 -subnets subnet-1,subnet-2 -job nightly-03-01 \
//		-overrides items.jsonl -relaunches 3 -relaunch-on exit,timeout -task-timeout 1h
//
// For identical tasks, give -count instead of -overrides. The job's journal is the file
// nightly-03-01.journal, unless -journal says otherwise. docs/runtasks.md describes both files.
//
// Several jobs in one account share its quotas if each is given the same Redis or
// Valkey server, with -store redis://host:6379.
//
// Region, credentials and endpoint come from the SDK's usual environment. The exit
// code is 0 if every task succeeded, 2 for bad flags, and otherwise 1.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/term"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/fleet"
)

type command struct {
	job     ecsclient.Job
	options ecsclient.RunOptions
	store   *redis.Options // nil without -store

	overridesPath, journalPath string
	alsoRelaunch               []ecsclient.Status
	timeout                    time.Duration
}

func main() {
	c, err := parse(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(2)
	}
	logging.Disable() // go-redis logs each failed dial, and the report tells of an outage
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second interrupt kills

	cfg, err := config.LoadDefaultConfig(ctx)
	if err == nil {
		err = c.run(ctx, cfg, os.Stdout, term.IsTerminal(int(os.Stdout.Fd())))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (c command) run(ctx context.Context, cfg aws.Config, out io.Writer, terminal bool) (err error) {
	if cfg.Region == "" {
		return errors.New("no region is set: use AWS_REGION or a profile")
	}
	digest := sha256.New() // as a journal of version 1 has it
	_, _ = fmt.Fprintln(digest, cfg.Region, *c.job.Input.Cluster, *c.job.Input.TaskDefinition, c.job.Count)
	if c.overridesPath != "" {
		c.job.Items, err = readOverrides(c.overridesPath, digest)
	}
	version1Digest := fmt.Sprintf("%x", digest.Sum(nil)[:16])
	// A job that version 1 began with altered items must keep them, or its journal would not match.
	if err != nil && (!errors.As(err, new(alteredError)) || !c.journalBeginsWith(version1Digest)) {
		return fmt.Errorf("-overrides: %w", err)
	}
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	var store *fleet.Store
	if c.store != nil {
		client := redis.NewClient(c.store)
		defer func() { _ = client.Close() }()
		if store, err = fleet.New(client); err != nil {
			return err
		}
	}
	keel, err := evenkeel.Install(&cfg, func(o *evenkeel.Options) { o.Fleet = store })
	if err != nil {
		return err
	}

	var place string
	c.options.Journal, place = c.journal(cfg, version1Digest)
	_, _ = fmt.Fprintln(out, "Journal:", place)

	progress := newProgress(out, c.job.Count+len(c.job.Items), terminal)
	c.options.OnEvent = progress.add
	outcomes, err := ecsclient.RunTasks(ctx, ecs.NewFromConfig(cfg), c.job, func(o *ecsclient.RunOptions) { *o = c.options })
	totals := progress.finish(outcomes)
	if outcomes != nil {
		_, _ = fmt.Fprint(out, "\n", keel.Report())
	}
	return c.verdict(ctx, totals, len(outcomes), err)
}

// verdict says what went wrong, and what to do, in the command's words.
func (c command) verdict(ctx context.Context, totals map[ecsclient.Status]int, items int, err error) error {
	lost, open := totals[ecsclient.Lost], totals[ecsclient.Unfinished]+totals[ecsclient.Refused]
	switch {
	case errors.Is(err, ecsclient.ErrJournal):
		return fmt.Errorf("-journal: %w", err)
	case err != nil && ctx.Err() != nil && !c.options.StopOnCancel:
		return errors.New("interrupted: the tasks run on, and the same command continues the job")
	case err != nil && (open > 0 || !errors.Is(err, ecsclient.ErrLost)), totals[ecsclient.Succeeded] == items:
		return err
	}
	text := fmt.Sprintf("%d of %d tasks did not succeed", items-totals[ecsclient.Succeeded], items)
	if lost > 0 {
		text += fmt.Sprintf(". %d are lost, and may have run: look for what they did, or if a repeat does no harm, add -repeat-lost", lost)
	}
	if totals[ecsclient.Succeeded]+lost+open < items {
		text += ". To try the failed ones again, add -retry-failed"
	}
	return errors.New(text)
}
