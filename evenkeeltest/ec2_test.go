package evenkeeltest_test

import (
	"encoding/xml"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// EC2's client takes minutes to compile, so its requests are written out here.
func TestEC2(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := wrap(t, agreeable, options{})
		admitted := func(operation, parameters string) int {
			ctx := awsmiddleware.SetOperationName(awsmiddleware.SetServiceID(t.Context(), "EC2"), operation)
			return untilThrottled(t, func() error {
				body := strings.NewReader("Action=" + operation + parameters + "&Version=2016-11-15")
				response, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, "https://aws.evenkeel.test/", body)))
				require.NoError(t, err)
				defer response.Body.Close()
				if response.StatusCode == http.StatusOK {
					return nil
				}
				var failure struct {
					Code string `xml:"Errors>Error>Code"`
				}
				require.NoError(t, xml.NewDecoder(response.Body).Decode(&failure))
				assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
				assert.Equal(t, "RequestLimitExceeded", failure.Code)
				return &smithy.GenericAPIError{Code: failure.Code}
			})
		}
		assert.Equal(t, 100, admitted("DescribeVpcs", ""))
		assert.Equal(t, 50, admitted("DescribeInstances", ""))
		assert.Equal(t, 100, admitted("DescribeInstances", "&Filter.1.Name=tag"))
		assert.Equal(t, 4, admitted("StopInstances", strings.Repeat("&InstanceId.1=i-1", 250)))
	})
}
