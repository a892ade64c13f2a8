// Command released names everything that release cf9d046 exported, with its type.
// It must compile against every later release. A constant that changed its value
// would make a duplicate key.
package main

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/metrics"
	smithymiddleware "github.com/aws/smithy-go/middleware"
	"github.com/redis/go-redis/v9"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/apigwclient"
	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/fleet"
	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/middleware"
	"github.com/evenkeel-go/evenkeel/report"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func main() {}

var (
	_ func(*aws.Config, ...func(*evenkeel.Options)) (*evenkeel.Keel, error) = evenkeel.Install
	_ map[evenkeel.Keel]bool
	_ func(*evenkeel.Keel, string, any)                                                                                                   = (*evenkeel.Keel).Apply
	_ func(*evenkeel.Keel, *aws.Config) error                                                                                             = (*evenkeel.Keel).Join
	_ func(*evenkeel.Keel, http.RoundTripper, apigwclient.Limits, ...func(*apigwclient.TransportOptions)) (*apigwclient.Transport, error) = (*evenkeel.Keel).NewTransport
	_ func(*evenkeel.Keel) report.Report                                                                                                  = (*evenkeel.Keel).Report
	_ *middleware.Common                                                                                                                  = &new(evenkeel.Options).Common
	_ *ecsclient.Settings                                                                                                                 = &new(evenkeel.Options).ECS
	_ *s3client.Settings                                                                                                                  = &new(evenkeel.Options).S3
	_ *apigwclient.Settings                                                                                                               = &new(evenkeel.Options).APIGateway
)

var (
	_ func(*adaptive.Bucket)                = (*adaptive.Bucket).Drain
	_ func(*adaptive.Bucket) adaptive.Stats = (*adaptive.Bucket).Stats
	_ func(*adaptive.Bucket) bool           = (*adaptive.Bucket).TryTake
	_ map[adaptive.Call]bool
	_ func(*adaptive.Call)                                          = (*adaptive.Call).Admitted
	_ func(*adaptive.Call, *adaptive.Bucket, error) error           = (*adaptive.Call).Throttled
	_ func(*adaptive.Call, context.Context, ...adaptive.Cost) error = (*adaptive.Call).Wait
	_ func(*adaptive.Call) time.Duration                            = (*adaptive.Call).Waited
	_ map[adaptive.Cost]bool
	_ **adaptive.Bucket = &new(adaptive.Cost).Bucket
	_ *float64          = &new(adaptive.Cost).Tokens
	_ map[adaptive.Limit]bool
	_ *float64                                                                   = &new(adaptive.Limit).Burst
	_ *float64                                                                   = &new(adaptive.Limit).Rate
	_ func(*adaptive.Limit) error                                                = (*adaptive.Limit).Validate
	_ func(adaptive.Limit, ...func(*adaptive.Options)) (*adaptive.Bucket, error) = adaptive.NewBucket
	_ *string                                                                    = &new(adaptive.Options).Name
	_ *float64                                                                   = &new(adaptive.Options).Share
	_ *bool                                                                      = &new(adaptive.Options).Probe
	_ *float64                                                                   = &new(adaptive.Options).ThrottledAt
	_ *time.Duration                                                             = &new(adaptive.Options).Patience
	_ *func(rate float64)                                                        = &new(adaptive.Options).OnRateChange
	_ map[adaptive.StalledError]bool
	_ *string                             = &new(adaptive.StalledError).Bucket
	_ *time.Duration                      = &new(adaptive.StalledError).For
	_ *error                              = &new(adaptive.StalledError).Throttle
	_ func(*adaptive.StalledError) string = (*adaptive.StalledError).Error
	_ func(*adaptive.StalledError) error  = (*adaptive.StalledError).Unwrap
	_ map[adaptive.Stats]bool
	_ *int64         = &new(adaptive.Stats).Attempts
	_ *int64         = &new(adaptive.Stats).Throttles
	_ *int           = &new(adaptive.Stats).Waiting
	_ *time.Duration = &new(adaptive.Stats).Waited
	_ *time.Duration = &new(adaptive.Stats).Blocked
	_ *float64       = &new(adaptive.Stats).Rate
	_ *float64       = &new(adaptive.Stats).SendRate
	_ *bool          = &new(adaptive.Stats).Throttling
	_ map[adaptive.WaitError]bool
	_ *string                           = &new(adaptive.WaitError).Bucket
	_ *time.Duration                    = &new(adaptive.WaitError).Waited
	_ *time.Duration                    = &new(adaptive.WaitError).Needed
	_ *error                            = &new(adaptive.WaitError).Err
	_ *error                            = &new(adaptive.WaitError).Throttle
	_ func(*adaptive.WaitError) string  = (*adaptive.WaitError).Error
	_ func(*adaptive.WaitError) []error = (*adaptive.WaitError).Unwrap
)

