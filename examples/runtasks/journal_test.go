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

// The command once wrote these. Item 2 was running when the driver died, part way through a line.
const version1 = `{"runtasks_journal":1,"job":"nightly","digest":"c1ab7d056a84a89121069d056ef69f80"}
{"time":"1999-12-31T00:00:00Z","kind":"launched","item":0,"status":"unfinished","arn":"task/a","attempts":1}
{"time":"1999-12-31T00:00:00Z","kind":"launched","item":1,"status":"unfinished","arn":"task/b","attempts":1}
{"time":"1999-12-31T00:00:02Z","kind":"finished","item":0,"status":"succeeded","arn":"task/a","attempts":1,"started_at":"1999-12-31T00:00:00Z"}
{"time":"1999-12-31T00:00:02Z","kind":"finished","item":1,"status":"exited non-zero","arn":"task/b","exit_code":3,"reason":"why","attempts":1}
{"time":"1999-12-31T00:00:03Z","kind":"launched","item":2,"status":"unfinished","arn":"task/c","attempts":1}
{"time":"1999-12-31T00:00:0`

func TestAJournalOfVersion1OpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks, path := sim.NewTasks(), saved(t, version1)
		_, err := runFiles(t, tasks, saved(t, strings.Repeat(exampleLine+"\n", 4)), path, "")
		require.ErrorIs(t, err, ecsclient.ErrJobKeyReused)
		require.Equal(t, version1, contents(t, path))

		overrides := saved(t, strings.Repeat(exampleLine+"\n", 5))
		for range 2 {
			output, err := runFiles(t, tasks, overrides, path, "")
			assert.ErrorContains(t, err, "2 of 5 tasks did not succeed. 1 are lost")
			assert.Contains(t, output, `task 1 exited non-zero task/b "why"`)
			assert.Contains(t, output, "task 2 lost task/c")
			assert.Len(t, tasks.Launched(), 2)
			time.Sleep(3 * time.Hour)
		}
		_, err = runFiles(t, tasks, overrides, path, "-retry-failed -repeat-lost")
		assert.NoError(t, err)
		assert.Len(t, tasks.Launched(), 4)
	})
}

// Version 1 took a null for an empty argument, and half a character for U+FFFD.
func TestAJournalOfVersion1OpensWithItemsThatAreNowRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		overrides := saved(t, strings.Repeat(`{"containerOverrides":[{"name":"main","command":["\ud83d",null]}]}`+"\n", 5))
		tasks := sim.NewTasks()
		_, err := runFiles(t, tasks, overrides, saved(t, version1), "")
		require.ErrorContains(t, err, "line 1: \\ud83d is half of a character")

		path := saved(t, strings.Replace(version1, "c1ab7d056a84a89121069d056ef69f80", "8b60427e8614f98ed88c89efb41acf89", 1))
		for range 2 {
			_, err = runFiles(t, tasks, overrides, path, "")
			assert.ErrorContains(t, err, "2 of 5 tasks did not succeed. 1 are lost")
			assert.Len(t, tasks.Launched(), 2)
		}
	})
}

func TestARerunHoursLater(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		tasks := sim.NewTasks()
		tasks.Plan = func(task sim.Task) sim.TaskPlan {
			if task.Serial == 0 {
				return sim.TaskPlan{ExitCodes: map[string]int{"main": 1}}
			}
			return sim.TaskPlan{Lasts: time.Minute}
		}
		overrides := saved(t, strings.Repeat(exampleLine+"\n", 10))
		const flags = "-max-in-flight 5 -relaunches 1 -relaunch-on exit -log-group /ecs/work -log-prefix job"
		output, err := runFiles(t, tasks, overrides, "", flags+" -timeout 90s")
		require.ErrorContains(t, err, "interrupted")
		assert.Regexp(t, `task 0 relaunching arn.*exited 1" logs: /ecs/work job/main/\w+\n`, output)
		assert.Contains(t, output, "task 1 running arn")
		assert.Contains(t, output, "Journal: nightly.journal\n")
		for range 2 {
			time.Sleep(3 * time.Hour)
			output, err = runFiles(t, tasks, overrides, "", flags)
			assert.Len(t, tasks.Launched(), 11)
			assert.ErrorContains(t, err, "5 are lost, and may have run")
			assert.Contains(t, output, "\n5 lost\n")
		}
	})
}

func TestTheJournalsNameIsAStoredFormat(t *testing.T) {
	for key, want := range map[string]string{
		"nightly-03-01": "nightly-03-01.journal", "a/b": "a_b-c14cddc0.journal", "a b": "a_b-c8687a08.journal", "../x": "_._x-d6b96a97.journal",
	} {
		assert.Equal(t, want, fileName(key))
	}
}
