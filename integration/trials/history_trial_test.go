package trials

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/stretchr/testify/assert"
)

const usualHistorySeeds = "1-16,12508"

type historyResult struct {
	seed     uint64
	stock    history
	breaches map[breach]string
}

func compareHistories(t *testing.T, c contender, seedList string) []historyResult {
	return forEachSeed(t, seedList, func(seed uint64) historyResult {
		if seedsJitter() {
			cryptotest.SetGlobalRandom(t, seed)
		}
		script := generateHistoryScript(seed)
		stock := script.play(t, stockContender)
		assert.Empty(t, stock.brokenKeys(stock), "seed %d: the excuses must cover the stock SDK itself", seed)
		return historyResult{seed, stock, script.play(t, c).breaches(stock)}
	})
}

func seedsByBreach(results []historyResult) map[breach]int {
	seeds := map[breach]int{}
	for _, r := range results {
		for kind := range r.breaches {
			seeds[kind]++
		}
	}
	return seeds
}

func TestHistories(t *testing.T) {
	results := compareHistories(t, keelContender, cmp.Or(*seedsFlag, usualHistorySeeds))

	var wrong, stockWrong, writes, excusedWrites, keys, excusedKeys int
	for _, r := range results {
		for kind, example := range r.breaches {
			t.Errorf("seed %d: %s: %s", r.seed, kind, example)
		}
		wrong += min(1, len(r.breaches))
		if !r.stock.isLinearizable() {
			stockWrong++
		}
		excused := map[string]int{}
		for _, call := range r.stock {
			excused[call.key] += min(1, call.stockRepeats())
			if call.verb != getObject {
				writes++
			}
		}
		for _, n := range excused {
			keys, excusedKeys, excusedWrites = keys+1, excusedKeys+min(1, n), excusedWrites+n
		}
	}
	fmt.Printf("%d seeds: Evenkeel is wrong on %d; with no excuses, the stock SDK would be on %d\n",
		len(results), wrong, stockWrong)
	fmt.Printf("excused the stock SDK's repeats: %d of %d writes, on %d of %d keys\n",
		excusedWrites, writes, excusedKeys, keys)
	seeds := seedsByBreach(results)
	for _, kind := range slices.Sorted(maps.Keys(seeds)) {
		fmt.Printf("%6d seeds: %s\n", seeds[kind], kind)
	}
	if len(results) >= 10 { // one seed may be all faults
		assert.Less(t, excusedKeys, keys/2, "most keys must be judged with no excuse")
	}
}

func TestHistoriesCatchAClientThatRepeatsSlowWrites(t *testing.T) {
	reckless := contender{
		configure: func(t *testing.T, cfg aws.Config) aws.Config {
			cfg.HTTPClient = cfg.HTTPClient.(*awshttp.BuildableClient).WithTimeout(time.Minute)
			return patient.configure(t, cfg)
		},
		mayStand: func(error, callLog) bool { return false },
	}
	seeds := seedsByBreach(compareHistories(t, reckless, usualHistorySeeds))
	for _, kind := range []breach{notLinearizable, beyondAttempts, beyondStock, deniedEffect} {
		assert.Positive(t, seeds[kind], kind)
	}
}
