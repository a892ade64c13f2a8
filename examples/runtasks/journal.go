package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"

	"github.com/evenkeel-go/evenkeel/ecsclient"
)

// The journal is a stored format: docs/runtasks.md describes it, and
// journal_test.go pins it.
const (
	journalVersion = 1
	journalStart   = `{"runtasks_journal":`
)

type journalHeader struct {
	Version int    `json:"runtasks_journal"`
	Job     string `json:"job"`
	Digest  string `json:"digest"`
}

type journalEntry struct {
	Time time.Time `json:"time"`
	ecsclient.Event
}

// journal remembers what ECS forgets an hour after a task stops.
type journal struct {
	file     *os.File
	finished []ecsclient.Outcome
	launched map[int]journalEntry // by item, if no end of that task is recorded
}

func openJournal(path string, want journalHeader) (*journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("-journal: %w", err)
	}
	j := &journal{file: file, launched: map[int]journalEntry{}}
	if err := j.load(want); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("-journal %s: %w", path, err)
	}
	return j, nil
}

// load leaves the file ready for appending. It changes none that it refuses.
func (j *journal) load(want journalHeader) error {
	if info, err := j.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return errors.Join(errors.New("not a regular file"), err)
	}
	data, err := io.ReadAll(j.file)
	if err != nil {
		return err
	}
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !bytes.HasPrefix(text, []byte(journalStart)) && !bytes.HasPrefix([]byte(journalStart), text) {
		return errors.New("this file is not a journal of runtasks: name a new one")
	}
	lines := bytes.Split(text, []byte("\n"))
	torn := lines[len(lines)-1] // empty unless a kill cut it short
	if json.Valid(torn) {
		torn = nil
	} else {
		lines = lines[:len(lines)-1]
	}

	var header journalHeader
	if len(lines) > 0 && (json.Unmarshal(lines[0], &header) != nil || header.Version != journalVersion) {
		return fmt.Errorf("line 1 is not the header of version %d: is the journal from a newer runtasks?", journalVersion)
	}
	if len(lines) <= 1 { // nothing was launched, so the job may still be corrected
		if err := j.file.Truncate(0); err != nil {
			return err
		}
		return json.NewEncoder(j.file).Encode(want)
	}
	if header.Job != want.Job {
		return fmt.Errorf("it belongs to the job %q: give each job a journal of its own", header.Job)
	} else if header != want {
		return errors.New("the job had another region, cluster, task definition, count or overrides: restore them, or start a new -job and -journal")
	}
	if err := j.replay(lines[1:]); err != nil {
		return err
	}
	if data = data[:len(data)-len(torn)]; !bytes.HasSuffix(data, []byte("\n")) {
		_, err = j.file.WriteString("\n")
		return err
	}
	return j.file.Truncate(int64(len(data)))
}

func (j *journal) replay(lines [][]byte) error {
	itemOf := map[string]int{} // with -count, a rerun may give a task another item
	for n, line := range lines {
		var e journalEntry
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		} else if err := json.Unmarshal(line, &e); err != nil {
			return fmt.Errorf("line %d is damaged (%w): delete it, and its item may run again", n+2, err)
		}
		if i, ok := itemOf[e.ARN]; ok && j.launched[i].ARN == e.ARN {
			delete(j.launched, i)
		}
		delete(j.launched, e.Item)
		switch e.Kind {
		case ecsclient.EventLaunched:
			j.launched[e.Item], itemOf[e.ARN] = e, e.Item
		case ecsclient.EventFinished:
			j.finished = append(j.finished, e.Outcome)
		}
	}
	return nil
}

// add writes each line with one call, so that only the last can be cut short.
func (j *journal) add(e ecsclient.Event) error {
	if e.Kind == ecsclient.EventRunning || e.Kind == ecsclient.EventWaitingForCapacity || e.Status == ecsclient.Refused {
		return nil
	}
	return json.NewEncoder(j.file).Encode(journalEntry{time.Now().UTC(), e})
}

func (j *journal) close() error { return errors.Join(j.file.Sync(), j.file.Close()) }

// forgotten returns, as Lost, the items whose tasks ended while no run was
// watching, and so long ago that ECS no longer knows how.
func (j *journal) forgotten(ctx context.Context, client *ecs.Client, cluster *string) (lost []ecsclient.Outcome, _ error) {
	old := map[string]ecsclient.Outcome{}
	for _, e := range j.launched {
		if time.Since(e.Time) > 5*time.Minute { // a new task can be missing too
			old[e.ARN] = e.Outcome
		}
	}
	for arns := range slices.Chunk(slices.Sorted(maps.Keys(old)), 100) {
		out, err := client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Cluster: cluster, Tasks: arns})
		if err != nil {
			return nil, fmt.Errorf("looking for the journal's tasks: %w", err)
		}
		for _, failure := range out.Failures {
			if o, ok := old[aws.ToString(failure.Arn)]; ok {
				o.Status, o.Reason = ecsclient.Lost, "it ended while no run was watching, and ECS has forgotten how"
				lost = append(lost, o)
			}
		}
	}
	return lost, nil
}
