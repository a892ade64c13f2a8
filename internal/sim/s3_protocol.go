package sim

import (
	"encoding/xml"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Ready-made S3 errors. Only the message tells a KMS throttle from a prefix's.
var (
	SlowDown    = &APIError{http.StatusServiceUnavailable, "SlowDown", "Please reduce your request rate."}
	KMSSlowDown = &APIError{
		http.StatusServiceUnavailable, "SlowDown",
		"Please reduce your request rate for operations involving AWS KMS.",
	}
	InternalError = &APIError{http.StatusInternalServerError, "InternalError", "We encountered an internal error."}
)

// s3Target is what a path-style request asks for.
type s3Target struct {
	operation, bucket, key string
	query                  url.Values
}

func s3TargetOf(r *http.Request) s3Target {
	t := s3Target{query: r.URL.Query()}
	t.bucket, t.key = splitS3Path(r.URL.Path)
	scope := " object"
	if t.key == "" {
		scope = " bucket"
	}
	for _, selector := range s3Selectors {
		if t.query.Has(selector) {
			scope += " " + selector
			break
		}
	}
	if r.Header.Get("X-Amz-Copy-Source") != "" {
		scope += " copy"
	}
	t.operation = s3Operations[r.Method+scope]
	return t
}

// S3Operation names the operation that the simulator takes a path-style request for.
func S3Operation(r *http.Request) string { return s3TargetOf(r).operation }

func splitS3Path(path string) (bucket, key string) {
	bucket, key, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return bucket, key
}

// s3Selectors are the query parameters that choose an operation. Those with no
// row in s3Operations keep, say, PutObjectTagging from passing for PutObject.
var s3Selectors = []string{
	"list-type", "uploads", "uploadId", "delete", "versions", "attributes",
	"acl", "tagging", "retention", "legal-hold", "versioning", "encryption", "location", "policy", "lifecycle",
}

var s3Operations = map[string]string{
	"GET object":               "GetObject",
	"HEAD object":              "HeadObject",
	"PUT object":               "PutObject",
	"PUT object copy":          "CopyObject",
	"DELETE object":            "DeleteObject",
	"GET object attributes":    "GetObjectAttributes",
	"POST object uploads":      "CreateMultipartUpload",
	"PUT object uploadId":      "UploadPart",
	"PUT object uploadId copy": "UploadPartCopy",
	"GET object uploadId":      "ListParts",
	"POST object uploadId":     "CompleteMultipartUpload",
	"DELETE object uploadId":   "AbortMultipartUpload",
	"PUT bucket":               "CreateBucket",
	"DELETE bucket":            "DeleteBucket",
	"HEAD bucket":              "HeadBucket",
	"GET bucket":               "ListObjects",
	"GET bucket list-type":     "ListObjectsV2",
	"GET bucket versions":      "ListObjectVersions",
	"GET bucket uploads":       "ListMultipartUploads",
	"POST bucket delete":       "DeleteObjects",
}

func writeS3Error(w http.ResponseWriter, r *http.Request, failure *APIError) {
	// A client cut off in mid-upload may see a broken pipe instead of the reply.
	if r.Header.Get("Expect") == "" {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	if r.Method == http.MethodHead || failure.Status == http.StatusNotModified {
		w.WriteHeader(failure.Status)
		return
	}
	writeXML(w, failure.Status, "Error", struct{ Code, Message string }{failure.Code, failure.Message})
}

func writeXML[T any](w http.ResponseWriter, status int, root string, content T) {
	var body strings.Builder
	body.WriteString(xml.Header)
	_ = xml.NewEncoder(&body).EncodeElement(content, xml.StartElement{Name: xml.Name{Local: root}})
	w.Header().Set("Content-Type", "application/xml")
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body.String())
}

func readXML[T any](r *http.Request, into *T) *APIError {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = xml.Unmarshal(body, into)
	}
	if err != nil {
		return apiErrorf(http.StatusBadRequest, "MalformedXML", "%v", err)
	}
	return nil
}