var (
	_ map[apigwclient.BlockedError]bool
	_ *string                                                                                                                                      = &new(apigwclient.BlockedError).Bucket
	_ func(*apigwclient.BlockedError) string                                                                                                       = (*apigwclient.BlockedError).Error
	_ *string                                                                                                                                      = &new(apigwclient.Limits).Stage
	_ *apigwclient.RouteLimit                                                                                                                      = &new(apigwclient.Limits).Default
	_ *map[string]apigwclient.RouteLimit                                                                                                           = &new(apigwclient.Limits).Routes
	_ func(*apigwclient.Middleware, string, any)                                                                                                   = (*apigwclient.Middleware).Apply
	_ func(*apigwclient.Middleware, http.RoundTripper, apigwclient.Limits, ...func(*apigwclient.TransportOptions)) (*apigwclient.Transport, error) = (*apigwclient.Middleware).NewTransport
	_ func(*apigwclient.Middleware) report.Report                                                                                                  = (*apigwclient.Middleware).Report
	_ func(...func(*apigwclient.Options)) (*apigwclient.Middleware, error)                                                                         = apigwclient.NewMiddleware
	_ func(http.RoundTripper, apigwclient.Limits, ...func(*apigwclient.Options)) (*apigwclient.Transport, error)                                   = apigwclient.NewTransport
	_ *middleware.Common                                                                                                                           = &new(apigwclient.Options).Common
	_ *apigwclient.Settings                                                                                                                        = &new(apigwclient.Options).Settings
	_ map[apigwclient.QuotaError]bool
	_ *string                                     = &new(apigwclient.QuotaError).Bucket
	_ *error                                      = &new(apigwclient.QuotaError).Err
	_ func(*apigwclient.QuotaError) string        = (*apigwclient.QuotaError).Error
	_ func(*apigwclient.QuotaError) error         = (*apigwclient.QuotaError).Unwrap
	_ func(io.Reader) (apigwclient.Limits, error) = apigwclient.ReadLimits
	_ func(io.Reader) ([]string, error)           = apigwclient.ReadRoutes
	_ map[apigwclient.RouteLimit]bool
	_ **int                         = &new(apigwclient.RouteLimit).Burst
	_ **float64                     = &new(apigwclient.RouteLimit).Rate
	_ *adaptive.Limit               = &new(apigwclient.Settings).AccountLimit
	_ *apigwclient.TransportOptions = &new(apigwclient.Settings).TransportOptions
	_ map[apigwclient.Transport]bool
	_ func(*apigwclient.Transport)                                        = (*apigwclient.Transport).CloseIdleConnections
	_ func(*apigwclient.Transport) report.Report                          = (*apigwclient.Transport).Report
	_ func(*apigwclient.Transport, *http.Request) (*http.Response, error) = (*apigwclient.Transport).RoundTrip
	_ *[]string                                                           = &new(apigwclient.TransportOptions).Routes
	_ *string                                                             = &new(apigwclient.TransportOptions).BasePath
	_ *string                                                             = &new(apigwclient.TransportOptions).Region
	_ *aws.CredentialsProvider                                            = &new(apigwclient.TransportOptions).Credentials
)

