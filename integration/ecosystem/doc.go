// Package ecosystem tests Evenkeel under other projects' code. It is a module of
// its own, so that they stay out of Evenkeel's go.mod.
package ecosystem
