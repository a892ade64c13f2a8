package settings

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/hedging"
)

// Environment is what the EVENKEEL_ variables say. Entry points start from it,
// so that options set in code win.
type Environment struct {
	Common  Common
	Hedging hedging.Policy

	DisableMerging bool

	// ECSLimits is keyed by category, as it was typed.
	ECSLimits map[string]adaptive.Limit

	Limits   []BucketLimit
	Ceilings []string
	CoreOnly bool
}

// ECSLimitsVariable holds entries such as "cluster read=50/20".
const ECSLimitsVariable = "EVENKEEL_ECS_LIMITS"

// FromEnvironment reads the variables. Surrounding spaces and letter case do
// not matter, and an empty variable is unset.
func FromEnvironment() (Environment, error) {
	var env Environment
	err := errors.Join(
		read("EVENKEEL_WORKERS", parseWorkers, &env.Common.Workers),
		read("EVENKEEL_SHARE", parseShare, &env.Common.Share),
		read("EVENKEEL_PATIENCE", parseDuration, &env.Common.Patience),
		read("EVENKEEL_PROBE", parseSwitch, &env.Common.Probe),
		read("EVENKEEL_DISABLED", parseSwitch, &env.Common.Disabled),
		read("EVENKEEL_HEDGING", parsePolicy, &env.Hedging),
		read("EVENKEEL_MERGING", parseOff, &env.DisableMerging),
		read(ECSLimitsVariable, parseLimits, &env.ECSLimits),
		read(LimitsVariable, parseBucketLimits, &env.Limits),
		read(CeilingsVariable, func(text string) ([]string, error) { return entries(text), nil }, &env.Ceilings),
		read("EVENKEEL_CORE_ONLY", parseSwitch, &env.CoreOnly),
	)
	return env, err
}

func read[T any](name string, parse func(string) (T, error), into *T) (err error) {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return nil
	}
	if *into, err = parse(strings.ToLower(text)); err != nil {
		return fmt.Errorf("%s is %q: %w", name, text, err)
	}
	return nil
}

func parseWorkers(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > MaxWorkers {
		return 0, fmt.Errorf("want a whole number from 1 to %d", MaxWorkers)
	}
	return n, nil
}

func parseShare(text string) (float64, error) {
	number, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	if err != nil || !(share > 0 && share <= 1) {
		return 0, errors.New("want a fraction above 0, up to 1, written as 0.5 or 50%")
	}
	return share, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d <= 0 {
		return 0, errors.New("want a time above 0 with its unit, such as 90s, 5m or 1h30m")
	}
	return d, nil
}

func parseSwitch(text string) (bool, error) {
	switch text {
	case "true", "1", "on", "yes":
		return true, nil
	case "false", "0", "off", "no":
		return false, nil
	}
	return false, errors.New("want true or false (or on, off, yes, no, 1, 0)")
}

func parseOff(text string) (bool, error) {
	on, err := parseSwitch(text)
	return err == nil && !on, err
}

func parsePolicy(text string) (hedging.Policy, error) {
	on, err := parseSwitch(text)
	switch {
	case text == hedging.Documented.String():
		return hedging.Documented, nil
	case text == hedging.Learned.String() || on:
		return hedging.Learned, nil
	case err == nil:
		return hedging.Off, nil
	}
	return 0, errors.New("want learned, documented or off")
}

func parseLimits(text string) (map[string]adaptive.Limit, error) {
	limits := map[string]adaptive.Limit{}
	for _, entry := range entries(text) {
		name, figures, _ := strings.Cut(entry, "=")
		burstText, rateText, _ := strings.Cut(figures, "/")
		burst, burstErr := strconv.ParseFloat(strings.TrimSpace(burstText), 64)
		rate, rateErr := strconv.ParseFloat(strings.TrimSpace(rateText), 64)
		if burstErr != nil || rateErr != nil {
			return nil, fmt.Errorf("entry %q: want category=burst/rate, such as cluster read=50/20", entry)
		}
		name = strings.TrimSpace(name)
		if _, twice := limits[name]; twice {
			return nil, fmt.Errorf("category %q is given twice", name)
		}
		limits[name] = adaptive.Limit{Burst: burst, Rate: rate}
	}
	return limits, nil
}
