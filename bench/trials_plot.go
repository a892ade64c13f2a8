package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// plotTrials draws the distribution in a file that the trials' -results flag wrote.
func plotTrials(path, folder string) error {
	times, successes, err := readTrials(path)
	if err != nil {
		return fmt.Errorf("-trials %s: %w", path, err)
	}
	p := plot.New()
	p.Title.Text, p.Title.Padding = "Evenkeel over the better peer, on generated servers (simulator)", vg.Points(8)
	p.X.Label.Text, p.Y.Label.Text = "percentage of servers, from Evenkeel's best to its worst", "ratio"
	p.Legend.Top, p.Legend.XOffs = true, vg.Points(-60)
	p.Add(plotter.NewGrid())
	slices.Sort(times)
	slices.Sort(successes)
	slices.Reverse(successes)
	addLine(p, fmt.Sprintf("time, on %d servers (lower is better)", len(times)), ranked(times), colours[keel]).Width *= 2
	addLine(p, fmt.Sprintf("successes, on %d with deadlines (higher is better)", len(successes)), ranked(successes), colours[adaptiveMode]).Width *= 2
	addLine(p, "the better peer", []point{{0, 1}, {100, 1}}, colours[clean]).Dashes = dashes()
	p.Y.Min, p.Y.Max = 0, 2.5
	return p.Save(8*vg.Inch, 4.5*vg.Inch, filepath.Join(folder, "generated.png"))
}

func readTrials(path string) (times, successes []float64, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	records, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil {
		return nil, nil, err
	}
	if want := []string{"has_deadlines", "time_ratio", "success_ratio"}; len(records) < 2 || len(records[0]) < 5 || !slices.Equal(records[0][2:5], want) {
		return nil, nil, fmt.Errorf("want results with the columns %v, from the third on", want)
	}
	for _, record := range records[1:] {
		figure, list := record[3], &times
		if record[2] == "true" {
			figure, list = record[4], &successes
		}
		ratio, err := strconv.ParseFloat(figure, 64)
		if err != nil {
			return nil, nil, err
		}
		*list = append(*list, ratio)
	}
	return times, successes, nil
}

func ranked(values []float64) (points []point) {
	for i, value := range values {
		points = append(points, point{100 * float64(i+1) / float64(len(values)), value})
	}
	return points
}
