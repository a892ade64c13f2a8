package quota

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

// WithLimits returns the table with a user's limits, which are keyed by name as
// it was typed. source names the setting in errors.
func (t *Table) WithLimits(source string, limits map[string]adaptive.Limit) (*Table, error) {
	if len(limits) == 0 {
		return t, nil
	}
	changed := *t
	changed.Quotas = slices.Clone(t.Quotas)
	spelled := map[int]string{}
	for _, typed := range slices.Sorted(maps.Keys(limits)) {
		i := slices.IndexFunc(t.Quotas, func(q *Quota) bool { return q.Name == plainName(typed) })
		if i < 0 {
			return nil, fmt.Errorf("%s: unknown category %q, want one of: %s", source, typed, strings.Join(t.Names(), ", "))
		}
		if other, twice := spelled[i]; twice {
			return nil, fmt.Errorf("%s: %q and %q are the same category", source, other, typed)
		}
		spelled[i] = typed
		if err := limits[typed].Validate(); err != nil {
			return nil, fmt.Errorf("%s[%q]: %w", source, typed, err)
		}
		changed.Quotas[i] = new(*t.Quotas[i])
		changed.Quotas[i].Override, changed.Quotas[i].OverrideSource = limits[typed], source
	}
	return &changed, changed.Index()
}

// Names returns the names of the quotas, sorted.
func (t *Table) Names() (names []string) {
	for _, q := range t.Quotas {
		names = append(names, q.Name)
	}
	slices.Sort(names)
	return names
}

// plainName accepts "Cluster read actions", as AWS's table has it, and "CLUSTER_READ".
func plainName(typed string) string {
	words := strings.Fields(strings.NewReplacer("_", " ", "-", " ").Replace(strings.ToLower(typed)))
	return strings.TrimSuffix(strings.Join(words, " "), " actions")
}
