package apigwclient

import (
	"errors"
	"net/http"
	"strings"

	"github.com/aws/smithy-go"

	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
	"github.com/evenkeel-go/evenkeel/internal/services"
)

// The ServiceID constants of the apigateway and apigatewayv2 packages.
const (
	restServiceID = "API Gateway"
	httpServiceID = "ApiGatewayV2"
)

// Apply installs the middleware in the *Options of an apigateway or apigatewayv2
// client, and ignores other services. Add it to a config's ServiceOptions.
func (m *Middleware) Apply(serviceID string, options any) {
	if serviceID != restServiceID && serviceID != httpServiceID {
		return
	}
	management := &engine.TableService{Service: m.service, Table: services.Table(restServiceID), IsThrottle: isManagementThrottle}
	management.IsCollision = isConcurrentModification
	management.Variant = func(operation string, input any) string {
		switch operation {
		case "CreateRestApi", "ImportRestApi":
			if kind := strings.ToUpper(sdkshim.EndpointType(input)); kind != "REGIONAL" && kind != "PRIVATE" {
				return operation + " (edge)" // the default type
			}
		case "CreateVpcLink", "DeleteVpcLink":
			if serviceID == httpServiceID {
				return operation + " (v2)"
			}
		}
		return operation
	}
	management.Apply(options)
}

// isConcurrentModification leaves out the same code's other meaning, that a name is taken.
func isConcurrentModification(err error) bool {
	api, ok := errors.AsType[smithy.APIError](err)
	return ok && api.ErrorCode() == "ConflictException" && strings.Contains(strings.ToLower(api.ErrorMessage()), "concurrent modification")
}

func isManagementThrottle(err error) bool {
	response := engine.ResponseOf(err) //nolint:bodyclose // the SDK has closed it
	if response == nil || response.StatusCode != http.StatusTooManyRequests {
		return false
	}
	// This code also means too many APIs, keys or stages, which no wait cures.
	api, ok := errors.AsType[smithy.APIError](err)
	return !ok || api.ErrorCode() != limitExceededCode || response.Header.Get("Retry-After") != ""
}