var (
	_ *error                                                                                                         = &ecsclient.ErrJobKeyReused
	_ ecsclient.Status                                                                                               = ecsclient.ExitedNonZero
	_                                                                                                                = map[bool]int{false: 0, ecsclient.ExitedNonZero == "exited non-zero": 1}
	_ ecsclient.Status                                                                                               = ecsclient.FailedToStart
	_                                                                                                                = map[bool]int{false: 0, ecsclient.FailedToStart == "failed to start": 1}
	_ ecsclient.Status                                                                                               = ecsclient.Interrupted
	_                                                                                                                = map[bool]int{false: 0, ecsclient.Interrupted == "interrupted": 1}
	_ *string                                                                                                        = &new(ecsclient.Job).Key
	_ *ecs.RunTaskInput                                                                                              = &new(ecsclient.Job).Input
	_ *int                                                                                                           = &new(ecsclient.Job).Count
	_ *[]types.TaskOverride                                                                                          = &new(ecsclient.Job).Items
	_ *[]ecsclient.Outcome                                                                                           = &new(ecsclient.Job).Finished
	_ ecsclient.Status                                                                                               = ecsclient.Lost
	_                                                                                                                = map[bool]int{false: 0, ecsclient.Lost == "lost": 1}
	_ func(*ecsclient.Middleware, *ecs.Options)                                                                      = (*ecsclient.Middleware).Apply
	_ func(*ecsclient.Middleware) report.Report                                                                      = (*ecsclient.Middleware).Report
	_ func(aws.Config, ...func(*ecsclient.Options)) (*ecs.Client, error)                                             = ecsclient.New
	_ func(...func(*ecsclient.Options)) (*ecsclient.Middleware, error)                                               = ecsclient.NewMiddleware
	_ func(*ecs.Client) *ecsclient.Waiter                                                                            = ecsclient.NewWaiter
	_ *middleware.Common                                                                                             = &new(ecsclient.Options).Common
	_ *ecsclient.Settings                                                                                            = &new(ecsclient.Options).Settings
	_ *int                                                                                                           = &new(ecsclient.Outcome).Item
	_ *ecsclient.Status                                                                                              = &new(ecsclient.Outcome).Status
	_ *string                                                                                                        = &new(ecsclient.Outcome).ARN
	_ *[]string                                                                                                      = &new(ecsclient.Outcome).Replaced
	_ *int                                                                                                           = &new(ecsclient.Outcome).ExitCode
	_ *string                                                                                                        = &new(ecsclient.Outcome).Reason
	_ ecsclient.Status                                                                                               = ecsclient.Refused
	_                                                                                                                = map[bool]int{false: 0, ecsclient.Refused == "refused": 1}
	_ func(*ecs.Client) report.Report                                                                                = ecsclient.Report
	_ *ecsclient.WaitOptions                                                                                         = &new(ecsclient.RunOptions).WaitOptions
	_ *int                                                                                                           = &new(ecsclient.RunOptions).MaxInFlight
	_ *time.Duration                                                                                                 = &new(ecsclient.RunOptions).RoomTimeout
	_ *int                                                                                                           = &new(ecsclient.RunOptions).Relaunches
	_ *bool                                                                                                          = &new(ecsclient.RunOptions).StopOnCancel
	_ func(context.Context, *ecs.Client, ecsclient.Job, ...func(*ecsclient.RunOptions)) ([]ecsclient.Outcome, error) = ecsclient.RunTasks
	_ *map[string]adaptive.Limit                                                                                     = &new(ecsclient.Settings).Limits
	_ map[ecsclient.Status]bool
	_ ecsclient.Status                                                                                                         = ecsclient.Succeeded
	_                                                                                                                          = map[bool]int{false: 0, ecsclient.Succeeded == "succeeded": 1}
	_ ecsclient.Status                                                                                                         = ecsclient.Unfinished
	_                                                                                                                          = map[bool]int{false: 0, ecsclient.Unfinished == "unfinished": 1}
	_ *string                                                                                                                  = &new(ecsclient.WaitOptions).Container
	_ *func(ecsclient.Outcome)                                                                                                 = &new(ecsclient.WaitOptions).OnOutcome
	_ func(*ecsclient.Waiter, context.Context, string, []string, ...func(*ecsclient.WaitOptions)) ([]ecsclient.Outcome, error) = (*ecsclient.Waiter).Wait
)

var (
	_ func(redis.UniversalClient, ...func(*fleet.Options)) (*fleet.Store, error) = fleet.New
	_ map[fleet.Options]bool
	_ *string        = &new(fleet.Options).Prefix
	_ *time.Duration = &new(fleet.Options).Timeout
)

