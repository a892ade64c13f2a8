package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/ecsclient/journal"
)

const longestName = 100

var (
	s3Place    = regexp.MustCompile(`^(?i:s3)://([^/]+)(?:/(.*))?$`)
	notInAName = regexp.MustCompile(`[^\w.-]|^[.-]`)
)

// journal returns the job's journal, or nil, and where it is.
func (c command) journal(cfg aws.Config, version1Digest string) (_ ecsclient.Journal, place string) {
	if strings.EqualFold(c.journalPath, "none") {
		return nil, "none"
	}
	if parts := s3Place.FindStringSubmatch(c.journalPath); parts != nil {
		// A bucket's name cannot be put before localhost.
		client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = o.BaseEndpoint != nil })
		return journal.S3{Client: client, Bucket: parts[1], Prefix: parts[2]}, c.journalPath
	}
	return journal.File{Path: c.journalFile(), Version1Digest: version1Digest}, c.journalFile()
}

func (c command) journalFile() string { return cmp.Or(c.journalPath, fileName(c.job.Key)) }

// journalBeginsWith tells whether the first header of the job's file has the digest.
func (c command) journalBeginsWith(digest string) bool {
	file, err := os.Open(c.journalFile())
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	var header struct{ Digest string }
	return json.NewDecoder(file).Decode(&header) == nil && header.Digest == digest
}

// fileName is part of the stored format: a rerun must find the file. A key that is no
// plain name gets a digest, so that "a/b" and "a b" differ.
func fileName(key string) string {
	name := notInAName.ReplaceAllString(key, "_")
	if name != key || len(name) > longestName {
		sum := sha256.Sum256([]byte(key))
		name = fmt.Sprintf("%s-%x", name[:min(len(name), longestName)], sum[:4])
	}
	return name + ".journal"
}
