package main

import (
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func runFiles(t *testing.T, tasks *sim.Tasks, overrides, journal, flags string) (string, error) {
	args := append(strings.Fields(required+"-count 0 "+flags), "-overrides", overrides, "-journal", journal)
	c, err := parse(args, io.Discard)
	require.NoError(t, err)
	var out strings.Builder
	err = c.run(t.Context(), sim.HandlerConfig(tasks), &out, false)
	return out.String(), err
}

func contents(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// If this fails, an upgrade would lose a job's journal. Add a version instead.
const storedJournal = `{"runtasks_journal":1,"job":"nightly","digest":"9340472b9e1b88ab83dcc9ef28f87f47"}
{"time":"2000-01-01T00:00:00Z","kind":"launched","item":0,"status":"unfinished","arn":"ARN","attempts":1}
{"time":"2000-01-01T00:00:02Z","kind":"finished","item":0,"status":"succeeded","arn":"ARN","attempts":1,"started_at":"2000-01-01T00:00:00Z","stopped_at":"2000-01-01T00:00:00Z"}
`

func TestStoredFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks, path := sim.NewTasks(), saved(t, "")
		_, err := runFiles(t, tasks, saved(t, exampleLine), path, "")
		require.NoError(t, err)
		assert.Equal(t, storedJournal, strings.ReplaceAll(contents(t, path), tasks.Launched()[0].ARN, "ARN"))
	})
}

var storedHeader = journalHeader{1, "nightly", "9340472b9e1b88ab83dcc9ef28f87f47"}

func TestAJournalMayBeCutAnywhere(t *testing.T) {
	path := saved(t, "")
	for cut := range len(storedJournal) + 1 {
		require.NoError(t, os.WriteFile(path, []byte(storedJournal[:cut]), 0o600))
		want := 0
		if cut >= len(storedJournal)-1 {
			want = 1
		}
		for added := range 2 {
			j, err := openJournal(path, storedHeader)
			require.NoError(t, err, cut)
			require.Len(t, j.finished, want+added, cut)
			require.NoError(t, j.add(ecsclient.Event{Kind: ecsclient.EventFinished}))
			require.NoError(t, j.file.Close())
		}
	}
}

func TestAWrongJournalIsLeftAlone(t *testing.T) {
	for want, text := range map[string]string{
		"not a journal":     exampleLine,
		"newer":             strings.Replace(storedJournal, ":1,", ":2,", 1),
		`job "weekly"`:      strings.Replace(storedJournal, "nightly", "weekly", 1),
		"another region":    strings.Replace(storedJournal, storedHeader.Digest, "0", 1),
		"line 2 is damaged": strings.Replace(storedJournal, `"kind"`, "kind", 1) + `{"ti`,
	} {
		path := saved(t, text)
		_, err := openJournal(path, storedHeader)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, text, contents(t, path))
	}
}

func TestARerunHoursLater(t *testing.T) {
	for flags, launches := range map[string]int{"": 16, "-skip-forgotten": 11} {
		synctest.Test(t, func(t *testing.T) {
			tasks := sim.NewTasks()
			tasks.Plan = func(task sim.Task) sim.TaskPlan {
				if task.Serial == 0 {
					return sim.TaskPlan{ExitCodes: map[string]int{"main": 1}}
				}
				return sim.TaskPlan{Lasts: time.Minute}
			}
			overrides, path := saved(t, strings.Repeat(exampleLine+"\n", 10)), saved(t, "")
			flags += " -max-in-flight 5 -relaunches 1 -relaunch-on exit -log-group /ecs/work -log-prefix job"
			output, err := runFiles(t, tasks, overrides, path, flags+" -timeout 90s")
			require.ErrorContains(t, err, "interrupted")
			assert.Regexp(t, `task 0 relaunching arn.*exited 1" logs: /ecs/work job/main/\w+\n`, output)
			assert.Contains(t, output, "task 1 running arn")

			for range 2 {
				time.Sleep(3 * time.Hour)
				output, err = runFiles(t, tasks, overrides, path, flags)
				assert.Len(t, tasks.Launched(), launches)
				if launches == 11 {
					assert.EqualError(t, err, "5 of 10 tasks did not succeed")
					assert.Contains(t, output, "\n5 lost\n")
				} else {
					assert.NoError(t, err)
					assert.Contains(t, output, "\n10 succeeded\n")
				}
			}
		})
	}
}
