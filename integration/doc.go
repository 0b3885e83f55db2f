// Package integration tests the library on real deployments: replicas, Sentinel
// and Cluster, through failovers, resharding and a seeded run of faults.
//
// The tests start their own servers on loopback, from $DISTLOCK_SERVER or the
// redis-server on PATH. matrix.sh runs them on every supported server.
package integration
