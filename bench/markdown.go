package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// markdown reports those of the scenarios that have results.
func markdown(scenarios []scenario, book *results, withPlots bool) string {
	summary := [][]string{{"Scenario", "Evenkeel's targets", "Tighter targets"}}
	var sections strings.Builder
	for _, s := range scenarios {
		rows := contestantRows(s, book)
		if len(rows) == 1 && book.NotRun[s.name] == "" {
			continue
		}
		own := book.of(s.name, keel)
		summary = append(summary, []string{fmt.Sprintf("`%s` %s", s.name, s.title), verdict(s, own, false), verdict(s, own, true)})
		fmt.Fprintf(&sections, "\n## %s\n\n`%s`: %s\n\n%s\n", s.title, s.name, s.setup, table(rows))
		if len(own) == 0 {
			fmt.Fprintf(&sections, "**Evenkeel was %s.**\n", cmp.Or(book.NotRun[s.name], errNotRun.Error()))
		} else {
			sections.WriteString(table(targetRows(s, own)))
		}
		if first := totalOf(own).FirstError; first != "" {
			fmt.Fprintf(&sections, "\nEvenkeel's first error:\n\n    %q\n", first)
		}
		if withPlots && len(curves(s, book)) > 0 {
			fmt.Fprintf(&sections, "\n![%s](%s)\n", s.title, plotFile(s))
		}
	}

	intro := fmt.Sprintf("# Benchmark results\n\nMeasured against the simulator on loopback, not against AWS: %s.\n"+
		"Calls, failures and wrong bytes are totals over the rounds. Other figures are medians, with their range, unless marked.\n\n", book.Machine)
	if book.Scale < 1 {
		intro += fmt.Sprintf("**A smoke test at scale %g: the jobs are too short for the targets to apply.**\n\n", book.Scale)
	}
	return intro + table(summary) + sections.String()
}

func contestantRows(s scenario, book *results) [][]string {
	header := []string{"Contestant", "rounds", "calls", "failed", "wrong bytes"}
	for _, m := range s.columns {
		header = append(header, m.label)
	}
	rows := [][]string{header}
	for _, c := range allContestants {
		rounds := book.of(s.name, c)
		if len(rounds) == 0 {
			continue
		}
		total := totalOf(rounds)
		failed := strconv.Itoa(total.Failed)
		if total.Failed > 0 {
			failed += fmt.Sprintf(" (%.1f%%)", percent(total.Failed, total.Calls))
		}
		calls := strconv.Itoa(total.Calls)
		if total.Unstarted > 0 {
			calls += fmt.Sprintf(" of %d (stopped)", total.Calls+total.Unstarted)
		}
		row := []string{string(c), strconv.Itoa(len(rounds)), calls, failed, strconv.Itoa(total.Wrong)}
		for _, m := range s.columns {
			row = append(row, m.text(rounds))
		}
		rows = append(rows, row)
	}
	return rows
}

func targetRows(s scenario, own []result) [][]string {
	total := totalOf(own)
	rows := [][]string{
		{"Target", "Evenkeel", "Result"},
		{"no failed call, no wrong byte", fmt.Sprintf("%d, %d", total.Failed+total.Unstarted, total.Wrong), metOrMissed(total.flawless())},
	}
	for _, t := range s.targets {
		name := t.String()
		if t.tight {
			name = "tighter: " + name
		}
		rows = append(rows, []string{name, t.text(own), metOrMissed(t.met(own))})
	}
	return rows
}

// verdict judges the ordinary targets, or those and the tighter ones.
func verdict(s scenario, own []result, tight bool) string {
	if tight && !slices.ContainsFunc(s.targets, func(t target) bool { return t.tight }) {
		return ""
	}
	if len(own) == 0 {
		return errNotRun.Error()
	}
	total := totalOf(own)
	missed := slices.ContainsFunc(s.targets, func(t target) bool { return (tight || !t.tight) && !t.met(own) })
	return metOrMissed(!missed && total.flawless())
}

func metOrMissed(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func totalOf(rounds []result) (total tally) {
	for _, r := range rounds {
		total.add(r.tally)
	}
	return total
}

// table takes its header from the first row.
func table(rows [][]string) string {
	var text strings.Builder
	for i, row := range rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|---|%s\n", strings.Repeat("--:|", len(row)-1))
		}
	}
	return text.String()
}
