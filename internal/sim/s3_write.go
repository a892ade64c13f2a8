package sim

import (
	"cmp"
	"crypto/md5"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

var errNoSuchUpload = &APIError{http.StatusNotFound, "NoSuchUpload", "The specified upload does not exist."}

type multipartUpload struct {
	header http.Header
	parts  map[int]*object // guarded by the store's mutex
}

func etagOf(data []byte) string { return fmt.Sprintf(`"%x"`, md5.Sum(data)) }

// storedHeaders picks the request headers that later reads repeat.
func storedHeaders(request http.Header) http.Header {
	stored := http.Header{}
	for name, values := range request {
		if name == "Content-Type" || strings.HasPrefix(name, "X-Amz-Meta-") {
			stored[name] = values
		}
	}
	for encoding := range strings.SplitSeq(strings.Join(request.Values("Content-Encoding"), ","), ",") {
		if encoding = strings.TrimSpace(encoding); encoding != "" && encoding != "aws-chunked" {
			stored.Add("Content-Encoding", encoding)
		}
	}
	return stored
}

func (s *S3Store) putObject(w http.ResponseWriter, r *http.Request, t s3Target) *APIError {
	data, failure := readPayload(w, r)
	if failure != nil {
		return failure
	}
	return s.commit(w, r, t, &object{data: data, etag: etagOf(data), header: storedHeaders(r.Header)})
}

func (s *S3Store) copySource(r *http.Request) (*object, *APIError) {
	from, err := url.Parse("/" + strings.TrimPrefix(r.Header.Get("X-Amz-Copy-Source"), "/"))
	if err != nil {
		return nil, apiErrorf(http.StatusBadRequest, "InvalidArgument", "%v", err)
	}
	bucket, key := splitS3Path(from.Path)
	return s.find(objectKey{bucket, key}, from.Query().Get("versionId"))
}

func (s *S3Store) copiedPart(r *http.Request) ([]byte, *APIError) {
	source, failure := s.copySource(r)
	if failure != nil {
		return nil, failure
	}
	part, failure := rangeSpan(r.Header.Get("X-Amz-Copy-Source-Range"), len(source.data))
	return source.data[part.start:part.end], failure
}

func (s *S3Store) copyObject(w http.ResponseWriter, r *http.Request, t s3Target) *APIError {
	source, failure := s.copySource(r)
	if failure != nil {
		return failure
	}
	o := &object{data: source.data, etag: source.etag, header: source.header}
	if failure := s.commit(w, r, t, o); failure != nil {
		return failure
	}
	writeXML(w, http.StatusOK, "CopyObjectResult", struct {
		ETag         string
		LastModified time.Time
	}{o.etag, o.modified})
	return nil
}

func (s *S3Store) remove(key objectKey, version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[key] = slices.DeleteFunc(s.objects[key], func(o *object) bool { return version == "" || version == o.version })
	if len(s.objects[key]) == 0 {
		delete(s.objects, key)
	}
}

func (s *S3Store) deleteObjects(w http.ResponseWriter, r *http.Request, t s3Target) *APIError {
	type identifier struct {
		Key     string
		Version string `xml:"VersionId,omitempty"`
	}
	var request struct {
		Object []identifier
		Quiet  bool
	}
	if failure := readXML(r, &request); failure != nil {
		return failure
	}
	for _, o := range request.Object {
		s.remove(objectKey{t.bucket, o.Key}, o.Version)
	}
	var result struct{ Deleted []identifier }
	if !request.Quiet {
		result.Deleted = request.Object
	}
	writeXML(w, http.StatusOK, "DeleteResult", result)
	return nil
}

const encryptionHeader = "X-Amz-Server-Side-Encryption"

func (s *S3Store) createUpload(w http.ResponseWriter, r *http.Request, t s3Target) {
	s.mu.Lock()
	s.lastID++
	id := "upload" + strconv.Itoa(s.lastID)
	s.uploads[id] = &multipartUpload{header: storedHeaders(r.Header), parts: map[int]*object{}}
	s.mu.Unlock()
	w.Header().Set(encryptionHeader, cmp.Or(r.Header.Get(encryptionHeader), "AES256"))
	writeXML(w, http.StatusOK, "InitiateMultipartUploadResult", struct {
		Bucket, Key string
		ID          string `xml:"UploadId"`
	}{t.bucket, t.key, id})
}

func (s *S3Store) forgetUpload(t s3Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.uploads, t.query.Get("uploadId"))
}

func (s *S3Store) uploadPart(w http.ResponseWriter, r *http.Request, t s3Target) *APIError {
	number, err := strconv.Atoi(t.query.Get("partNumber"))
	if err != nil || number < 1 {
		return apiErrorf(http.StatusBadRequest, "InvalidArgument", "Bad part number %q.", t.query.Get("partNumber"))
	}
	data, failure := readPayload(w, r)
	isCopy := r.Header.Get("X-Amz-Copy-Source") != ""
	if isCopy {
		data, failure = s.copiedPart(r)
	}
	if failure != nil {
		return failure
	}
	part := &object{data: data, etag: etagOf(data)}
	s.mu.Lock()
	defer s.mu.Unlock()
	upload := s.uploads[t.query.Get("uploadId")]
	if upload == nil {
		return errNoSuchUpload
	}
	upload.parts[number] = part
	w.Header().Set("ETag", part.etag)
	if isCopy {
		writeXML(w, http.StatusOK, "CopyPartResult", struct{ ETag string }{part.etag})
	}
	return nil
}

type completedPart struct {
	PartNumber int
	ETag       string
}

func (s *S3Store) completeUpload(w http.ResponseWriter, r *http.Request, t s3Target) *APIError {
	var request struct{ Part []completedPart }
	if failure := readXML(r, &request); failure != nil {
		return failure
	}
	o, failure := s.assemble(t.query.Get("uploadId"), request.Part)
	if failure == nil {
		failure = s.commit(w, r, t, o)
	}
	if failure != nil {
		return failure
	}
	s.forgetUpload(t)
	writeXML(w, http.StatusOK, "CompleteMultipartUploadResult", struct{ Bucket, Key, ETag string }{t.bucket, t.key, o.etag})
	return nil
}

func (s *S3Store) assemble(uploadID string, listed []completedPart) (*object, *APIError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	upload := s.uploads[uploadID]
	if upload == nil {
		return nil, errNoSuchUpload
	}
	o, etags := &object{header: upload.header}, md5.New()
	var pieces [][]byte
	for i, wanted := range listed {
		part := upload.parts[wanted.PartNumber]
		if part == nil || !part.matches(wanted.ETag) {
			return nil, apiErrorf(http.StatusBadRequest, "InvalidPart", "Part %d is missing or has another ETag.", wanted.PartNumber)
		}
		if i > 0 && wanted.PartNumber <= listed[i-1].PartNumber {
			return nil, apiErrorf(http.StatusBadRequest, "InvalidPartOrder", "Part %d is out of order.", wanted.PartNumber)
		}
		pieces, o.partSizes = append(pieces, part.data), append(o.partSizes, len(part.data))
		etags.Write([]byte(part.etag))
	}
	o.data, o.etag = slices.Concat(pieces...), fmt.Sprintf(`"%x-%d"`, etags.Sum(nil), len(listed))
	return o, nil
}
