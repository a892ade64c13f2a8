package main

import (
	"cmp"
	"fmt"
	"image/color"
	"math"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Okabe and Ito's palette, which colour-blind readers can tell apart.
var colours = map[contestant]color.Color{
	clean:               color.Black,
	plainSDK:            color.RGBA{213, 94, 0, 255},
	plainHTTP:           color.RGBA{213, 94, 0, 255},
	adaptiveMode:        color.RGBA{230, 159, 0, 255},
	adaptivePerCategory: color.RGBA{86, 180, 233, 255},
	xTime:               color.RGBA{0, 158, 115, 255},
	hedgedHTTP:          color.RGBA{0, 158, 115, 255},
	failsafeGo:          color.RGBA{204, 121, 167, 255},
	quickKeel:           color.RGBA{86, 180, 233, 255},
	keel:                color.RGBA{0, 114, 178, 255},
}

func plotFile(s scenario) string { return s.name + ".png" }

// curves returns each contestant's middle round, by the scenario's first target if there is one,
// if it has anything to plot.
func curves(s scenario, book *results) (chosen []result) {
	for _, c := range allContestants {
		rounds := book.of(s.name, c)
		if len(s.targets) > 0 {
			slices.SortFunc(rounds, func(a, b result) int {
				x, _ := s.targets[0].of(a)
				y, _ := s.targets[0].of(b)
				return cmp.Compare(x, y)
			})
		}
		if len(rounds) == 0 {
			continue
		}
		if middle := rounds[len(rounds)/2]; len(middle.Tail)+len(middle.Admitted) > 0 {
			chosen = append(chosen, middle)
		}
	}
	return chosen
}

func savePlot(s scenario, book *results) error {
	rounds := curves(s, book)
	if len(rounds) == 0 {
		return nil
	}
	p := plot.New()
	p.Title.Text = s.title + " (simulator)"
	p.Title.Padding = vg.Points(8)
	p.Legend.Top, p.Legend.Padding = true, vg.Points(2)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)
	if len(rounds[0].Admitted) > 0 {
		plotRates(p, rounds)
	} else {
		plotTails(p, rounds)
	}
	if err := p.Save(8*vg.Inch, 4.5*vg.Inch, filepath.Join(book.folder, plotFile(s))); err != nil {
		return fmt.Errorf("plot %s: %w", s.name, err)
	}
	return nil
}

func plotTails(p *plot.Plot, rounds []result) {
	for _, r := range rounds {
		addContestant(p, r, r.Tail)
	}
	p.Legend.Left = true
	p.X.Label.Text, p.Y.Label.Text = "percentile", "latency, ms"
	p.X.Tick.Marker = plot.ConstantTicks{
		{Value: math.Log10(2), Label: "p50"}, {Value: 1, Label: "p90"}, {Value: 2, Label: "p99"},
		{Value: 3, Label: "p99.9"}, {Value: 4, Label: "p99.99"},
	}
	p.Y.Scale = plot.LogScale{}
	p.Y.Min, p.Y.Max = p.Y.Min/1.1, p.Y.Max*1.1
	var ticks plot.ConstantTicks
	for decade := 1.0; decade < p.Y.Max; decade *= 10 {
		for _, step := range []float64{1, 2, 3, 5} {
			ticks = append(ticks, plot.Tick{Value: step * decade, Label: fmt.Sprint(step * decade)})
		}
	}
	p.Y.Tick.Marker = ticks
}

func plotRates(p *plot.Plot, rounds []result) {
	for _, r := range rounds {
		addContestant(p, r, r.Admitted)
	}
	limit := slices.Clone(rounds[0].Limit)
	last := limit[len(limit)-1]
	limit = append(limit, point{max(p.X.Max, last.X), last.Y})
	line := addLine(p, "server's limit", limit, color.Black)
	line.StepStyle, line.Dashes = plotter.PostStep, dashes()

	p.Legend.XOffs = vg.Points(-8)
	p.X.Label.Text, p.Y.Label.Text = "seconds", "calls admitted a second (the opening burst is cut off)"
	highest := slices.MaxFunc(limit, func(a, b point) int { return cmp.Compare(a.Y, b.Y) })
	p.X.Min, p.Y.Min, p.Y.Max = 0, 0, 2.2*highest.Y
}

func addContestant(p *plot.Plot, r result, points []point) {
	label := string(r.Contestant)
	if r.Failed > 0 {
		label += fmt.Sprintf(" (%.1f%% failed)", percent(r.Failed, r.Calls))
	}
	line := addLine(p, label, points, colours[r.Contestant])
	switch r.Contestant {
	case keel:
		line.Width *= 2
	case clean:
		line.Dashes = dashes()
	}
}

func addLine(p *plot.Plot, label string, points []point, colour color.Color) *plotter.Line {
	line := &plotter.Line{LineStyle: draw.LineStyle{Color: colour, Width: vg.Points(1.2)}}
	for _, at := range points {
		line.XYs = append(line.XYs, plotter.XY(at))
	}
	p.Add(line)
	p.Legend.Add(label, line)
	return line
}

func dashes() []vg.Length { return []vg.Length{vg.Points(4), vg.Points(3)} }
