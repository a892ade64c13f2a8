package sim

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxListedKeys = 1000

var (
	errInvalidRange      = &APIError{http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The range is not satisfiable."}
	errInvalidPartNumber = &APIError{http.StatusRequestedRangeNotSatisfiable, "InvalidPartNumber", "There is no such part."}
	errRangeAndPart      = &APIError{http.StatusBadRequest, "InvalidRequest", "Cannot specify both Range and partNumber."}
	errNotModified       = &APIError{Status: http.StatusNotModified}
)

// span is the bytes from start up to, but not including, end.
type span struct {
	start, end int
	partial    bool // answered with 206
}

func (s *S3Store) getObject(w http.ResponseWriter, r *http.Request, t s3Target) *APIError {
	o, failure := s.find(objectKey{t.bucket, t.key}, t.query.Get("versionId"))
	if failure != nil {
		return failure
	}
	if condition := r.Header.Get("If-Match"); condition != "" && !o.matches(condition) {
		return errPreconditionFailed
	}
	if o.matches(r.Header.Get("If-None-Match")) {
		return errNotModified
	}
	byteRange, partNumber := r.Header.Get("Range"), t.query.Get("partNumber")
	var part span
	switch {
	case partNumber == "":
		part, failure = rangeSpan(byteRange, len(o.data))
	case byteRange == "":
		part, failure = o.partSpan(partNumber)
	default:
		failure = errRangeAndPart
	}
	if failure != nil {
		return failure
	}

	data, h := o.data[part.start:part.end], w.Header()
	h.Set("Content-Type", "binary/octet-stream")
	maps.Copy(h, o.header.Clone())
	h.Set("Accept-Ranges", "bytes")
	h.Set("Content-Length", strconv.Itoa(len(data)))
	h.Set("ETag", o.etag)
	h.Set("Last-Modified", o.modified.Format(http.TimeFormat))
	h.Set("X-Amz-Version-Id", o.version)
	if partNumber != "" && o.partSizes != nil {
		h.Set("X-Amz-Mp-Parts-Count", strconv.Itoa(len(o.partSizes)))
	}
	if r.Header.Get("X-Amz-Checksum-Mode") == "ENABLED" && len(data) == len(o.data) {
		h.Set("X-Amz-Checksum-Crc32", o.crc32())
		h.Set("X-Amz-Checksum-Type", "FULL_OBJECT")
	}
	if part.partial {
		h.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", part.start, part.end-1, len(o.data)))
		w.WriteHeader(http.StatusPartialContent)
	}
	if r.Method == http.MethodGet {
		_, _ = w.Write(data)
	}
	return nil
}

// rangeSpan, like S3, ignores a header that is not one well-formed range.
func rangeSpan(header string, size int) (span, *APIError) {
	spec, isBytes := strings.CutPrefix(header, "bytes=")
	from, to, hasDash := strings.Cut(spec, "-")
	if !isBytes || !hasDash {
		return span{end: size}, nil
	}
	first, firstErr := strconv.Atoi(from)
	last, lastErr := strconv.Atoi(to)
	part := span{start: first, end: size, partial: true}
	switch {
	case from == "" && lastErr == nil && last >= 0:
		part.start = max(0, size-last)
	case firstErr == nil && to == "":
	case firstErr == nil && lastErr == nil && first <= last:
		part.end = min(last, size-1) + 1
	default:
		return span{end: size}, nil
	}
	if part.start >= size {
		return span{}, errInvalidRange
	}
	return part, nil
}

func (o *object) partSpan(partNumber string) (span, *APIError) {
	sizes := o.partSizes
	if sizes == nil {
		sizes = []int{len(o.data)}
	}
	number, err := strconv.Atoi(partNumber)
	if err != nil || number < 1 || number > len(sizes) {
		return span{}, errInvalidPartNumber
	}
	var part span
	for _, size := range sizes[:number] {
		part = span{start: part.end, end: part.end + size, partial: size > 0}
	}
	return part, nil
}

type listedObject struct {
	Key, ETag    string
	Size         int
	LastModified time.Time
}

type listedFolder struct{ Prefix string }

func (s *S3Store) listObjects(w http.ResponseWriter, t s3Target) *APIError {
	limit, limitErr := strconv.Atoi(cmp.Or(t.query.Get("max-keys"), strconv.Itoa(maxListedKeys)))
	token, tokenErr := hex.DecodeString(t.query.Get("continuation-token"))
	if limitErr != nil || limit < 0 || tokenErr != nil {
		return apiErrorf(http.StatusBadRequest, "InvalidArgument", "Bad max-keys or continuation-token.")
	}
	page := struct {
		Name, Prefix          string
		MaxKeys, KeyCount     int
		IsTruncated           bool
		NextContinuationToken string `xml:",omitempty"`
		Delimiter             string `xml:",omitempty"`
		Contents              []listedObject
		CommonPrefixes        []listedFolder
	}{Name: t.bucket, Prefix: t.query.Get("prefix"), Delimiter: t.query.Get("delimiter"), MaxKeys: min(limit, maxListedKeys)}

	after, last := cmp.Or(string(token), t.query.Get("start-after")), ""
	for _, o := range s.list(t.bucket, page.Prefix, after) {
		name, isFolder := o.Key, false
		if i := strings.Index(o.Key[len(page.Prefix):], page.Delimiter); page.Delimiter != "" && i >= 0 {
			name, isFolder = o.Key[:len(page.Prefix)+i+len(page.Delimiter)], true
		}
		if name == last || name == after {
			continue
		}
		if page.KeyCount == page.MaxKeys {
			page.IsTruncated, page.NextContinuationToken = last != "", hex.EncodeToString([]byte(last))
			break
		}
		if isFolder {
			page.CommonPrefixes = append(page.CommonPrefixes, listedFolder{name})
		} else {
			page.Contents = append(page.Contents, o)
		}
		page.KeyCount++
		last = name
	}
	writeXML(w, http.StatusOK, "ListBucketResult", page)
	return nil
}

func (s *S3Store) list(bucket, prefix, after string) (found []listedObject) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, versions := range s.objects {
		if k.bucket == bucket && k.key > after && strings.HasPrefix(k.key, prefix) {
			o := versions[len(versions)-1]
			found = append(found, listedObject{k.key, o.etag, len(o.data), o.modified})
		}
	}
	slices.SortFunc(found, func(a, b listedObject) int { return cmp.Compare(a.Key, b.Key) })
	return found
}
