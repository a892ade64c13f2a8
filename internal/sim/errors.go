package sim

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/aws/smithy-go/encoding/cbor"
)

// throttles holds the services whose throttle is not their protocol's usual one.
// AWS documents few of these; the others are as users report them.
var throttles = map[string]*APIError{
	"S3":           SlowDown,
	"S3 Control":   SlowDown,
	"EC2":          {http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."},
	"Kinesis":      {http.StatusBadRequest, "LimitExceededException", "Rate exceeded for this account."},
	"Route 53":     queryThrottle,
	"CloudFront":   queryThrottle,
	"CloudWatch":   queryThrottle,
	"API Gateway":  TooManyRequests,
	"ApiGatewayV2": TooManyRequests,
}

var (
	queryThrottle = &APIError{http.StatusBadRequest, "Throttling", "Rate exceeded"}
	restThrottle  = &APIError{http.StatusTooManyRequests, "TooManyRequestsException", "Rate exceeded"}
	firehoseFull  = &APIError{http.StatusInternalServerError, "ServiceUnavailableException", "Slow down."}
)

type protocol int

const (
	restJSON protocol = iota
	awsJSON
	rpcCBOR
	query // whose errors REST-XML shares, except S3's
	ec2Query
	s3XML
)

// protocolOf looks at the request where it can, since AWS moves services to newer protocols.
func protocolOf(serviceID string, r *http.Request) protocol {
	switch {
	case serviceID == "S3":
		return s3XML
	case r.Header.Get("Smithy-Protocol") == "rpc-v2-cbor":
		return rpcCBOR
	case r.Header.Get("X-Amz-Target") != "":
		return awsJSON
	case serviceID == "EC2":
		return ec2Query
	case serviceID == "Route 53", serviceID == "CloudFront", serviceID == "S3 Control",
		strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded"):
		return query
	default:
		return restJSON
	}
}

// ThrottleOf returns how a service, named by its SDK ID, refuses a request that is over quota.
func ThrottleOf(serviceID, operation string, r *http.Request) *APIError {
	switch p := protocolOf(serviceID, r); {
	case throttles[serviceID] != nil:
		return throttles[serviceID]
	case serviceID == "Firehose" && strings.HasPrefix(operation, "PutRecord"):
		return firehoseFull
	case p == query:
		return queryThrottle
	case p == restJSON:
		return restThrottle
	default:
		return Throttling
	}
}

// WriteError answers r with an error in the protocol of a service.
func WriteError(w http.ResponseWriter, r *http.Request, serviceID string, failure *APIError) {
	type detail struct{ Code, Message string }
	content := detail{failure.Code, failure.Message}
	if r.Header.Get("X-Amzn-Query-Mode") == "true" {
		w.Header().Set("X-Amzn-Query-Error", failure.Code+";Sender")
	}
	switch protocolOf(serviceID, r) {
	case s3XML:
		writeS3Error(w, r, failure)
	case awsJSON:
		WriteECSError(w, failure)
	case restJSON:
		if serviceID == "Lambda" && failure == restThrottle {
			writeLambdaThrottle(w)
			return
		}
		WriteGatewayError(w, failure)
	case query:
		writeXML(w, failure.Status, "ErrorResponse", struct{ Error detail }{content})
	case ec2Query:
		writeXML(w, failure.Status, "Response", struct {
			Error detail `xml:"Errors>Error"`
		}{content})
	case rpcCBOR:
		w.Header().Set("Smithy-Protocol", "rpc-v2-cbor")
		w.Header().Set("Content-Type", "application/cbor")
		w.WriteHeader(failure.Status)
		_, _ = w.Write(cbor.Encode(cbor.Map{"__type": cbor.String(failure.Code), "message": cbor.String(failure.Message)}))
	}
}

// writeLambdaThrottle adds the Reason that tells Lambda's rates from its limits on concurrency.
func writeLambdaThrottle(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Amzn-Errortype", restThrottle.Code)
	w.WriteHeader(restThrottle.Status)
	_ = json.NewEncoder(w).Encode(map[string]string{"message": restThrottle.Message, "Reason": "CallerRateLimitExceeded"})
}
