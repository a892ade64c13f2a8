package ecsclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"
)

const unansweredReason = "RunTask gave no answer, and may have launched a task"

// drain waits for the calls under way, so that no ARN goes missing.
func (r *run) drain() {
	for r.calls > 0 {
		r.receive(<-r.replies)
	}
	for _, c := range r.chains {
		if c.unanswered {
			for _, i := range r.itemsToLaunch(c) {
				r.outcomes[i].Reason = unansweredReason
			}
		}
	}
}

// receive records a reply, and tells whether it brought a new task.
func (r *run) receive(rep reply) (gained bool) {
	c := rep.chain
	c.busy = false
	r.calls--
	r.inFlight -= rep.asked
	r.keyVerified = r.keyVerified || len(rep.arns) > 0
	conflict, conflicted := errors.AsType[*types.ConflictException](rep.err)
	if conflicted && r.keyVerified {
		rep.arns = conflict.ResourceIds
	}
	c.unanswered = (c.unanswered || rep.inDoubt) && rep.err != nil && !conflicted
	for _, arn := range rep.arns {
		if i, latest := r.record(arn, c.origin); latest {
			r.watch(i)
			r.lastLaunch, r.noRoomSince, gained = time.Now(), time.Time{}, true
		}
	}
	return gained
}

// judge decides what the chain does next. An error ends the run.
func (r *run) judge(ctx context.Context, rep reply, gained bool) error {
	c := rep.chain
	if c.launchedNone = !gained; gained {
		c.pauses = nil
	}
	if conflict, ok := errors.AsType[*types.ConflictException](rep.err); ok {
		return r.judgeConflict(ctx, c, conflict)
	}
	if rep.err != nil {
		return r.judgeError(rep)
	}
	c.token++
	switch failures := rep.out.Failures; {
	case len(rep.arns) >= rep.asked && gained:
	case len(rep.arns) >= rep.asked: // a replay of tasks that were adopted already
		return r.countUsedToken(c)
	case mayFindRoom(failures) && r.waitForRoom(c):
	case rep.hasNonce:
		r.refuse(c, failureText(failures))
	default:
		c.needsNonce = true
	}
	return nil
}

func (r *run) judgeConflict(ctx context.Context, c *chain, conflict *types.ConflictException) error {
	if !r.keyVerified && !r.scanComplete {
		// Either the key was reused, or an earlier run asked for another count. The tasks' marks tell which.
		if err := r.adopt(ctx, true); err != nil {
			return err
		}
		if r.keyVerified {
			return nil // ask again: the key is now known to be this job's
		}
	}
	if !r.keyVerified && !r.knowsAll(c.batch, conflict.ResourceIds) {
		return fmt.Errorf("%w: %w", ErrJobKeyReused, conflict)
	}
	c.token++
	return r.countUsedToken(c)
}

// countUsedToken bounds the walk through tokens that earlier runs have used.
func (r *run) countUsedToken(c *chain) error {
	if c.conflicts++; c.conflicts > maxChainLength {
		return fmt.Errorf("ECS knows %d client tokens in a row for batch %d", maxChainLength, c.batch)
	}
	return nil
}

// judgeError keeps the client token, since a call that fails does not use it up.
func (r *run) judgeError(rep reply) error {
	_, invalid := errors.AsType[smithy.InvalidParamsError](rep.err)
	_, message := apiError(rep.err)
	switch {
	case isTransient(rep.err):
		return rep.err
	case isNoRoom(rep.err):
		if !r.waitForRoom(rep.chain) {
			r.refuse(rep.chain, message)
		}
	case len(r.job.Items) > 0 && (invalid || isBadRequest(rep.err)):
		r.refuse(rep.chain, rep.err.Error())
		if r.badRequests++; r.badRequests == maxBadRequests && !r.keyVerified {
			r.refusal = rep.err
		}
	case r.refusal == nil:
		r.refusal = rep.err
	}
	return nil
}

// waitForRoom returns false once the job has waited long enough.
func (r *run) waitForRoom(c *chain) bool {
	if r.noRoomSince.IsZero() {
		r.noRoomSince = time.Now()
	}
	left := r.options.RoomTimeout - time.Since(r.noRoomSince)
	if left <= 0 {
		return false
	}
	if c.pauses == nil {
		c.pauses = newBackoff()
	}
	c.notBefore = time.Now().Add(min(c.pauses.NextBackOff(), left))
	return true
}

func (r *run) refuse(c *chain, reason string) {
	e := ending{status: Refused, reason: reason}
	if c.unanswered {
		e = ending{status: Lost, reason: unansweredReason + "; then: " + reason}
	} else if c.replaces != nil {
		e = *c.replaces
		e.reason += "; the relaunch was refused: " + reason
	}
	for _, i := range r.itemsToLaunch(c) {
		r.finish(i, &e)
	}
}

// refuseAll ends every chain that has no call under way.
func (r *run) refuseAll() {
	for r.addChain() {
	}
	reason := r.refusal.Error()
	r.chains = slices.DeleteFunc(r.chains, func(c *chain) bool {
		if !c.busy {
			r.refuse(c, reason)
		}
		return !c.busy
	})
}