var (
	_ map[hedging.Budget]bool
	_ func(*hedging.Budget)      = (*hedging.Budget).Earn
	_ func(*hedging.Budget)      = (*hedging.Budget).PaidOff
	_ func(*hedging.Budget)      = (*hedging.Budget).Refund
	_ func(*hedging.Budget) bool = (*hedging.Budget).Take
	_ hedging.Contest[int]       = interface {
		Due(int) (bool, time.Duration)
		Run(context.Context, int) (int, bool)
		Discard(int)
	}(nil)
	_ hedging.Policy                        = hedging.Documented
	_                                       = map[bool]int{false: 0, hedging.Documented == 1: 1}
	_ func(context.Context) context.Context = hedging.Exempt
	_ func(context.Context) bool            = hedging.IsExempt
	_ hedging.Policy                        = hedging.Learned
	_                                       = map[bool]int{false: 0, hedging.Learned == 0: 1}
	_                                       = map[bool]int{false: 0, hedging.MaxLegs == 5: 1}
	_ hedging.Policy                        = hedging.Off
	_                                       = map[bool]int{false: 0, hedging.Off == 2: 1}
	_ map[hedging.Policy]bool
	_ func(*hedging.Policy) string                                                              = (*hedging.Policy).String
	_ func(context.Context, time.Duration, hedging.Contest[int]) (int, int, context.CancelFunc) = hedging.Race[int]
	_ *hedging.Policy                                                                           = &new(hedging.Trigger).Policy
	_ *bool                                                                                     = &new(hedging.Trigger).FixedSize
	_ func(*hedging.Trigger, int) (time.Duration, bool)                                         = (*hedging.Trigger).Delay
	_ func(*hedging.Trigger) time.Duration                                                      = (*hedging.Trigger).Median
	_ func(*hedging.Trigger, time.Duration, bool)                                               = (*hedging.Trigger).Observe
)

var (
	_ map[middleware.CallInfo]bool
	_ *time.Duration = &new(middleware.CallInfo).Waited
	_ *int           = &new(middleware.CallInfo).Throttles
	_ *int           = &new(middleware.CallInfo).Hedges
	_ *int           = &new(middleware.CallInfo).WinningLeg
	_ map[middleware.Common]bool
	_ *string                                                                                 = &new(middleware.Common).AccountID
	_ *time.Duration                                                                          = &new(middleware.Common).Patience
	_ *int                                                                                    = &new(middleware.Common).Workers
	_ *float64                                                                                = &new(middleware.Common).Share
	_ *bool                                                                                   = &new(middleware.Common).Probe
	_ **fleet.Store                                                                           = &new(middleware.Common).Fleet
	_ **slog.Logger                                                                           = &new(middleware.Common).Logger
	_ *metrics.MeterProvider                                                                  = &new(middleware.Common).MeterProvider
	_ *bool                                                                                   = &new(middleware.Common).Disabled
	_ func(smithymiddleware.Metadata) (middleware.CallInfo, bool)                             = middleware.GetCallInfo
	_ func(*aws.Config, string, ...func(*middleware.Options)) (*middleware.Middleware, error) = middleware.Install
	_ func(*middleware.Middleware, string, any)                                               = (*middleware.Middleware).Apply
	_ func(*middleware.Middleware) report.Report                                              = (*middleware.Middleware).Report
	_ func(string, ...func(*middleware.Options)) (*middleware.Middleware, error)              = middleware.NewMiddleware
	_ *middleware.Common                                                                      = &new(middleware.Options).Common
	_ *[]middleware.Quota                                                                     = &new(middleware.Options).Quotas
	_ *func(error) bool                                                                       = &new(middleware.Options).IsThrottle
	_ *string                                                                                 = &new(middleware.Quota).Name
	_ *adaptive.Limit                                                                         = &new(middleware.Quota).Limit
	_ *[]string                                                                               = &new(middleware.Quota).Operations
)

