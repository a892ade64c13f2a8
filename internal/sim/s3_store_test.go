package sim_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/manager"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func pattern(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func put(ctx context.Context, client *s3.Client, data []byte) error {
	_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: new("b"), Key: new("k"), Body: bytes.NewReader(data)})
	return err
}

func get(ctx context.Context, client *s3.Client, in s3.GetObjectInput) ([]byte, error) {
	in.Bucket, in.Key = new("b"), new("k")
	out, err := client.GetObject(ctx, &in)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Body.Close() }()
	return io.ReadAll(out.Body)
}

func TestStoreReads(t *testing.T) {
	store := sim.NewS3Store()
	client := newS3(sim.HandlerConfig(store))
	store.Put("b", "k", []byte("old"))
	old, err := client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: new("b"), Key: new("k"), ChecksumMode: "ENABLED"})
	require.NoError(t, err)
	require.NotNil(t, old.ChecksumCRC32)
	store.Put("b", "k", []byte("0123456789"))

	for want, in := range map[string]s3.GetObjectInput{
		"0123456789": {PartNumber: new(int32(1))},
		"234":        {Range: new("bytes=2-4")},
		"789":        {Range: new("bytes=-3")},
		"89":         {Range: new("bytes=8-")},
		"9":          {Range: new("bytes=9-99")},
		"old":        {VersionId: old.VersionId, IfMatch: old.ETag},
	} {
		got, err := get(t.Context(), client, in)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
	for code, in := range map[string]s3.GetObjectInput{
		"InvalidRange":       {Range: new("bytes=10-")},
		"InvalidPartNumber":  {PartNumber: new(int32(2))},
		"InvalidRequest":     {PartNumber: new(int32(1)), Range: new("bytes=0-")},
		"PreconditionFailed": {IfMatch: old.ETag},
		"NotModified":        {VersionId: old.VersionId, IfNoneMatch: old.ETag},
		"NoSuchVersion":      {VersionId: new("none")},
	} {
		_, err := get(t.Context(), client, in)
		requireCode(t, err, code)
	}
}

func TestStoreWritesListsAndDeletes(t *testing.T) {
	store := sim.NewS3Store()
	client, ctx, bucket := newS3(sim.HandlerConfig(store)), t.Context(), new("b")
	first, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: new("k"), IfNoneMatch: new("*")})
	require.NoError(t, err)
	_, err = client.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: new("k"), IfNoneMatch: new("*")})
	requireCode(t, err, "PreconditionFailed")
	_, err = client.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: new("k"), IfMatch: first.ETag})
	require.NoError(t, err)

	for _, key := range []string{"p/3", "p/<1>", "p/2"} {
		_, err = client.CopyObject(ctx, &s3.CopyObjectInput{Bucket: bucket, Key: &key, CopySource: new("b/k")})
		require.NoError(t, err)
	}
	var pages [][]string
	paginator := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: bucket, Prefix: new("p/"), MaxKeys: new(int32(2))})
	for paginator.HasMorePages() {
		page, err := paginator.NextPage(ctx)
		require.NoError(t, err)
		var keys []string
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
		pages = append(pages, keys)
	}
	require.Equal(t, [][]string{{"p/2", "p/3"}, {"p/<1>"}}, pages)

	deleted, err := client.DeleteObjects(ctx, &s3.DeleteObjectsInput{
		Bucket: bucket, Delete: &types.Delete{Objects: []types.ObjectIdentifier{{Key: new("p/2")}}},
	})
	require.NoError(t, err)
	require.Len(t, deleted.Deleted, 1)
	_, exists := store.Get("b", "p/2")
	require.False(t, exists)
	_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: bucket, Key: new("k")})
	require.NoError(t, err)
	_, err = get(ctx, client, s3.GetObjectInput{})
	require.ErrorAs(t, err, new(*types.NoSuchKey))
}

func TestStoreChecksTrailers(t *testing.T) {
	store := sim.NewS3Store()
	corrupting := newS3(sim.HandlerConfig(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte("evil"), []byte("EVIL"))))
		store.ServeHTTP(w, r)
	})))
	for _, algorithm := range []types.ChecksumAlgorithm{"CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"} {
		upload := func(body string) error {
			_, err := corrupting.PutObject(t.Context(), &s3.PutObjectInput{
				Bucket: new("b"), Key: new("k"), Body: bytes.NewReader([]byte(body)), ChecksumAlgorithm: algorithm,
			})
			return err
		}
		require.NoError(t, upload("good"))
		requireCode(t, upload("evil"), "BadDigest")
	}
	stored, _ := store.Get("b", "k")
	require.Equal(t, "good", string(stored))
}

//nolint:staticcheck // The older manager is deprecated, but widely used.
func TestTransferManagers(t *testing.T) {
	data := pattern(6 << 20)
	onEachNetwork(t, func(t *testing.T, serve serveFunc) {
		client := newS3(serve(t, sim.NewS3Store(), sim.ServerOptions{}).Config())
		ctx, bucket := t.Context(), new("b")

		uploaded, err := manager.NewUploader(client).Upload(ctx, &s3.PutObjectInput{Bucket: bucket, Key: new("old"), Body: bytes.NewReader(data)})
		require.NoError(t, err)
		require.Len(t, uploaded.CompletedParts, 2)
		into := manager.NewWriteAtBuffer(make([]byte, len(data)))
		_, err = manager.NewDownloader(client).Download(ctx, into, &s3.GetObjectInput{Bucket: bucket, Key: new("old")})
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, into.Bytes()))

		transfers := transfermanager.New(client, func(o *transfermanager.Options) {
			o.PartSizeBytes, o.MultipartUploadThreshold = 5<<20, 5<<20
		})
		sent, err := transfers.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: bucket, Key: new("new"), Body: bytes.NewReader(data)})
		require.NoError(t, err)
		require.Contains(t, aws.ToString(sent.ETag), "-2")
		into = manager.NewWriteAtBuffer(make([]byte, len(data)))
		_, err = transfers.DownloadObject(ctx, &transfermanager.DownloadObjectInput{Bucket: bucket, Key: new("new"), WriterAt: into})
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, into.Bytes()))
		out, err := transfers.GetObject(ctx, &transfermanager.GetObjectInput{Bucket: bucket, Key: new("new")})
		require.NoError(t, err)
		streamed, err := io.ReadAll(out.Body)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, streamed))
	})
}

func TestStoreCopiesParts(t *testing.T) {
	store := sim.NewS3Store()
	client, ctx, bucket, key := newS3(sim.HandlerConfig(store)), t.Context(), new("b"), new("copy")
	store.Put("b", "k", []byte("0123456789"))
	upload, err := client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: bucket, Key: key})
	require.NoError(t, err)
	part, err := client.UploadPartCopy(ctx, &s3.UploadPartCopyInput{
		Bucket: bucket, Key: key, UploadId: upload.UploadId, PartNumber: aws.Int32(1),
		CopySource: new("b/k"), CopySourceRange: new("bytes=2-5"),
	})
	require.NoError(t, err)
	_, err = client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: bucket, Key: key, UploadId: upload.UploadId,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: []types.CompletedPart{{PartNumber: aws.Int32(1), ETag: part.CopyPartResult.ETag}}},
	})
	require.NoError(t, err)
	stored, _ := store.Get("b", "copy")
	require.Equal(t, "2345", string(stored))
}
