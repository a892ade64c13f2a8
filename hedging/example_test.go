package hedging_test

import (
	"context"
	"fmt"
	"time"

	"github.com/evenkeel-go/evenkeel/hedging"
)

// lookup is a request whose first try hangs.
type lookup struct{ budget *hedging.Budget }

func (l lookup) Due(int) (start bool, askAgain time.Duration) { return l.budget.Take(), 0 }

func (lookup) Run(ctx context.Context, request int) (result string, good bool) {
	if request == 0 {
		<-ctx.Done()
		return "", false
	}
	return "an answer", true
}

func (lookup) Discard(string) {} // close a loser's body here

func Example() {
	var ( // share both between requests of one kind
		trigger hedging.Trigger
		budget  hedging.Budget
	)
	for range 20 { // earlier requests
		trigger.Observe(5*time.Millisecond, false)
	}

	budget.Earn()
	delay, _ := trigger.Delay(1)
	start := time.Now()
	result, request, release := hedging.Race(context.Background(), delay, lookup{&budget})
	defer release()
	trigger.Observe(time.Since(start), request > 0)

	fmt.Println(result, "from request", request)
	// Output: an answer from request 1
}
