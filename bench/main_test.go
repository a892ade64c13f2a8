package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if isWorker() {
		main()
		return
	}
	os.Exit(m.Run())
}

func runBench(t *testing.T, args ...string) (string, error) {
	var stdout strings.Builder
	err := bench(t.Context(), args, &stdout, io.Discard)
	return stdout.String(), err
}

func TestInvocationsAddUp(t *testing.T) {
	out := t.TempDir()
	tiny := func(scenario string, more ...string) {
		args := []string{"-out", out, "-scale", "0.005", "-rounds", "1", "-contestants", "evenkeel", "-scenarios", scenario}
		_, err := runBench(t, append(args, more...)...)
		require.NoError(t, err)
	}
	report := func() string {
		text, err := os.ReadFile(filepath.Join(out, reportFile))
		require.NoError(t, err)
		return string(text)
	}

	tiny("s3-healthy|fleet-probe")
	tiny("s3-healthy")
	assert.Contains(t, report(), "| clean | 2 | 160 | 0 | 0 |")
	assert.Contains(t, report(), "| evenkeel | 2 | 160 | 0 | 0 |")
	assert.Contains(t, report(), "| evenkeel | 1 | 512 | 0 | 0 |", "the worker process's calls")
	assert.FileExists(t, filepath.Join(out, "s3-healthy.png"))
	assert.FileExists(t, filepath.Join(out, "fleet-probe.png"))

	tiny("s3-healthy", "-replace")
	assert.Contains(t, report(), "| evenkeel | 1 | 80 | 0 | 0 |")

	_, err := runBench(t, "-out", out, "-rounds", "0")
	assert.ErrorContains(t, err, "is from -scale 0.005")
}

func TestEveryScenarioIsReportedAfterSeveralRounds(t *testing.T) {
	book, err := openResults("", 1)
	require.NoError(t, err)
	all := slices.Concat(targetScenarios(), sweepScenarios())
	for _, s := range all {
		for range 2 {
			require.NoError(t, book.add(result{Scenario: s.name, Contestant: keel, outcome: outcome{Tail: []point{{1, 1}}}}))
		}
	}
	report := markdown(all, book, true)
	for _, s := range all {
		assert.Contains(t, report, "("+plotFile(s)+")")
	}
}

func TestMissingValkeyIsReported(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "valkey-server")
	report, err := runBench(t, "-scenarios", "fleet-valkey", "-contestants", "evenkeel", "-rounds", "1", "-valkey", absent)
	require.NoError(t, err)
	assert.Contains(t, report, "Evenkeel was not run: it needs valkey-server")
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-scale 0":          "-scale is 0",
		"-rounds -1":        "-rounds is -1",
		"-scenarios (":      "missing closing )",
		"-scenarios nosuch": "nothing matches",
		"s3-healthy":        "unexpected argument",
	} {
		_, err := runBench(t, strings.Fields(args)...)
		assert.ErrorContains(t, err, want)
	}
}
