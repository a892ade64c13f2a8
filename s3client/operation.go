package s3client

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// kind says what may be done with an operation.
type kind int

const (
	getObject  kind = iota // hedged, and its body is resumed
	smallRead              // hedged, with its whole reply
	putObject              // cut if it stalls; hedged on request
	uploadPart             // cut if it stalls
	write                  // only paced
)

func (k kind) reads() bool   { return k == getObject || k == smallRead }
func (k kind) uploads() bool { return k == putObject || k == uploadPart }

// operation is what Evenkeel needs to know of a call's input.
type operation struct {
	kind        kind
	bucket, key string

	// size is the bytes asked for, or -1. fixedSize is also set for a part.
	size      int64
	fixedSize bool

	// conditional writes can be refused because of their own earlier attempt.
	conditional bool

	// changes lists the keys that a late hedged write must not overwrite afterwards.
	changes []string
}

// traits are what an operation's name tells.
type traits struct {
	kind    kind
	changes bool // the object at its key
}

// operations is the allow-list: any other operation is left to the SDK.
var operations = map[string]traits{
	"GetObject": {kind: getObject}, "HeadObject": {kind: smallRead}, "HeadBucket": {kind: smallRead},
	"GetObjectAttributes": {kind: smallRead}, "GetObjectTagging": {kind: smallRead}, "GetObjectAcl": {kind: smallRead},
	"GetObjectLegalHold": {kind: smallRead}, "GetObjectRetention": {kind: smallRead},
	"ListBuckets": {kind: smallRead}, "ListObjects": {kind: smallRead}, "ListObjectsV2": {kind: smallRead},
	"ListObjectVersions": {kind: smallRead}, "ListMultipartUploads": {kind: smallRead}, "ListParts": {kind: smallRead},

	"CreateMultipartUpload": {kind: write}, "UploadPart": {kind: uploadPart}, "UploadPartCopy": {kind: write},
	"AbortMultipartUpload": {kind: write}, "CompleteMultipartUpload": {write, true}, "RestoreObject": {kind: write},
	"PutObject": {putObject, true}, "CopyObject": {write, true}, "RenameObject": {write, true},
	"DeleteObject": {write, true}, "DeleteObjects": {kind: write},
	"PutObjectTagging": {write, true}, "DeleteObjectTagging": {write, true}, "PutObjectAcl": {write, true},
	"PutObjectLegalHold": {write, true}, "PutObjectRetention": {write, true},
}

func operationOf(name string, input any) (operation, bool) {
	t, known := operations[name]
	op := operation{kind: t.kind, size: -1, fixedSize: name == "HeadObject"}
	if op.bucket, op.key = sdkshim.BucketAndKey(input); t.changes {
		op.changes = []string{op.key}
	}
	switch in := input.(type) {
	case *s3.GetObjectInput:
		op.size = rangeLength(aws.ToString(in.Range))
		op.fixedSize = op.size >= 0 || in.PartNumber != nil
	case *s3.PutObjectInput:
		op.conditional = in.IfMatch != nil || in.IfNoneMatch != nil || in.WriteOffsetBytes != nil
	case *s3.CompleteMultipartUploadInput:
		op.conditional = in.IfMatch != nil || in.IfNoneMatch != nil
	case *s3.CopyObjectInput:
		op.conditional = in.IfMatch != nil || in.IfNoneMatch != nil
	case *s3.DeleteObjectInput:
		op.conditional = in.IfMatch != nil
	case *s3.RenameObjectInput:
		op.changes = append(op.changes, renamedKeys(op.bucket, aws.ToString(in.RenameSource))...)
	case *s3.DeleteObjectsInput:
		for _, object := range cmp.Or(in.Delete, new(types.Delete)).Objects {
			op.changes = append(op.changes, aws.ToString(object.Key))
			op.key = op.changes[0]
		}
	}
	return op, known
}

// renamedKeys returns the keys that a URL-encoded source, with or without its bucket, can mean.
func renamedKeys(bucket, source string) []string {
	key, _ := url.PathUnescape(strings.TrimPrefix(source, "/"))
	return []string{key, strings.TrimPrefix(key, bucket+"/")}
}

// rangeLength returns the length of a Range header, or -1 if that depends on the object.
func rangeLength(header string) int64 {
	firstText, lastText, _ := strings.Cut(strings.TrimPrefix(header, "bytes="), "-")
	if lastText == "" {
		return -1
	}
	first, firstErr := strconv.ParseInt(cmp.Or(firstText, "1"), 10, 64) // the last n bytes are as many as 1 to n
	last, lastErr := strconv.ParseInt(lastText, 10, 64)
	if firstErr != nil || lastErr != nil || last < first {
		return -1
	}
	return last - first + 1
}
