package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"
)

// String returns the report as tables for people to read. Programs should use
// the fields or JSON: the layout may change.
func (r Report) String() string {
	var sections []string
	if len(r.Buckets) > 0 {
		sections = append(sections, bucketTable(r.Buckets))
	}
	if r.Bottleneck != nil {
		sections = append(sections, bottleneckText(r.Bottleneck))
	}
	if r.S3 != nil {
		sections = append(sections, s3Text(r.S3))
	}
	if len(sections) == 0 {
		sections = append(sections, "No calls have gone through Evenkeel.\n")
	}
	for _, note := range r.Notes {
		sections = append(sections, "Note: "+note+"\n")
	}
	return strings.Join(sections, "\n")
}

func bucketTable(buckets []Bucket) string {
	rows := [][]string{{"SERVICE", "WHERE", "BUCKET", "CALLS", "THROTTLES", "WAITED", "DOCUMENTED", "CURRENT"}}
	for _, b := range buckets {
		rows = append(rows, []string{
			b.Service, cmp.Or(strings.Trim(b.Account+"/"+b.Region, "/"), "-"), b.Name,
			strconv.FormatInt(b.Calls-b.MergedRequests+b.MergedCalls, 10), strconv.FormatInt(b.Throttles, 10), roughly(b.Waited),
			perSecond(b.DocumentedRate, "-"), perSecond(b.CurrentRate, "no limit"),
		})
	}
	if slices.ContainsFunc(buckets, func(b Bucket) bool { return b.MergedRequests > 0 }) {
		const afterCalls = 4
		rows[0] = slices.Insert(rows[0], afterCalls, "REQUESTS")
		for i, b := range buckets {
			rows[i+1] = slices.Insert(rows[i+1], afterCalls, strconv.FormatInt(b.Calls, 10))
		}
	}
	return table(rows)
}

func bottleneckText(b *Bucket) string {
	text := fmt.Sprintf("Held back by %s %q: callers queued for %s, with %d throttles.\n",
		b.Service, b.Name, roughly(b.Blocked), b.Throttles)
	if b.RateQuotaCode != "" {
		text += fmt.Sprintf("In Service Quotas (service %s) its rate is %s", b.QuotaService, b.RateQuotaCode)
		if b.BurstQuotaCode != "" {
			text += " and its burst " + b.BurstQuotaCode
		}
		text += ".\n"
	}
	if b.Advice != "" {
		text += b.Advice + "\n"
	}
	return text
}

func s3Text(s *S3) string {
	text := fmt.Sprintf("S3: %d calls. Hedges (%s): %d sent, %d won, %d denied. Downloads resumed: %d. Uploads cut: %d.\n",
		s.Calls, s.Policy, s.HedgesSent, s.HedgesWon, s.HedgesDenied, s.Resumes, s.UploadsCut)
	if len(s.Delays) == 0 {
		return text
	}
	rows := [][]string{{"ENDPOINT", "OPERATION", "SIZE", "HEDGE AFTER"}}
	for _, d := range s.Delays {
		rows = append(rows, []string{d.Endpoint, d.Operation, d.Size, roughly(d.Delay)})
	}
	return text + table(rows)
}

func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			// Names come from users, and must not break the table or the terminal.
			if !utf8.ValidString(cell) || strings.ContainsFunc(cell, func(r rune) bool { return !strconv.IsPrint(r) }) {
				row[i] = strconv.Quote(cell)
			}
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // a strings.Builder never fails
	}
	_ = w.Flush()
	return text.String()
}

func perSecond(rate float64, none string) string {
	switch {
	case rate == 0:
		return none
	case rate >= 100:
		return fmt.Sprintf("%.0f/s", math.Round(rate))
	}
	return fmt.Sprintf("%.3g/s", rate)
}

func roughly(d time.Duration) string {
	if d >= time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Millisecond).String()
}
