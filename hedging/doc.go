// Package hedging decides when a slow request gets a hedge, a second copy, and races the two.
// It knows nothing of AWS.
//
// Most programs use only [Policy], to choose how S3 requests are hedged, and
// [Exempt]. [Trigger], [Budget] and [Race] hedge any other request that is safe
// to repeat.
package hedging
