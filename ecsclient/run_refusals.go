package ecsclient

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// cause is why ECS did not do what it was asked. The more hopeful come first.
type cause int

const (
	passing            cause = iota // a throttle, or a fault of the network or the server
	expiredCredentials              // passes once they are renewed
	shortage                        // there is no room for the task yet
	unknown                         // not in the table
	likelyMistake                   // in this request, but time has been known to cure it
	mistake                         // in this request
	fatal                           // no other request of the job would do better
	causes
)

// How long a refusal must last before it is believed.
const (
	unknownPatience       = 5 * time.Minute
	likelyMistakePatience = 30 * time.Second
)

// placement stands for the error code of an entry in RunTask's Failures.
const placement = "Failures"

// refusals classifies the errors of RunTask, DescribeTasks, ListTasks and
// StopTask, the errors common to all of ECS, and RunTask's failure reasons. The
// first row that matches decides. docs/runner-reference.md has the same table.
var refusals = []refusalRow{
	refusal(`ExpiredToken(Exception)?|RequestExpired`, ``, expiredCredentials),
	refusal(`ServerException|InternalFailure|ServiceUnavailable(Exception)?|UpdateInProgressException`, ``, passing),
	refusal(`RequestAbortedException|RequestTimeout(Exception)?|RequestTimeTooSkewed`, ``, passing),
	refusal(`InvalidSignatureException`, `signature (expired|not yet current)`, passing),

	refusal(`LimitExceededException`, ``, shortage),
	refusal(`.*`, `^RESOURCE:|^(AGENT|LOCATION|INACTIVE|DRAINING)$|no active instances|empty capacity provider`, shortage),
	refusal(placement, `no.active.instances|empty.capacity.provider|insufficient.*capacity`, shortage),
	refusal(`.*`, `no container instances?|placement constraint unsatisfied|^(MemberOf|DistinctInstance)`, shortage),
	refusal(`.*`, `capacity is unavailable|insufficient [a-z ]*capacity|reached the limit on the number of|provisioning (capacity|state)`, shortage),

	refusal(placement, `^(ATTRIBUTE|MISSING)$`, likelyMistake),
	refusal(`InvalidParameterException|ClientException`, `^task ?definition (is inactive|not found)`, fatal),
	refusal(`InvalidParameterException|ClientException`, `(^| )(does not exist|not found|must|should|cannot|invalid|is required|is not a)($|[ .:,])`, mistake),
	refusal(`InvalidParameterException|ClientException`, ``, likelyMistake),
	refusal(`Validation(Error|Exception)|SerializationException|MalformedHttpRequestException|RequestEntityTooLargeException`, ``, mistake),

	refusal(`AccessDenied(Exception)?|NotAuthorized|OptInRequired|BlockedException`, ``, fatal),
	refusal(`IncompleteSignature(Exception)?|MissingAuthenticationToken(Exception)?|InvalidAction|UnknownOperationException`, ``, fatal),
	refusal(`ClusterNotFoundException|PlatformUnknownException|PlatformTaskDefinitionIncompatibilityException|UnsupportedFeatureException`, ``, fatal),
}

type refusalRow struct {
	codes, text *regexp.Regexp
	cause       cause
}

func refusal(codes, text string, c cause) refusalRow {
	return refusalRow{regexp.MustCompile(`^(` + codes + `)$`), regexp.MustCompile(`(?i)` + text), c}
}

func lookUpRefusal(code, text string) cause {
	for _, row := range refusals {
		if row.codes.MatchString(code) && row.text.MatchString(text) {
			return row.cause
		}
	}
	return unknown
}

func causeOf(err error) cause {
	if _, invalid := errors.AsType[smithy.InvalidParamsError](err); invalid {
		return mistake
	}
	if !isRejection(err) || isThrottle(err) || isFamilyCollision(err) {
		return passing
	}
	c := lookUpRefusal(apiError(err))
	if c == unknown && retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary {
		return passing
	}
	return c
}

// causeOfShortfall takes the most hopeful reason: on EC2 each instance gives its
// own, and one that may clear is enough.
func causeOfShortfall(failures []types.Failure) cause {
	if len(failures) == 0 || anyReason(failures, throttleText) {
		return shortage
	}
	best := fatal
	for _, failure := range failures {
		best = min(best, lookUpRefusal(placement, aws.ToString(failure.Reason)))
	}
	return best
}

func isTransient(err error) bool { return causeOf(err) <= expiredCredentials }

// isBadRequest tells whether ECS objects to what this one request holds.
func isBadRequest(err error) bool {
	return err != nil && slices.Contains([]cause{likelyMistake, mistake}, causeOf(err))
}

// isRejection tells whether ECS answered that it did nothing.
func isRejection(err error) bool {
	status := engine.StatusOf(err)
	return status >= http.StatusBadRequest && status < http.StatusInternalServerError
}