var (
	_ map[report.Bucket]bool
	_ *string        = &new(report.Bucket).Service
	_ *string        = &new(report.Bucket).Account
	_ *string        = &new(report.Bucket).Region
	_ *string        = &new(report.Bucket).Name
	_ *int64         = &new(report.Bucket).Calls
	_ *int64         = &new(report.Bucket).Throttles
	_ *time.Duration = &new(report.Bucket).Waited
	_ *time.Duration = &new(report.Bucket).Blocked
	_ *float64       = &new(report.Bucket).DocumentedRate
	_ *float64       = &new(report.Bucket).CurrentRate
	_ *string        = &new(report.Bucket).QuotaService
	_ *string        = &new(report.Bucket).RateQuotaCode
	_ *string        = &new(report.Bucket).BurstQuotaCode
	_ *string        = &new(report.Bucket).Advice
	_ map[report.Delay]bool
	_ *string                              = &new(report.Delay).Endpoint
	_ *string                              = &new(report.Delay).Operation
	_ *string                              = &new(report.Delay).Size
	_ *time.Duration                       = &new(report.Delay).Delay
	_ func(...report.Report) report.Report = report.Merge
	_ *[]report.Bucket                     = &new(report.Report).Buckets
	_ **report.Bucket                      = &new(report.Report).Bottleneck
	_ **report.S3                          = &new(report.Report).S3
	_ *[]string                            = &new(report.Report).Notes
	_ func(*report.Report) string          = (*report.Report).String
	_ *string                              = &new(report.S3).Policy
	_ *int64                               = &new(report.S3).Calls
	_ *int64                               = &new(report.S3).HedgesSent
	_ *int64                               = &new(report.S3).HedgesWon
	_ *int64                               = &new(report.S3).HedgesDenied
	_ *int64                               = &new(report.S3).Resumes
	_ *int64                               = &new(report.S3).UploadsCut
	_ *[]report.Delay                      = &new(report.S3).Delays
)

var (
	_ map[s3client.AmbiguousWriteError]bool
	_ *error                                                           = &new(s3client.AmbiguousWriteError).Err
	_ func(*s3client.AmbiguousWriteError) string                       = (*s3client.AmbiguousWriteError).Error
	_ func(*s3client.AmbiguousWriteError) error                        = (*s3client.AmbiguousWriteError).Unwrap
	_ *error                                                           = &s3client.ErrStalled
	_ func(*s3client.Middleware, *s3.Options)                          = (*s3client.Middleware).Apply
	_ func(*s3client.Middleware) report.Report                         = (*s3client.Middleware).Report
	_ func(aws.Config, ...func(*s3client.Options)) (*s3.Client, error) = s3client.New
	_ func(...func(*s3client.Options)) (*s3client.Middleware, error)   = s3client.NewMiddleware
	_ map[s3client.ObjectChangedError]bool
	_ *string                                   = &new(s3client.ObjectChangedError).ETag
	_ *error                                    = &new(s3client.ObjectChangedError).Err
	_ func(*s3client.ObjectChangedError) string = (*s3client.ObjectChangedError).Error
	_ func(*s3client.ObjectChangedError) error  = (*s3client.ObjectChangedError).Unwrap
	_ *middleware.Common                        = &new(s3client.Options).Common
	_ *s3client.Settings                        = &new(s3client.Options).Settings
	_ func(*s3.Client) report.Report            = s3client.Report
	_ map[s3client.ResumeError]bool
	_ *int64                             = &new(s3client.ResumeError).Delivered
	_ *error                             = &new(s3client.ResumeError).Err
	_ func(*s3client.ResumeError) string = (*s3client.ResumeError).Error
	_ func(*s3client.ResumeError) error  = (*s3client.ResumeError).Unwrap
	_ *hedging.Policy                    = &new(s3client.Settings).Hedging
	_ *bool                              = &new(s3client.Settings).HedgeWrites
	_ *time.Duration                     = &new(s3client.Settings).TwinWatch
	_ *int64                             = &new(s3client.Settings).MaxReplayBytes
	_ *int64                             = &new(s3client.Settings).MaxTotalReplayBytes
	_ *time.Duration                     = &new(s3client.Settings).StallTimeout
	_ *map[string]float64                = &new(s3client.Settings).KMSRates
	_ *bool                              = &new(s3client.Settings).DialByName
	_ *aws.HTTPClient                    = &new(s3client.Settings).FreshHTTPClient
	_ map[s3client.UnsettledWriteError]bool
	_ *string                                    = &new(s3client.UnsettledWriteError).Bucket
	_ *string                                    = &new(s3client.UnsettledWriteError).Key
	_ func(*s3client.UnsettledWriteError) string = (*s3client.UnsettledWriteError).Error
)
