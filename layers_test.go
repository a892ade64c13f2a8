package evenkeel_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/evenkeel-go/evenkeel"

// layers is the table in CONTRIBUTING.md. A package may import only from later rows.
var layers = [][]string{
	{"."},
	{"ecsclient", "s3client", "apigwclient", "fleet"},
	{"middleware", "internal/prefixes", "internal/download", "internal/merge"},
	{"internal/engine"},
	{"internal/services"},
	{"internal/quota", "internal/settings", "internal/sdkshim"},
	{"internal/fleetlimit"},
	{"adaptive"},
	{"hedging", "report", "internal/learn", "internal/waitqueue", "internal/fresh", "internal/routes", "internal/throughput"},
	{"internal/bounded", "internal/race"},
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, pkg) })
}

func TestImportsPointDown(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	require.NoError(t, err)
	text := strings.ReplaceAll(strings.ReplaceAll(string(listed), module+"/", "./"), module, "./.")

	checked := 0
	for line := range strings.Lines(text) {
		imports := strings.Fields(line)
		pkg := strings.TrimPrefix(imports[0], "./")
		if top, _, _ := strings.Cut(pkg, "/"); slices.Contains([]string{"examples", "soak", "trials", "integration", "evenkeeltest"}, top) {
			continue
		}
		simulator := strings.HasPrefix(pkg, "internal/sim")
		require.True(t, simulator || layerOf(pkg) >= 0, "give %s a row, here and in CONTRIBUTING.md", pkg)
		for _, imported := range imports[1:] {
			own, isOwn := strings.CutPrefix(imported, "./")
			switch checked++; {
			case simulator:
				assert.True(t, !isOwn || strings.HasPrefix(own, "internal/sim"), "the simulator shares no code with the library, but imports %s", own)
			case isOwn:
				assert.Greater(t, layerOf(own), layerOf(pkg), "%s imports %s", pkg, own)
			case strings.HasPrefix(imported, "github.com/aws/"):
				assert.Less(t, layerOf(pkg), layerOf("internal/fleetlimit"), "%s imports %s", pkg, imported)
			case strings.Contains(imported, "redis"):
				assert.Equal(t, "fleet", pkg, "only fleet links Redis")
			}
		}
	}
	assert.Greater(t, checked, 100)
}
